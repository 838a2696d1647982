"""Cuts a serving engine's trace into one step for each batch, from its annotation to the next."""

import numpy as np

from compare_backend.model.columns import extreme_by, pick
from compare_backend.model.trace import Phase, Role, Steps, Trace
from compare_backend.parsers.names.serving import batch_of
from compare_backend.trees.steps.launches import Launches, not_inside_another
from compare_backend.trees.steps.membership import step_at

_BREAK_NS = 1_000_000  # markers of one profiler cycle lie closer together than this


def serving_steps(trace: Trace) -> Steps:
    host = trace.host
    rows = np.flatnonzero(host.role == Role.ANNOTATION)
    rows = not_inside_another(host, rows[trace.map_text(host.name[rows], lambda name: bool(batch_of(name)), bool)])
    if not len(rows):
        return Steps.of()
    phase, requests, tokens, context, number = np.array([batch_of(name) for name in trace.text[host.name[rows]]]).T
    marked = step_at(trace.steps, host.start[rows])
    start, end = _bounds(trace, host.start[rows], host.end[rows], phase, marked)
    served = phase != Phase.NONE
    numbers = [number, pick(trace.steps.number, marked), np.cumsum(served) - 1]
    number = next(one for one in numbers if (np.diff(one[served], prepend=-1) > 0).all())
    batch = {"phase": phase, "requests": requests, "tokens": tokens, "context": context}
    return Steps.of(len(rows), number=number, start=start, end=end, **batch).take(served)


def _bounds(
    trace: Trace, opened: np.ndarray, closed: np.ndarray, phase: np.ndarray, marked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's start and end.

    Sampling and scheduling after an annotation are part of its step, but waiting for requests is not. An engine can
    only have waited before a batch without decodes. There, and where the recording breaks off, a step ends the usual
    time after its own work.
    """
    launches = Launches.of(trace)
    broken = (pick(trace.steps.start, marked[1:]) - pick(trace.steps.end, marked[:-1]) > _BREAK_NS) & (marked[:-1] >= 0)
    may_wait = broken | np.isin(phase[1:], (Phase.PREFILL, Phase.NONE))
    resumed = np.where(broken, pick(trace.steps.start, marked[1:]), opened[1:])
    for row in np.flatnonzero(may_wait & ~broken).tolist():
        since, until = np.searchsorted(launches.time, (closed[row], opened[row + 1]))
        times = np.concatenate([[closed[row]], launches.time[since:until], [opened[row + 1]]])
        resumed[row] = times[np.diff(times).argmax() + 1]

    start = np.append(opened[0], resumed)
    step = np.searchsorted(start, launches.time, "right") - 1
    asked = np.maximum(closed, extreme_by(np.maximum, step, launches.time + 1, len(opened), 0))
    done = np.maximum(asked, extreme_by(np.maximum, step, trace.work.end[launches.work], len(opened), 0))
    pauses = np.maximum(resumed - done[:-1], 0)
    usual = int(np.median(pauses[~may_wait])) if (~may_wait).any() else 0
    waited = np.flatnonzero(broken | (may_wait & (pauses > 2 * usual)))
    end = np.append(resumed, done[-1] + usual if usual else asked[-1])
    end[waited] = np.minimum(done[waited] + usual, resumed[waited])
    return start, end
