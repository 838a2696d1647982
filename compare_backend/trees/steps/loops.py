"""Finds the iterations of a loop from a call that happens once in each, which is called its anchor.

An anchor is a range such as `iteration 17`, an optimizer's step, a call of the data loader or of the outermost module,
or the launch of a graph. If there is none, bare_loops.py looks for what repeats.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, count_by, group, members, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Activity, Role, Steps, Trace
from compare_backend.parsers.names.range_names import iteration_family, iteration_number
from compare_backend.parsers.names.script_parts import concludes_pass, normalises
from compare_backend.trees.modules import bare
from compare_backend.trees.steps.bare_loops import AFTER_LOOP_SHARE, HEAD_SHARE, NORMS_IN_PASS, bare_loop
from compare_backend.trees.steps.call_sequence import computing_time
from compare_backend.trees.steps.launches import Launches, not_inside_another
from compare_backend.trees.steps.membership import steps_of_work
from compare_backend.trees.steps.notices import StepSign
from compare_backend.trees.steps.repetition import layer_count, signatures
from compare_backend.trees.steps.tiling import Calls, Loop, tile
from compare_backend.trees.steps.warm_up import warm_since

_SCALING = "aten::_amp_update_scale_"
_BACK_TO_BACK = 0.1  # calls with under this share of an iteration's launches between them count as one
_COMMON_IN_RANGES = 0.5  # of device time, in kernels that most of them run; less, and they are the phases of one pass
_LONGEST_CYCLE = 8  # times that one sign may occur in an iteration
_ALIKE_COUNTS, _EQUAL_COUNTS = 0.1, 0.02  # shares of an iteration's launches
_RECURRING = 0.7  # the share of iterations that must launch about as much as the one before


class FoundSteps(Frozen):
    steps: Steps
    sign: StepSign
    name: str = ""


class _Anchors(Frozen):
    """The calls of one kind that happen once an iteration."""

    sign: StepSign
    rows: np.ndarray  # host spans


def loop_steps(trace: Trace) -> FoundSteps | None:
    """Return the steps around the first kind of anchor that gives believable ones, or else those of a bare loop."""
    launches = Launches.of(trace)
    if not len(launches.time):
        return None
    for anchors in _candidates(trace, launches):
        steps = _steps_around(trace, launches, anchors) if len(anchors.rows) > 1 else Steps.of()
        if len(steps) < len(anchors.rows) > 2:
            steps = _whole_iterations(trace, launches, len(anchors.rows)) or steps
        if len(steps) and _is_believable(replace(trace, steps=steps), launches, anchors):
            name = "" if anchors.sign in ("loader", "graph") else trace.text[trace.host.name[anchors.rows[0]]]
            return FoundSteps(steps, anchors.sign, bare(name))
        if len(anchors.rows) and anchors.sign in ("optimizer", "module"):
            return None  # whatever repeats between their calls is no step
    return FoundSteps(*found) if (found := bare_loop(trace, launches)) else None


def _whole_iterations(trace: Trace, launches: Launches, count: int) -> Steps | None:
    """Return the bare loop's steps if there are `count` equal ones.

    Where much work follows the optimizer, only the calls themselves show that the first and last iterations are whole.
    """
    steps, _ = bare_loop(trace, launches) or (Steps.of(), "")
    if len(steps) != count:
        return None
    sizes = launches.between(steps.start, steps.end)
    return steps if sizes.min() >= (1 - _EQUAL_COUNTS) * np.median(sizes) else None


def _is_believable(trace: Trace, launches: Launches, anchors: _Anchors) -> bool:
    """Whether the steps are iterations, rather than layers or phases, and leave little work unjudged."""
    steps, sign = trace.steps, anchors.sign
    if len(steps) == 1:  # with nothing to compare it to, what lies on either side must at least be shorter
        before, until = np.searchsorted(launches.time, (steps.start[0], steps.end[0]))
        if max(before, len(launches.time) - until) >= until - before:
            return False
    elapsed = np.append(0, np.cumsum(computing_time(trace)[launches.work]))
    bounds = np.searchsorted(launches.time, (steps.start[0], steps.end[-1] + 1))
    before, within, after = np.diff(elapsed[[0, *bounds, -1]])
    if after > within:
        return False  # what follows the loop, such as an evaluation, is most of the run and would go unjudged
    if sign == "range":
        return _common_share(trace) >= _COMMON_IN_RANGES
    if trace.host.start[anchors.rows[-1]] >= steps.end[-1]:
        return True  # what follows is an iteration that the recording cuts short
    are_layers = before and after > HEAD_SHARE * within / len(steps) and sign != "loader"
    if sign == "optimizer" or not (are_layers or after > AFTER_LOOP_SHARE * within):
        return True
    norms = trace.map_text(trace.work.name[launches.work[slice(*bounds)]], normalises, bool).sum()
    are_passes = sign != "module" or norms >= NORMS_IN_PASS * len(steps)
    return bool(are_passes and warm_since(trace) is not None)  # uncut, a cold capture could not be judged at all


def _common_share(trace: Trace) -> float:
    """Return the share of device time in kernels that most steps run."""
    work, kinds, step = trace.work, len(trace.text), steps_of_work(trace)
    ran = np.unique(step[step >= 0] * kinds + work.type[step >= 0]) % kinds
    common = count_by(ran, kinds)[work.type] > len(trace.steps) / 2
    return float(work.duration[common | work.queued_before].sum() / max(work.duration.sum(), 1))


def _candidates(trace: Trace, launches: Launches) -> Iterator[_Anchors]:
    updates, ranges = _updates(trace, launches), _iteration_ranges(trace, launches)
    if len(updates) and (np.diff(np.searchsorted(updates, ranges)) != 1).any():
        ranges = ranges[:0]  # micro-batches, or epochs
    yield _Anchors("range", ranges)
    yield _Anchors("optimizer", _once_a_cycle(trace, launches, updates[::-1])[::-1] if len(updates) > 1 else updates)
    yield _Anchors("loader", _loader_calls(trace, launches))
    yield _Anchors("module", _once_a_cycle(trace, launches, _root_calls(trace, launches)))
    yield _Anchors("graph", _once_a_cycle(trace, launches, _model_graphs(trace)))


def _updates(trace: Trace, launches: Launches) -> np.ndarray:
    """Return the last optimizer step of each update. Steps inside the backward pass, one a parameter, are skipped."""
    host = trace.host
    rows = np.flatnonzero(np.isin(host.role, (Role.OPTIMIZER, Role.AUTOGRAD)))
    rows = not_inside_another(host, rows[trace.map_text(host.name[rows], lambda name: "zero_grad" not in name, bool)])
    rows = rows[host.role[rows] == Role.OPTIMIZER]
    if not len(rows):
        return rows
    before = launches.between(np.append(launches.time[0], host.end[rows[:-1]]), host.start[rows])
    rows = rows[np.append(before[1:] > _BACK_TO_BACK * max(np.percentile(before, 90), 1), True)]
    # In float16 a GradScaler skips the optimizer whenever gradients overflow, but it always updates its own scale.
    scalings = not_inside_another(host, np.flatnonzero(np.isin(host.name, np.flatnonzero(trace.text == _SCALING))))
    return scalings if len(scalings) > len(rows) else rows


def _iteration_ranges(trace: Trace, launches: Launches) -> np.ndarray:
    """Return the outermost ranges that are named as iterations and hold most of the work."""
    host, families = trace.host, Interner("")
    rows = np.flatnonzero(host.role == Role.ANNOTATION)
    family = trace.map_text(host.name[rows], lambda name: families.id(iteration_family(name)), np.int64)
    loops = [not_inside_another(host, rows[some]) for number, some in members(family) if number and len(some) > 1]
    for loop in sorted(loops, key=len):
        held = launches.between(host.start[loop], host.end[loop])
        if len(loop) > 1 and 2 * held.sum() > len(launches.time):
            return loop if _recurs(held) or _numbers(trace, loop) is not None else loop[:0]
    return rows[:0]


def _loader_calls(trace: Trace, launches: Launches) -> np.ndarray:
    """Return the loader's calls that work follows, so not prefetching or the call that finds the loader empty."""
    host = trace.host
    rows = not_inside_another(host, np.flatnonzero(host.activity == Activity.DATA_LOADING))
    if len(rows) < 2 or (host.thread[rows] != host.thread[rows[0]]).any():
        return rows[:0]
    following = launches.between(host.end[rows], np.append(host.start[rows[1:]], launches.time[-1] + 1))
    return rows[following > _BACK_TO_BACK * np.percentile(following, 75)]


def _root_calls(trace: Trace, launches: Launches) -> np.ndarray:
    """Return the calls of the outermost module that launches most, if modules launch most of the forward pass."""
    host = trace.host
    rows = not_inside_another(host, np.flatnonzero(np.isin(host.role, (Role.MODULE, Role.AUTOGRAD))))
    held, is_module = launches.between(host.start[rows], host.end[rows]), host.role[rows] == Role.MODULE
    if 2 * held[is_module].sum() <= len(launches.time) - held[~is_module].sum():
        return rows[:0]
    rows, held = rows[is_module], held[is_module]
    return rows[host.name[rows] == sum_by(host.name[rows], held, len(trace.text)).argmax()]


def _model_graphs(trace: Trace) -> np.ndarray:
    """Return the launches of the first graph that holds a whole model, rather than a piece between two attentions.

    It does if it has three layers or more, or if a token is picked for each of its launches.
    """
    work = trace.work
    rows = np.flatnonzero(work.replayed & (work.launch >= 0))
    calls, of_work = np.unique(work.launch[rows], return_inverse=True)
    graph, first_calls = group(signatures(of_work, work.label[rows], len(calls)))
    sizes = np.bincount(of_work)
    tokens = trace.map_text(work.name, concludes_pass, bool).sum() if len(rows) else 0
    for first in first_calls[2 * sizes[first_calls] >= sizes.max(initial=0)][:8].tolist():
        replays = calls[graph == graph[first]]
        if 1 < len(replays) <= tokens or layer_count(work.label[rows[of_work == first]]) > 2:
            return replays
    return calls[:0]


def _once_a_cycle(trace: Trace, launches: Launches, rows: np.ndarray) -> np.ndarray:
    """Keep one of `rows` for each iteration: a GAN has two updates an iteration, and twin networks two calls."""
    host = trace.host
    counts = np.abs(launches.between(host.start[rows[:-1]], host.start[rows[1:]]))
    names, longest = host.name[rows], min(max(len(counts) - 1, 1), _LONGEST_CYCLE)
    lengths = [length for length in range(1, longest + 1) if (names[:-length] == names[length:]).all()]
    return rows[:: next((one for one in lengths if _recurs(counts, one)), lengths[0])] if lengths else rows[:1]


def _recurs(counts: np.ndarray, length: int = 1) -> bool:
    """Whether the numbers of launches repeat every `length` places.

    A longer cycle must be nearly exact, or iterations of varying size would form one by chance.
    """
    earlier, later = counts[:-length], counts[length:]
    alike = np.abs(earlier - later) <= (_ALIKE_COUNTS if length == 1 else _EQUAL_COUNTS) * np.maximum(earlier, later)
    return bool(alike.sum() >= _RECURRING * len(alike))


def _steps_around(trace: Trace, launches: Launches, anchors: _Anchors) -> Steps:
    calls, rows = _calls_of_thread(trace, anchors.rows, launches)
    if (np.diff(rows) <= 0).any():
        return Steps.of()
    bounds, kept = tile(Loop(calls, rows, launches.time), anchors.sign == "optimizer", anchors.sign == "range")
    numbers = _numbers(trace, anchors.rows[kept]) if anchors.sign == "range" else None
    number = np.arange(len(kept)) if numbers is None else numbers
    return Steps.of(len(kept), number=number, start=bounds[:-1], end=bounds[1:])


def _calls_of_thread(trace: Trace, anchors: np.ndarray, launches: Launches) -> tuple[Calls, np.ndarray]:
    """Return the outermost calls on the anchors' thread, and which of them holds each anchor."""
    host = trace.host
    on_thread = host.thread == host.thread[anchors[0]]
    on_thread[anchors] = True
    rows = np.flatnonzero(on_thread)
    held = np.searchsorted(host.start[anchors], host.end[rows]) - np.searchsorted(anchors, rows)
    rows = not_inside_another(host, rows[held < 2])
    names = Interner[str]()
    name = trace.map_text(host.name[rows], lambda name: names.id(iteration_family(name) or name), np.int64)
    name[(host.activity[rows] == Activity.DATA_LOADING) & (host.end[rows] > launches.time[-1])] = -1  # found it empty
    return Calls(host.start[rows], host.end[rows], name), np.searchsorted(rows, anchors, "right") - 1


def _numbers(trace: Trace, ranges: np.ndarray) -> np.ndarray | None:
    """Return the counters in the ranges' names, if they rise."""
    numbers = trace.map_text(trace.host.name[ranges], iteration_number, np.int64)
    return numbers if (np.diff(numbers, prepend=-1) > 0).all() else None
