"""Joins the files that one rank recorded, such as the cycles of a profiler schedule, into one trace.

Each was read on its own, so no id of one can tie to another. They are laid end to end, which cuts out the pauses.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from compare_backend.model.columns import Interner, pick
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import (
    NEVER,
    Allocations,
    Capture,
    CollectiveTasks,
    DeviceWork,
    Frames,
    HostSpans,
    Messages,
    Phase,
    Steps,
    Trace,
)
from compare_backend.parsers.source import Source

_SERIALS_PER_RECORDING = 2**40  # a fixed stride, so that the ranks still agree


def joined(traces: list[Trace], sources: Sequence[Source]) -> Trace:
    """Lay the traces end to end. The list is emptied on the way, to free its memory."""
    text = Interner("")
    placed: list[Trace] = []
    for source in sources:
        trace = _in_text(_with_steps(traces.pop(0), source, len(placed)), text)
        placed.append(_after(trace, placed) if placed else trace)
    return replace(
        placed[0],
        capture=_capture(placed),
        text=np.array(text.values(), object),
        host=HostSpans.concat([trace.host for trace in placed]),
        work=DeviceWork.concat([trace.work for trace in placed]),
        tasks=CollectiveTasks.concat([trace.tasks for trace in placed]),
        allocations=Allocations.concat([trace.allocations for trace in placed]),
        steps=Steps.concat([trace.steps for trace in placed]),
        messages=Messages.concat([trace.messages for trace in placed]),
        frames=Frames.concat([trace.frames for trace in placed]),
        overheads=reduce(or_, (trace.overheads for trace in placed)),
        dims=_merged(trace.dims for trace in placed),
        dtypes=_merged(trace.dtypes for trace in placed),
        scalars=_merged(trace.scalars for trace in placed),
    )


def _extent(trace: Trace) -> tuple[int, int]:
    timed, memory = ~trace.work.mistimed, trace.allocations
    starts = trace.host.start, trace.work.start[timed], trace.steps.start, memory.requested[memory.requested > 0]
    ends = trace.host.end, trace.work.end[timed], trace.steps.end
    first = min((int(times.min()) for times in starts if len(times)), default=0)
    return first, max((int(times.max()) for times in ends if len(times)), default=first)


def _with_steps(trace: Trace, source: Source, recording: int) -> Trace:
    """Tag the steps with their file and serving phase. A file without steps becomes one step."""
    steps = trace.steps
    if not len(steps):
        (start, end), is_one_step = _extent(trace), source.step_number is not None
        steps = Steps.of(1, number=source.step_number or 0, start=start, end=end, unmarked=not is_one_step)
    phase = np.where(steps.phase == Phase.NONE, source.phase, steps.phase).astype(steps.phase.dtype)
    return replace(trace, steps=replace(steps, phase=phase, recording=np.full_like(steps.recording, recording)))


def _in_text(trace: Trace, text: Interner[str]) -> Trace:
    """Renumber the trace's strings into the table that all the files share."""
    ids = text.ids(trace.text.tolist())
    return replace(
        trace,
        host=replace(trace.host.translated(ids), thread=ids[trace.host.thread]),
        work=trace.work.translated(ids),
        tasks=trace.tasks.translated(ids),
        allocations=replace(trace.allocations.translated(ids), thread=pick(ids, trace.allocations.thread)),
        messages=trace.messages.translated(ids),
        frames=replace(  # those that were open all along must not reach into the next recording
            trace.frames.translated(ids),
            start=trace.frames.start.clip(*_extent(trace)),
            end=trace.frames.end.clip(*_extent(trace)),
        ),
        dims=_rekeyed(trace.dims, ids),
        dtypes=_rekeyed(trace.dtypes, ids),
        scalars=_rekeyed(trace.scalars, ids),
    )


def _after(trace: Trace, earlier: list[Trace]) -> Trace:
    """Shift the trace's times, rows and counters to follow the earlier ones.

    Steps keep their numbers if those are free.
    """
    host, work, tasks, memory, steps = trace.host, trace.work, trace.tasks, trace.allocations, trace.steps
    delay = _extent(earlier[-1])[1] + 1 - _extent(trace)[0]
    spans, items = sum(len(other.host) for other in earlier), sum(len(other.work) for other in earlier)
    sequence = max(int(other.host.sequence.max(initial=-1)) for other in earlier) + 1
    taken = np.concatenate([other.steps.number for other in earlier])
    number = int(taken.max() + 1 - steps.number.min()) if np.isin(steps.number, taken).any() else 0
    return replace(
        trace,
        host=replace(
            host,
            start=host.start + delay,
            end=host.end + delay,
            sequence=_raised(host.sequence, sequence),
            forward=_raised(host.forward, spans),
        ),
        work=replace(
            work,
            start=work.start + delay,
            end=work.end + delay,
            launch=_raised(work.launch, spans),
            message=_raised(work.message, sum(len(other.messages) for other in earlier)),
            step_number=_raised(work.step_number, number),
        ),
        tasks=replace(tasks, start=tasks.start + delay, end=tasks.end + delay, work=_raised(tasks.work, items)),
        allocations=replace(
            memory,
            time=memory.time + delay,
            requested=memory.requested + delay,
            release=np.where(memory.release == NEVER, NEVER, memory.release + delay),
        ),
        messages=replace(trace.messages, serial=_raised(trace.messages.serial, len(earlier) * _SERIALS_PER_RECORDING)),
        frames=replace(trace.frames, start=trace.frames.start + delay, end=trace.frames.end + delay),
        overheads=Intervals(trace.overheads.start + delay, trace.overheads.end + delay),
        steps=replace(steps, number=steps.number + number, start=steps.start + delay, end=steps.end + delay),
    )


def _rekeyed(by_text: Mapping[int, Any], ids: np.ndarray) -> dict[int, Any]:
    return {int(ids[key]): value for key, value in by_text.items()}


def _merged(mappings: Iterable[Mapping[int, Any]]) -> dict[int, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def _raised(values: np.ndarray, amount: int) -> np.ndarray:
    return np.where(values >= 0, values + amount, values)


def _capture(traces: list[Trace]) -> Capture:
    captures = [trace.capture for trace in traces]
    allocated = (capture.peak_allocated_bytes for capture in captures)
    return replace(
        max(traces, key=lambda trace: len(trace.work)).capture,
        peak_reserved_bytes=max(capture.peak_reserved_bytes for capture in captures),
        peak_allocated_bytes=max((peak for peak in allocated if peak is not None), default=None),
        warnings=tuple(dict.fromkeys(warning for capture in captures for warning in capture.warnings)),
    )
