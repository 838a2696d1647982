"""Completes an Ascend trace, whether it was read from text files or from a database."""

from dataclasses import replace
from typing import Any

import numpy as np

from compare_backend.model.columns import inverse, pick
from compare_backend.model.errors import InputError
from compare_backend.model.trace import NEVER, Capture, HostSpans, Kind, Role, Trace
from compare_backend.parsers.ascend.chip import chip_facts
from compare_backend.parsers.ascend.device_tasks import counted, describe
from compare_backend.parsers.ascend.messages import with_messages
from compare_backend.parsers.ascend.side_files import CollectiveRecord, RunInfo, bandwidths
from compare_backend.parsers.ascend.task_queue import TaskQueue
from compare_backend.parsers.chrome.events import process_of
from compare_backend.parsers.finishing.assembly import Draft, assemble
from compare_backend.parsers.notices import SeveralDevices


def finish(
    draft: Draft,
    queue: TaskQueue,
    counters: dict[str, np.ndarray],
    records: list[CollectiveRecord],
    info: RunInfo,
    **facts: Any,
) -> Trace:
    """Describe the work, drop what does not count, and assemble the trace.

    `counters` have a value for each piece of work, or NaN. `facts` are further fields of `Capture`.
    """
    if not len(draft.work) and not len(draft.host):
        raise InputError(f"{facts['path']}: the capture holds no operators and no kernels")
    if _overflows(draft):
        raise InputError(
            f"{facts['path']}: the capture is damaged: durations add up to centuries, or sizes to exabytes"
        )
    work = describe(draft.work, counters["mac"], draft.text)
    facts |= chip_facts(counters, work.type, work.duration, draft.text.values())
    kept = np.flatnonzero(counted(work))
    draft.work = replace(work, peripheral=work.kind == Kind.COPY).take(kept)
    draft.host = replace(draft.host, renumbered=_renumbered(draft.host), unlisted=draft.host.role == Role.RUNTIME)
    draft.work, draft.messages = with_messages(draft, records)
    draft.tasks = replace(draft.tasks, work=pick(inverse(kept, len(work)), draft.tasks.work))
    draft.allocations = queue.place(draft.allocations, draft.host, draft.text.values())
    streams, strings = np.unique(draft.work.stream[draft.work.kind == Kind.COMPUTE]).tolist(), draft.text.values()
    if (devices := len({process_of(strings[stream]) for stream in streams if stream})) > 1:
        draft.warnings.append(SeveralDevices(devices))
    options = {
        "with_stack": bool((draft.host.role == Role.MODULE).any() or draft.host.stack.any()),
        "record_shapes": bool(draft.host.shapes.any()),
        "profile_memory": len(draft.allocations) > 0,
    }
    capture = Capture(
        platform="NPU",
        rank=info.rank,
        world_size=info.world_size,
        options=options | info.options,
        group_roles=info.group_roles,
        bandwidths=bandwidths(records),
        **facts,
    )
    return assemble(draft, capture)


def _renumbered(host: HostSpans) -> np.ndarray:
    """Flag module calls whose numbers cannot be trusted.

    Each thread numbers modules afresh, so only the numbers of the thread that calls the model first hold.
    """
    frames = host.role == Role.MODULE
    return frames & (host.thread != host.thread[frames][host.start[frames].argmin()]) if frames.any() else frames


def _overflows(draft: Draft) -> bool:
    released = draft.allocations.take(draft.allocations.release != NEVER)
    amounts = draft.work.duration, draft.allocations.size, released.release.astype(float) - released.time
    return any(np.abs(values, dtype=float).sum() > 2**62 for values in amounts)
