"""Flattens a trace into one sequence of calls, in which a loop can be looked for."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.model.columns import Columns, Interner, column, group, pick, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity, Kind, Role, Trace
from compare_backend.parsers.names.script_parts import concludes_pass, kernel_family, normalises, only_prepares
from compare_backend.trees.steps.launches import Launches, not_inside_another
from compare_backend.trees.steps.repetition import signatures


class CallSequence(Columns):
    """One row for each outermost operator, and for each launch, wait and range that lies in no operator.

    In a trace without launches, each kernel is a row.
    """

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    span: np.ndarray = column(np.int64, -1)
    name: np.ndarray = column(np.int64)  # of an operator or a range; for a launch, stands for its kernels
    detail: np.ndarray = column(np.int64)  # stands for the name, the shapes and the kernels together
    computing: np.ndarray = column(np.int64)  # its device time, less that of making and moving tensors
    replayed: np.ndarray = column(np.int64)  # the part of that which one launch of a graph ran
    normalises: np.ndarray = column(np.bool_)
    concludes: np.ndarray = column(np.bool_)  # picks a token or a class, or computes a loss

    @cached_property
    def elapsed(self) -> np.ndarray:
        """The time spent computing before each call, and in all."""
        return np.append(0, np.cumsum(self.computing))


def call_sequence(trace: Trace, launches: Launches, with_operators: bool, by_family: bool = False) -> CallSequence:
    """Build the sequence. With `by_family`, launches of different variants of a kernel get the same name."""
    host, work = trace.host, trace.work
    launch = work.launch[launches.work]
    if 2 * (launch >= 0).sum() > len(launch):
        span = _spans(trace, launch[launch >= 0], with_operators)
        start, end = host.start[span], host.end[span]
        launching = np.flatnonzero(host.role[span] > Role.ANNOTATION)
        rows = launches.work[launch >= 0]
        call = pick(launching, np.searchsorted(start[launching], launches.time[launch >= 0], "right") - 1)
    else:
        rows = launches.work[np.argsort(work.start[launches.work], kind="stable")]
        start, end, span, call = launches.time, work.end[rows], np.full(len(rows), -1), np.arange(len(rows))
    size = len(span)
    kernels = named = signatures(call, work.label[rows], size)
    if by_family:
        families = Interner[str]()
        family = trace.map_text(work.label[rows], lambda name: families.id(kernel_family(name)), np.int64)
        named = signatures(call, family, size)
    is_launch = (pick(host.role, span, Role.LAUNCH) >= Role.RUNTIME) & (kernels > 0)
    name = group(np.where(is_launch, -named, pick(host.name, span, 0)))[0]
    computing = computing_time(trace)[rows]
    return CallSequence.of(
        size,
        start=start,
        end=end,
        span=span,
        name=name,
        detail=group(name, kernels, pick(host.shapes, span, 0))[0],
        computing=sum_by(call, computing, size),
        replayed=sum_by(call, computing * work.replayed[rows], size) * (span >= 0),
        normalises=sum_by(call, trace.map_text(work.name[rows], normalises, bool), size) > 0,
        concludes=sum_by(call, trace.map_text(work.name[rows], concludes_pass, bool), size)
        + trace.map_text(pick(host.name, span, 0), concludes_pass, bool),
    )


def computing_time(trace: Trace) -> np.ndarray:
    """Return each piece of work's duration, or 0 for copies, collectives, making tensors and a compiler's trials.

    Where that leaves nothing, as in a benchmark of copies, all of it counts.
    """
    work, host = trace.work, trace.host
    computes = (work.kind == Kind.COMPUTE) & ~trace.map_text(work.name, only_prepares, bool)
    computes &= ~_while_compiling(trace, pick(host.start, work.launch))
    return work.duration * computes if computes.any() else work.duration


def _while_compiling(trace: Trace, times: np.ndarray) -> np.ndarray:
    host = trace.host
    rows = np.flatnonzero((host.activity == Activity.COMPILATION) & (host.role < Role.RUNTIME))
    compiling = Intervals.union(host.start[rows], host.end[rows])
    return compiling.length_before(times + 1) > compiling.length_before(times)


def _spans(trace: Trace, launches: np.ndarray, with_operators: bool) -> np.ndarray:
    """Choose the host spans that become rows of the sequence."""
    host = trace.host
    chosen = host.activity == Activity.SYNCHRONISATION
    if with_operators:
        chosen |= np.isin(host.role, (Role.OPERATOR, Role.AUTOGRAD))
        chosen &= ~_while_compiling(trace, host.start)  # a compiler runs the model on fake tensors
    own_thread = np.isin(host.thread, host.thread[launches])
    chosen[launches] = True
    calls = np.flatnonzero(chosen & own_thread)
    calls = not_inside_another(host, calls) if with_operators else calls
    ranges = np.flatnonzero((host.role == Role.ANNOTATION) & own_thread)
    ranges = ranges[np.bincount(host.name[ranges])[host.name[ranges]] > 1]
    ranges = ranges[pick(host.end[calls], np.searchsorted(calls, ranges) - 1, host.start[0]) <= host.start[ranges]]
    return np.sort(np.append(calls, ranges))
