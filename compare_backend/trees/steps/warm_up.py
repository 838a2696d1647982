"""Finds what a run does only at its start: setting up before the first step, and warming up in the opening steps.

Only the first step can be warm-up for being slow. A step after it must show one-off work, such as compiling or loading
kernels, so making it slower in any other way never takes it out of the comparison. After the opening steps, only the
loading of a kernel that has not run before counts, since that cannot recur.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity, Kind, Role, Trace
from compare_backend.trees.busy import intervals_of
from compare_backend.trees.steps.notices import are_guessed

# A launch takes 5 to 50 us, and a kernel's first launch, which loads it, several milliseconds or more.
_STALLED_CALL_NS = 1_000_000
_UPLOAD_COPIES = 16  # before the first kernel; a batch is a few tensors, and a model's weights are dozens
_ONE_OFF_SHARE = 0.1  # of the step
_ONE_OFF_TIMES = 3  # what the later steps spend in the same calls; less than that recurs, and is part of the cost
_USUAL_WITHOUT_LOADING = 1.25  # times the slowest step that loads nothing; a longer one has something else to show
_SLOW_FIRST_STEP = 1.5  # times the slowest later step; the steps of unchanged H200 runs lie within 23% of their median
_SLOW_FIRST_SCHEDULED_STEP = 3  # the same after a schedule has skipped steps, when only the profiler can still be cold
_COLD_SHARE = 0.2  # of a lone step; cold passes on real GPUs had 79% to 85%, and warm ones under 1%
_COLD_NS = 10_000_000  # the profiler itself stalls a warm pass for a few milliseconds when it asks for its buffer


class WarmUp(Frozen):
    steps: tuple[int, ...] = ()  # their rows
    duration: int = 0  # of those steps and the set-up before them; for a cold start, of its one-off work
    cold_start: bool = False  # the capture has one step, and much of that is one-off work


def warm_up_of(trace: Trace, windows: Intervals, whole: np.ndarray) -> WarmUp:
    """Find the set-up and the warm-up steps, or that the capture is a cold start.

    `windows` are the times of all steps, and `whole` the rows of those that the recording does not cut short.
    """
    steps = trace.steps
    if not len(whole) or steps.phase.any():  # a server's steps differ by their batches, and it warms up when it starts
        return WarmUp()
    scheduled = len(steps) > 0 and steps.number[0] > 0 and not are_guessed(trace)
    one_off = _one_off_work(trace, scheduled)
    spent = one_off.length_before(windows.end[whole]) - one_off.length_before(windows.start[whole])
    durations = (windows.end - windows.start)[whole]
    if len(whole) == 1 and not scheduled and is_cold(spent[0], durations[0]):
        return WarmUp(duration=one_off.length, cold_start=True)
    count = _opening_steps(durations, spent, _SLOW_FIRST_SCHEDULED_STEP if scheduled else _SLOW_FIRST_STEP)
    if not len(steps):
        return WarmUp(duration=int(one_off.length_before(windows.start)[0]))
    set_up = 0 if scheduled else max(int(steps.start[0]) - _first_time(trace), 0)
    warming = np.arange(len(whole)) < count
    loads = _kernel_loads(trace) & one_off
    loading = loads.length_before(windows.end[whole]) - loads.length_before(windows.start[whole])
    warming[count:] = _loading_steps(durations[count:], loading[count:], spent[count:])
    return WarmUp(tuple(whole[warming].tolist()), set_up + int(durations[warming].sum()))


def warm_since(trace: Trace) -> int | None:
    """Return when the one-off work ends, or None if it is too little to make the whole capture a cold start."""
    one_off = _one_off_work(trace, scheduled=False)
    end = int(trace.work.end[~trace.work.mistimed].max(initial=0))
    if not is_cold(one_off.length, end - _first_time(trace)):
        return None
    long = one_off.end[one_off.end - one_off.start > _STALLED_CALL_NS]
    loads = _kernel_loads(trace).end
    return int((loads if len(loads) else long if len(long) else one_off.end)[-1])


def is_cold(one_off: int, duration: int) -> bool:
    """Whether this much one-off work makes a lone step a cold start."""
    return bool(one_off >= max(_COLD_SHARE * duration, _COLD_NS))


def _opening_steps(durations: np.ndarray, one_off: np.ndarray, slow: float) -> int:
    """Count the opening steps that are warm-up. At least one step is left, and of a longer capture at least half."""
    if len(durations) < 2:
        return 0
    most = min(max(len(durations) // 2, 2), len(durations) - 1)
    warming = (one_off > _ONE_OFF_SHARE * durations) & (one_off > _ONE_OFF_TIMES * np.median(one_off[most:]))
    warming[0] |= durations[0] > slow * durations[1:].max()
    return int(np.append(warming[:most], False).argmin())


def _loading_steps(durations: np.ndarray, loading: np.ndarray, one_off: np.ndarray) -> np.ndarray:
    """Flag the steps that are slow only because they load kernels, as when a sequence grows. Two must be left."""
    loads = loading > _ONE_OFF_SHARE * durations
    if (~loads).sum() < 2:
        return np.zeros_like(loads)
    return loads & (durations - one_off <= _USUAL_WITHOUT_LOADING * durations[~loads].max())


def _kernel_loads(trace: Trace) -> Intervals:
    """Return the time of each kernel's first launch, where that stalled to load the kernel."""
    host, work = trace.host, trace.work
    calls = work.launch[np.unique(work.name, return_index=True)[1]]
    calls = calls[calls >= 0]
    calls = calls[(host.role[calls] >= Role.RUNTIME) & (host.activity[calls] != Activity.COPY)]
    calls = calls[host.end[calls] - host.start[calls] > _STALLED_CALL_NS]
    return Intervals.union(host.start[calls], host.end[calls])


def _one_off_work(trace: Trace, scheduled: bool) -> Intervals:
    """Return the time spent compiling, capturing graphs, uploading weights, or in the driver with the device idle."""
    host, work = trace.host, trace.work
    calls = np.flatnonzero(
        (host.role == Role.RUNTIME) & ~np.isin(host.activity, (Activity.SYNCHRONISATION, Activity.COPY))
    )
    calls = calls[
        (host.activity[calls] == Activity.ALLOCATOR) | (host.end[calls] - host.start[calls] > _STALLED_CALL_NS)
    ]
    calls = calls[np.isin(host.thread[calls], host.thread[work.launch[work.launch >= 0]])]
    stalls = Intervals.union(host.start[calls], host.end[calls]) | trace.overheads
    if len(stalls.start):  # a launch also blocks while the device's queue is full
        stalls -= intervals_of(work, ~work.mistimed)
    compiling = host.activity == Activity.COMPILATION
    found = stalls | Intervals.union(host.start[compiling], host.end[compiling]) | _graph_captures(trace)
    return found if scheduled else found | _upload(trace)


def _graph_captures(trace: Trace) -> Intervals:
    host = trace.host
    begins, ends = (np.flatnonzero(host.activity == mark) for mark in (Activity.CAPTURE_BEGIN, Activity.CAPTURE_END))
    closing = np.searchsorted(ends, begins)
    return Intervals.union(host.start[begins[closing < len(ends)]], host.end[ends[closing[closing < len(ends)]]])


def _upload(trace: Trace) -> Intervals:
    """Return the time of the long run of copies with which a capture opens, if it does."""
    work = trace.work
    copies = np.flatnonzero(~work.mistimed[: np.append(work.kind != Kind.COPY, True).argmax()])
    copies = copies if len(copies) >= _UPLOAD_COPIES and len(copies) < len(work) else copies[:0]
    return Intervals(work.start[copies[:1]], work.end[copies[-1:]])


def _first_time(trace: Trace) -> int:
    starts = trace.host.start[:1], trace.work.start[~trace.work.mistimed][:1], trace.steps.start[:1]
    return int(np.concatenate(starts).min())
