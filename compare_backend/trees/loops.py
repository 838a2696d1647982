"""Finds the iterations of a loop, from what repeats. A wrong cut is worse than none."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compare_backend.model.columns import Interner, group, members, sum_by
from compare_backend.model.trace import Activity, Role, Steps, Trace
from compare_backend.parsers.names.range_names import iteration_family, iteration_number
from compare_backend.trees.launches import Launches, not_inside_another
from compare_backend.trees.modules import bare
from compare_backend.trees.notices import StepSign
from compare_backend.trees.repetition import (
    common_share,
    cycle_length,
    exact_iterations,
    has_layers,
    recurs,
    signatures,
)
from compare_backend.trees.tiling import Calls, Loop, tile

_BACK_TO_BACK = 0.1  # calls with under this share of an iteration's launches between them count as one
_COMMON = 0.98  # of device time; the rest is below the least change that a verdict believes
_COMMON_IN_RANGES = 0.5


@dataclass(frozen=True)
class FoundSteps:
    steps: Steps
    sign: StepSign
    name: str = ""


@dataclass(frozen=True)
class _Anchors:
    """Something that happens once an iteration."""

    sign: StepSign
    rows: np.ndarray  # host spans; work, in a trace that records no launches


def loop_steps(trace: Trace) -> FoundSteps | None:
    launches = Launches.of(trace)
    for anchors in _candidates(trace, launches) if len(launches.time) else ():
        if len(anchors.rows) < 2 or not len(steps := _steps_around(trace, launches, anchors)):
            continue
        if _is_believable(replace(trace, steps=steps), launches, anchors.sign):
            name = (
                "" if anchors.sign in ("loader", "graph", "sequence") else trace.text[trace.host.name[anchors.rows[0]]]
            )
            return FoundSteps(steps, anchors.sign, bare(name))
    return None


def _is_believable(trace: Trace, launches: Launches, sign: StepSign) -> bool:
    steps = trace.steps
    if len(steps) == 1:  # with nothing to compare it to, what lies on either side must at least be shorter
        before, until = np.searchsorted(launches.time, (steps.start[0], steps.end[0]))
        if max(before, len(launches.time) - until) >= until - before:
            return False
    durations, (first, after) = trace.work.duration[launches.work], (steps.start[0], steps.end[-1])
    if durations[launches.time > after].sum() > durations[(launches.time >= first) & (launches.time <= after)].sum():
        return False  # what follows the loop, such as an evaluation, is most of the run and would go unjudged
    return sign == "optimizer" or common_share(trace) >= (_COMMON_IN_RANGES if sign == "range" else _COMMON)


def _candidates(trace: Trace, launches: Launches) -> Iterator[_Anchors]:
    """Where an optimizer or a model's modules are recorded, whatever repeats between their calls is no step."""
    updates, ranges = _updates(trace, launches), _iteration_ranges(trace, launches)
    if len(updates) and (np.diff(np.searchsorted(updates, ranges)) != 1).any():
        ranges = ranges[:0]  # micro-batches, or epochs
    yield _Anchors("range", ranges)
    if len(updates):
        yield _Anchors(
            "optimizer", _once_a_cycle(trace, launches, updates[::-1])[::-1] if len(updates) > 1 else updates
        )
        return
    yield _Anchors("loader", _loader_calls(trace, launches))
    if len(roots := _root_calls(trace, launches)):
        yield _Anchors("module", _once_a_cycle(trace, launches, roots))
    else:
        yield _Anchors("graph", _once_a_cycle(trace, launches, _model_graphs(trace)))
        opening = exact_iterations(trace, launches)
        if (trace.work.launch < 0).all():
            yield _Anchors("sequence", opening)
        elif (trace.work.launch[opening] >= 0).all():
            yield _Anchors("sequence", trace.work.launch[opening])


def _updates(trace: Trace, launches: Launches) -> np.ndarray:
    """The last optimizer step of each update. One inside the backward pass updates a single parameter."""
    host = trace.host
    rows = np.flatnonzero(np.isin(host.role, (Role.OPTIMIZER, Role.AUTOGRAD)))
    rows = not_inside_another(host, rows[trace.map_text(host.name[rows], lambda name: "zero_grad" not in name, bool)])
    rows = rows[host.role[rows] == Role.OPTIMIZER]
    if not len(rows):
        return rows
    before = launches.between(np.append(launches.time[0], host.end[rows[:-1]]), host.start[rows])
    return rows[np.append(before[1:] > _BACK_TO_BACK * max(np.percentile(before, 90), 1), True)]


def _iteration_ranges(trace: Trace, launches: Launches) -> np.ndarray:
    """The outermost ranges that are named as iterations and hold most of the work."""
    host, families = trace.host, Interner("")
    rows = np.flatnonzero(host.role == Role.ANNOTATION)
    family = trace.map_text(host.name[rows], lambda name: families.id(iteration_family(name)), np.int64)
    loops = [not_inside_another(host, rows[some]) for number, some in members(family) if number and len(some) > 1]
    for loop in sorted(loops, key=len):
        held = launches.between(host.start[loop], host.end[loop])
        if len(loop) > 1 and 2 * held.sum() > len(launches.time):
            return loop if recurs(held) or _numbers(trace, loop) is not None else loop[:0]
    return rows[:0]


def _loader_calls(trace: Trace, launches: Launches) -> np.ndarray:
    """The calls for a batch that work follows, which leaves out prefetching and the one that finds the loader empty."""
    host = trace.host
    rows = not_inside_another(host, np.flatnonzero(host.activity == Activity.DATA_LOADING))
    if len(rows) < 2 or (host.thread[rows] != host.thread[rows[0]]).any():
        return rows[:0]
    following = launches.between(host.end[rows], np.append(host.start[rows[1:]], launches.time[-1] + 1))
    return rows[following > _BACK_TO_BACK * np.percentile(following, 75)]


def _root_calls(trace: Trace, launches: Launches) -> np.ndarray:
    """The calls of the outermost module that launches most, if modules launch most of the forward pass."""
    host = trace.host
    rows = not_inside_another(host, np.flatnonzero(np.isin(host.role, (Role.MODULE, Role.AUTOGRAD))))
    held, is_module = launches.between(host.start[rows], host.end[rows]), host.role[rows] == Role.MODULE
    if 2 * held[is_module].sum() <= len(launches.time) - held[~is_module].sum():
        return rows[:0]
    rows, held = rows[is_module], held[is_module]
    return rows[host.name[rows] == sum_by(host.name[rows], held, len(trace.text)).argmax()]


def _model_graphs(trace: Trace) -> np.ndarray:
    """The launches of the first graph that holds a whole model, as opposed to a piece between two attentions."""
    work = trace.work
    rows = np.flatnonzero(work.replayed & (work.launch >= 0))
    calls, of_work = np.unique(work.launch[rows], return_inverse=True)
    graph, first_calls = group(signatures(of_work, work.label[rows], len(calls)))
    sizes = np.bincount(of_work)
    for first in first_calls[2 * sizes[first_calls] >= sizes.max(initial=0)][:8].tolist():
        if has_layers(work.label[rows[of_work == first]]):
            return calls[graph == graph[first]]
    return calls[:0]


def _once_a_cycle(trace: Trace, launches: Launches, rows: np.ndarray) -> np.ndarray:
    """Every so many of `rows`, from the first: a GAN has two updates an iteration, and twin networks two calls."""
    host = trace.host
    counts = np.abs(launches.between(host.start[rows[:-1]], host.start[rows[1:]]))
    length = cycle_length(counts, host.name[rows])
    return rows[::length] if length else rows[:0]


def _steps_around(trace: Trace, launches: Launches, anchors: _Anchors) -> Steps:
    work, rows = trace.work, anchors.rows
    if anchors.sign == "sequence" and (work.launch < 0).all():
        calls = Calls(work.start, work.end, work.label)
    else:
        calls, rows = _calls_of_thread(trace, rows, launches)
    if (np.diff(rows) <= 0).any():
        return Steps.of()
    bounds, kept = tile(Loop(calls, rows, launches.time), anchors.sign == "optimizer", anchors.sign == "range")
    numbers = _numbers(trace, anchors.rows[kept]) if anchors.sign == "range" else None
    number = np.arange(len(kept)) if numbers is None else numbers
    return Steps.of(len(kept), number=number, start=bounds[:-1], end=bounds[1:])


def _calls_of_thread(trace: Trace, anchors: np.ndarray, launches: Launches) -> tuple[Calls, np.ndarray]:
    """The outermost calls on the anchors' thread, and which of them holds each anchor."""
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
    """The ranges' own counters, if they rise."""
    numbers = trace.map_text(trace.host.name[ranges], iteration_number, np.int64)
    return numbers if (np.diff(numbers, prepend=-1) > 0).all() else None
