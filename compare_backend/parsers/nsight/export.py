"""Turns one GPU's part of an Nsight export into a `Trace`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from compare_backend.model.columns import Interner, count_by, extreme_by, find
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Capture, DeviceWork, HostSpans, Role, Trace
from compare_backend.parsers.finishing.assembly import Draft, assemble
from compare_backend.parsers.names.gpu_kernels import described
from compare_backend.parsers.notices import GraphsNotOpened
from compare_backend.parsers.nsight.activities import (
    PROCESS_SHIFT,
    WHOLE_GRAPH,
    Activities,
    Cuda,
    is_correlated,
    on_threads_of,
)
from compare_backend.parsers.nsight.gpus import device_name
from compare_backend.parsers.nsight.ranges import NvtxRanges, read_ranges
from compare_backend.parsers.source import Gpu
from compare_backend.parsers.sqlite_file import open_database

Arrays = dict[str, np.ndarray]


class Export(Frozen):
    """What a worker reads from an export and sends back. It has only the columns that this format records."""

    strings: list[str]
    device: str
    host: Arrays
    work: Arrays
    overheads: Intervals


def read_export(path: Path, gpu: Gpu) -> Export:
    text = Interner("")
    with open_database(path) as database:
        cuda = Cuda(database, gpu, text)
        work, calls = cuda.work(), cuda.calls()
        residents = np.ones(len(cuda.processes), bool)
        if not gpu.alone and len(elsewhere := cuda.keys_elsewhere()):
            residents = _residents(work.key, elsewhere, len(cuda.processes))
            stays = residents[calls.key >> PROCESS_SHIFT] & ~(np.isin(calls.key, elsewhere) & is_correlated(calls.key))
            calls = calls.take(stays | np.isin(calls.key, work.key))
        work_columns = _work_columns(work, calls, len(cuda.processes))
        del work
        ranges = read_ranges(database, on_threads_of(cuda.processes[residents]), text)
        host_columns = _host_columns(calls, ranges, cuda.threads(ranges.global_thread))
        overheads = Intervals.union(*database.integers("PROFILER_OVERHEAD", "start", "end"))
        return Export(text.values(), device_name(database, gpu), host_columns, work_columns, overheads)


def as_trace(export: Export, path: Path, rank: int | None) -> Trace:
    """Build the trace, and empty `export` to free its memory."""
    text = Interner(*export.strings)
    graphs = int((export.work["name"] == text.id(WHOLE_GRAPH)).sum())
    options = {"with_stack": False, "record_shapes": bool(np.any(export.host.get("shapes"))), "profile_memory": False}
    export.work["duration"] = export.work["end"] - export.work["start"]
    draft = Draft(text, HostSpans.lean(**export.host), DeviceWork.lean(**export.work))
    export.host.clear()
    export.work.clear()
    draft.work = described(draft.work, draft.host, text)
    draft.annotations_are_marked = not (draft.host.role == Role.OPERATOR).any()
    draft.warnings += [GraphsNotOpened(graphs)] if graphs else []
    capture = Capture(str(path), "GPU", export.device, rank, options=options)
    return replace(assemble(draft, capture), overheads=export.overheads)


def _residents(here: np.ndarray, elsewhere: np.ndarray, processes: int) -> np.ndarray:
    """Flag the processes that belong to this GPU: its main user, and any that use it more than other GPUs.

    Other ranks only visit, as when they first touch GPU 0.
    """
    own, other = (count_by(keys >> PROCESS_SHIFT, processes) for keys in (here, elsewhere))
    return (own == own.max()) | (own >= other)


def _work_columns(work: Activities, calls: Activities, processes: int) -> Arrays:
    launch = find(calls.key, work.key)
    launch[~is_correlated(work.key)] = -1
    first_recorded = extreme_by(np.minimum, calls.key >> PROCESS_SHIFT, calls.key, processes, -1)
    queued_before = (launch < 0) & (work.key < first_recorded[work.key >> PROCESS_SHIFT])
    shared = {name: getattr(work, name) for name in ("start", "end", "name", "kind")}
    return shared | {"stream": work.lane, "launch": launch, "queued_before": queued_before}


def _host_columns(calls: Activities, ranges: NvtxRanges, threads: np.ndarray) -> Arrays:
    """Join the runtime's calls and the ranges into one table.

    The calls come first, since work refers to them by row.
    """
    columns = {name: np.concatenate([getattr(calls, name), getattr(ranges, name)]) for name in ("start", "end", "name")}
    columns["thread"] = np.concatenate([calls.lane, threads])
    for name, of_calls in {"role": Role.RUNTIME, "shapes": 0, "sequence": -1, "forward_thread": 0}.items():
        values = getattr(ranges, name)
        if name == "role" or (values != of_calls).any():
            columns[name] = np.concatenate([np.full(len(calls), of_calls, values.dtype), values])
    return columns
