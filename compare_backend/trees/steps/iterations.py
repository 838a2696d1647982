"""Gives a trace its steps: a serving engine's, else those that it marks, else those that can be found."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import count_by, members, pick
from compare_backend.model.trace import Role, Steps, Trace
from compare_backend.parsers.names.serving import SERVING_LABEL
from compare_backend.trees.steps.loops import FoundSteps, loop_steps
from compare_backend.trees.steps.membership import steps_of_work, with_only
from compare_backend.trees.steps.notices import StepsFound
from compare_backend.trees.steps.serving_steps import serving_steps

_SEVERAL_STEPS = 1.5  # times a found step's work


def with_steps(trace: Trace) -> Trace:
    """Return the trace with its steps. If they had to be found, a warning says how."""
    trace = _with_late_markers_moved(trace)
    found = _in_each_recording(trace) if trace.steps.recording.any() else _in_recording(trace)
    if not found:
        return trace
    trace, durations = replace(trace, steps=found.steps), trace.work.duration
    outside = float(durations[steps_of_work(trace) < 0].sum() / max(durations.sum(), 1))
    warnings = (*trace.capture.warnings, StepsFound(len(trace.steps), found.sign, found.name, outside))
    return replace(trace, capture=replace(trace.capture, warnings=warnings))


def _with_late_markers_moved(trace: Trace) -> Trace:
    """Extend step markers back over their work.

    Under `with_stack=True`, PyTorch up to 2.5 starts each `ProfilerStep#` only after that step's work.
    """
    steps, host = trace.steps, trace.host
    if not len(steps) or not trace.capture.options.get("with_stack"):
        return trace
    calls = host.start[(host.role >= Role.MODULE) & (host.role <= Role.OPERATOR)]
    previous_end = np.append(host.start[:1], steps.end[:-1])
    since, opened, closed = np.searchsorted(calls, (previous_end, steps.start, steps.end))
    is_late = (opened == closed) & (since < opened)
    if 2 * (opened - since)[is_late].sum() <= len(calls):
        return trace
    follows = np.append(False, (np.diff(steps.number) == 1) & (np.diff(steps.recording) == 0))
    start = np.where(follows, previous_end + 1, pick(calls, np.where(is_late, since, -1)))
    return replace(trace, steps=replace(steps, start=np.where(is_late, start, steps.start)))


def _in_recording(trace: Trace) -> FoundSteps | None:
    """Find the steps of one file's trace. Return None if its own markers should stay, or if it has no loop."""
    marked = trace.steps.take(~trace.steps.unmarked)
    if len(steps := serving_steps(replace(trace, steps=marked))):
        return FoundSteps(steps, "serving")
    found = None if len(marked) and not _never_stepped(trace) else loop_steps(replace(trace, steps=Steps.of()))
    if found and len(marked) and (len(found.steps) < 2 or found.sign == "block"):
        return None
    if found and len(trace.steps):  # the file's name may have told its phase
        found.steps.phase[:] = trace.steps.phase[0]
    return found


def _never_stepped(trace: Trace) -> bool:
    """Whether all work is in `ProfilerStep#0`, as when a script has a schedule and never calls `step()`."""
    steps = trace.steps
    is_opening = steps.number[0] == 0 and not steps.phase.any() and bool((trace.host.role == Role.STEP).any())
    return bool(is_opening and len(steps) <= 2 and (steps_of_work(trace) <= 0).all())


def _in_each_recording(trace: Trace) -> FoundSteps | None:
    """Find the steps of each file that was joined into the trace. Return None unless they are of like size."""
    labels = np.unique(trace.host.name[trace.host.role == Role.ANNOTATION])
    if not trace.steps.unmarked.any() and not any(map(SERVING_LABEL.match, trace.text[labels])):
        return None
    parts, first = [], None
    for recording, since, until in _recordings(trace):
        steps = recording.steps
        if found := _in_recording(recording):
            first = first or found
            start, end = np.clip([found.steps.start, found.steps.end], since, until)
            steps = replace(found.steps, start=start, end=end, recording=np.full(len(end), steps.recording[0]))
        parts.append(steps)
    steps = Steps.concat(parts)
    if not first or _unevenly_cut(replace(trace, steps=steps)):
        return None
    if len(np.unique(steps.number)) < len(steps):
        steps = replace(steps, number=np.arange(len(steps)))
    return replace(first, steps=steps)


def _recordings(trace: Trace) -> Iterator[tuple[Trace, int, int]]:
    """Yield each file's part of the trace, with the times at which that part begins and ends."""
    host, asked = trace.host, trace.asked_at()
    files = [trace.steps.take(rows) for _, rows in members(trace.steps.recording)]
    bounds = np.array([np.iinfo(np.int64).min, *(steps.start[0] for steps in files[1:]), np.iinfo(np.int64).max])
    for steps, since, until in zip(files, bounds, bounds[1:], strict=False):
        spans = np.arange(*np.searchsorted(host.start, (since, until)))
        part = with_only(trace, spans, np.flatnonzero((asked >= since) & (asked < until)))
        yield replace(part, steps=steps), since, until


def _unevenly_cut(trace: Trace) -> bool:
    """Whether a file that stayed whole would stand, as one step, beside much smaller steps of its kind."""
    steps, sizes = trace.steps, count_by(steps_of_work(trace), len(trace.steps))
    for _, rows in members(steps.phase):
        whole, cut = sizes[rows[steps.unmarked[rows]]], sizes[rows[~steps.unmarked[rows]]]
        if len(cut) and whole.max(initial=0) > _SEVERAL_STEPS * np.median(cut):
            return True
    return False
