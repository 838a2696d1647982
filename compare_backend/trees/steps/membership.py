"""Assigns spans and device work to steps. Work goes with its launch, since the device can lag a whole step behind."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find, inverse, pick
from compare_backend.model.errors import InputError
from compare_backend.model.trace import Steps, Trace


def step_at(steps: Steps, times: np.ndarray) -> np.ndarray:
    """Return the row of the step that is open at each time, or -1. Without steps, the whole capture is step 0."""
    if not len(steps):
        return np.zeros(len(times), np.int64)
    step = np.searchsorted(steps.start, times, "right") - 1
    return np.where(times <= pick(steps.end, step), step, -1)


def steps_of_work(trace: Trace) -> np.ndarray:
    """Return the row of the step that each piece of work belongs to, or -1."""
    work, steps = trace.work, trace.steps
    launched = work.launch >= 0
    step = np.where(launched, step_at(steps, pick(trace.host.start, work.launch)), find(steps.number, work.step_number))
    unplaced = np.flatnonzero(~launched & (step < 0))
    # Such work is no later than the step it ran in, nor than the next work whose step is known.
    begun = np.searchsorted(steps.start, work.start[unplaced], "right") - 1 if len(steps) else 0
    known = np.flatnonzero(step >= 0)
    following = np.append(step[known], max(len(steps) - 1, 0))[np.searchsorted(known, unplaced)]
    step[unplaced] = np.minimum(begun, following)
    step[work.queued_before] = -1
    return step


def select_step(trace: Trace, number: int) -> Trace:
    """Return the part of a trace that one step launched, or refuse a step that the trace lacks."""
    if number not in trace.steps.number:
        valid = ", ".join(map(str, trace.steps.number.tolist()))
        known = f"its steps are {valid}" if valid else "it has no steps; record it with a profiler schedule"
        raise InputError(f"{trace.capture.path}: there is no step {number}; {known}")
    chosen = trace.steps.number == number
    row, work_step = int(chosen.argmax()), steps_of_work(trace)
    spans, items = np.flatnonzero(step_at(trace.steps, trace.host.start) == row), np.flatnonzero(work_step == row)
    tasks = replace(trace.tasks, work=pick(inverse(items, len(trace.work)), trace.tasks.work))
    # On the device a step lasts until the next one's work begins, so the steps add up to the capture.
    bounding = ~trace.work.peripheral & ~trace.work.mistimed
    later = trace.work.start[bounding & (work_step > row)]
    return replace(
        with_only(trace, spans, items),
        tasks=tasks.take(tasks.work >= 0),
        allocations=trace.allocations.take(step_at(trace.steps, trace.allocations.requested) == row),
        steps=trace.steps.take(chosen),
        busy_until=int(later[0]) if len(later) else None,
    )


def with_only(trace: Trace, spans: np.ndarray, items: np.ndarray) -> Trace:
    """Return the trace with only these host spans and these items of work."""
    host, work, new_span = trace.host.take(spans), trace.work.take(items), inverse(spans, len(trace.host))
    host = replace(host, forward=pick(new_span, host.forward))
    return replace(trace, host=host, work=replace(work, launch=pick(new_span, work.launch)))
