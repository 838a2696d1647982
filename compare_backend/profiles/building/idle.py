"""Builds a profile's `Idle` and `HostTimes`: why the device waited, and where the host's time went.

Each gap in the device's work ends with a kernel. Until that kernel is launched, the gap is charged to whatever the
launching thread was doing. From then on, the kernel was waiting in the queue.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import NamedTuple, TypeVar

import numpy as np

from compare_backend.model.columns import column, extreme_by, group, members, pick, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.profiles.building.host_states import CAUSES, LONG_STRETCH_NS, Doing, HostStates, host_states
from compare_backend.profiles.building.wall import cut_at, step_windows, wall_times
from compare_backend.profiles.profile import HostTimes, Idle, IdleCause
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.steps.membership import step_at
from compare_backend.trees.tree import Tree

_GAPS_AT_ONCE = 100_000  # their pieces would otherwise set the peak of memory
_AMOUNTS = ("calls", "own", "wall", "host")
_Table = TypeVar("_Table", "_Spent", Idle, HostTimes)


class _Spent(Doing):
    """Time that was spent in one way. Both of the profile's tables are sums of these."""

    step: np.ndarray = column(np.int32)
    long: np.ndarray = column(np.bool_)  # in stretches of LONG_STRETCH_NS or more
    calls: np.ndarray = column(np.int32)
    own: np.ndarray = column(np.int64)
    wall: np.ndarray = column(np.int64)


class _Pieces(NamedTuple):
    """Parts of gaps, each with one cause."""

    gap: np.ndarray
    start: np.ndarray
    spent: _Spent


class _Gaps:
    """The times in which no work runs, within steps."""

    def __init__(self, tree: Tree, windows: Intervals, running: Intervals) -> None:
        free = running.gaps(int(windows.start[0]), int(windows.end[-1]))
        _, self.step, self.start, self.end = cut_at(windows, free.start, free.end)
        self.tree, self.host = tree, host_states(tree)
        self.following = _at_or_after(tree.trace.work.start, self.end)
        self.thread, self.launched = _launches(tree, self.host, Intervals(self.start, self.end), self.following)

    def pieces(self) -> Iterator[tuple[np.ndarray, _Spent]]:
        """Yield the gaps' pieces in batches, each as their start times and what they were spent on."""
        for rows in np.split(np.arange(len(self.step)), range(_GAPS_AT_ONCE, len(self.step), _GAPS_AT_ONCE)):
            thread, launched = self.thread[rows], self.launched[rows]
            for gap, start, spent in (
                _until_launched(self.tree, self.host, Intervals(self.start[rows], launched), thread),
                *_once_launched(self.tree, Intervals(launched, self.end[rows]), thread, self.following[rows]),
            ):
                kept = spent.wall > 0
                yield start[kept], replace(spent, step=self.step[rows[gap]].astype(np.int32)).take(kept)


def idle_pieces(tree: Tree) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and `IdleCause` of each part of the steps in which the device runs nothing, in order of time."""
    windows = step_windows(tree)
    running = wall_times(tree.trace.work, windows, nested=tree.trace.capture.platform == "CPU").running
    parts = [(start, start + spent.wall, spent.cause) for start, spent in _Gaps(tree, windows, running).pieces()]
    start, end, cause = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(start, kind="stable")
    return start[order], end[order], cause[order]


def idle_time(tree: Tree, windows: Intervals, running: Intervals, typical: np.ndarray) -> tuple[Idle, HostTimes]:
    """Sum the idle time and the host's time by step and cause. `running` is when the device ran any work."""
    if not typical.any():
        return Idle.of(), HostTimes.of()
    gaps = _Gaps(tree, windows, running)
    sums = [_summed(pieces) for _, pieces in gaps.pieces()]
    spent = _Spent.concat([*_host_time(tree, gaps.host, windows, gaps.thread), *sums])
    waits = np.isin(spent.cause, list(CAUSES.values()))
    idle = _columns_of(Idle, spent, host=spent.own * waits, source=spent.source * (spent.cause != IdleCause.LAUNCHING))
    idle = idle.take((spent.wall > 0) | (waits & (spent.own > 0)))
    # Short stretches are many, and a module or a library's frame tells nothing about them.
    brief = _columns_of(
        HostTimes, spent, **{name: getattr(spent, name) * spent.long for name in ("module", "label", "frame")}
    )
    return _summed(idle), _summed(brief)


def _columns_of(kind: type[_Table], spent: _Spent, **given: np.ndarray) -> _Table:
    """Build a table of this kind from the like-named columns of `spent`, except for those that are given."""
    columns = vars(spent) | given
    return kind.of(len(spent), **{field.name: columns[field.name] for field in fields(kind)})


def _summed(table: _Table) -> _Table:
    """Merge the rows that differ only in their amounts."""
    rows, first = group(*(values for name, values in vars(table).items() if name not in _AMOUNTS))
    amounts = {name: sum_by(rows, values, len(first)) for name, values in vars(table).items() if name in _AMOUNTS}
    return table.of(len(first), **vars(table.take(first)) | amounts)


def _host_time(tree: Tree, host: HostStates, windows: Intervals, waited_for: np.ndarray) -> list[_Spent]:
    """Sum the time and the calls of the main thread, and of each thread that the device ever waited for.

    Other threads may load data or synchronise all the time without costing anything.
    """
    steps, threads = tree.trace.steps, np.unique(np.append(waited_for, host.main_thread))
    stretches, calls = (table.take(np.isin(table.thread, threads)) for table in (host.stretches, host.calls))
    if len(steps):
        windows = Intervals(steps.start, np.minimum(steps.end, np.append(steps.start[1:], steps.end[-1])))
    row, step, start, end = cut_at(windows, stretches.start, stretches.end)
    long = (stretches.end - stretches.start >= LONG_STRETCH_NS)[row]
    called_in = step_at(steps, calls.start)

    def summed(state: np.ndarray, step: np.ndarray, long: np.ndarray, name: str, amounts: np.ndarray) -> _Spent:
        rows, first = group(state, step, long)
        keys = {"step": step[first], "long": long[first], name: sum_by(rows, amounts, len(first))}
        return _Spent.of(len(first), **vars(host.states.take(state[first])), **keys).take(step[first] >= 0)

    return [
        summed(stretches.state[row], step, long, "own", end - start),
        summed(calls.state, called_in, np.zeros(len(calls), bool), "calls", np.ones(len(calls))),
    ]


def _at_or_after(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.searchsorted(times, wanted)
    return np.where(rows < len(times), rows, -1)


def _launches(tree: Tree, host: HostStates, gaps: Intervals, following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each gap, return the thread whose launch ended it (or -1), and the time at which that launch was done."""
    work = tree.trace.work
    # Work without a recorded launch, as Ascend's copies often are, was launched before the work that follows it.
    linked = np.flatnonzero(work.launch >= 0)
    launch = pick(work.launch[linked], _at_or_after(work.start[linked], gaps.end))
    thread = pick(host.thread_of_span, launch, host.main_thread)
    launched = np.clip(np.where(launch >= 0, pick(tree.trace.host.end, launch), gaps.end), gaps.start, gaps.end)
    return thread, np.where((thread < 0) | pick(work.queued_before, following, False), gaps.start, launched)


def _until_launched(tree: Tree, host: HostStates, waits: Intervals, thread: np.ndarray) -> _Pieces:
    """Cut each wait for a launch into pieces, by what the launching thread was doing."""
    gaps, found, starts, ends = ([np.empty(0, np.int64)] for _ in range(4))
    every = host.stretches
    for number, rows in members(np.where(waits.end > waits.start, thread, -1)):
        if number >= 0:
            within = Intervals(waits.start[rows], waits.end[rows])
            own = np.flatnonzero(
                (every.thread == number) & (every.end > within.start[0]) & (every.start < within.end[-1])
            )
            piece, gap, opens, closes = cut_at(within, every.start[own], every.end[own])
            between = Intervals(every.start[own], every.end[own]).gaps(int(within.start[0]), int(within.end[-1]))
            _, in_no_call, begins, ceases = cut_at(within, between.start, between.end)
            gaps += [rows[gap], rows[in_no_call]]
            found += [own[piece], np.full(len(in_no_call), -1)]
            starts += [opens, begins]
            ends += [closes, ceases]
    gap, stretch, start, end = map(np.concatenate, (gaps, found, starts, ends))
    doing = host.states.take(pick(every.state, stretch, host.outside))
    long = pick(every.end, stretch) - pick(every.start, stretch) >= LONG_STRETCH_NS
    pieces = _Spent.of(len(gap), **vars(doing), long=long, wall=end - start)

    # A synchronisation empties the queue, so what the host does next, in the same place, holds up the device.
    drains = _drains_queue(tree, pick(every.span, stretch), pieces.cause, waits.start[gap])
    drain = extreme_by(np.maximum, gap[drains], np.flatnonzero(drains), len(thread), -1)[gap]
    after = (drain >= 0) & np.isin(pieces.cause, (IdleCause.PYTHON, IdleCause.LAUNCHING, IdleCause.UNRECORDED))
    after &= (pieces.label == pieces.label[drain]) & (pieces.module == pieces.module[drain])
    pieces.cause[after], pieces.asker[after] = IdleCause.SYNCHRONISATION, pieces.asker[drain[after]]
    return _Pieces(gap, start, pieces)


def _drains_queue(tree: Tree, span: np.ndarray, cause: np.ndarray, idle_from: np.ndarray) -> np.ndarray:
    """For each piece, whether the host was already blocked on the device when the device ran out of work.

    A synchronisation that finds the device idle has not caused the gap, and costs only its own time.
    """
    host, work = tree.trace.host, tree.trace.work
    copies = np.flatnonzero((work.kind == Kind.COPY) & (work.launch >= 0))
    # ROCm shows no synchronisation for a blocking copy: the call just outlasts its copy.
    blocking = work.launch[copies[work.end[copies] <= host.end[work.launch[copies]]]]
    drains = cause == IdleCause.SYNCHRONISATION
    drains[cause == IdleCause.COPY] = np.isin(span[cause == IdleCause.COPY], blocking)
    # `item()` waits in its copy, and synchronises once the device is idle.
    drains &= span >= 0
    operator = tree.innermost_operator[span[drains]]
    drains[drains] = host.start[np.where(operator >= 0, operator, span[drains])] <= idle_from[drains]
    return drains


def _once_launched(tree: Tree, waits: Intervals, thread: np.ndarray, following: np.ndarray) -> tuple[_Pieces, _Pieces]:
    """Split the wait after each launch into time in the queue and time spent compiling the kernel.

    Ascend's task queue compiles kernels after their launch.
    """
    spans = tree.trace.host
    compiles = (spans.activity == Activity.COMPILATION) & (spans.role == Role.RUNTIME)
    compiling = Intervals.union(spans.start[compiles], spans.end[compiles])
    compiled = compiling.length_before(waits.end) - compiling.length_before(waits.start)
    gap, held = np.arange(len(thread)), np.flatnonzero(compiled)
    module = pick(tree.work_module, following, NO_MODULE)
    cause = np.where(thread >= 0, IdleCause.QUEUED, IdleCause.UNRECORDED)
    queued = waits.end - waits.start - compiled
    long = queued >= LONG_STRETCH_NS
    before = pick(tree.trace.work.type, following, 0) * long
    in_queue = _Spent.of(len(gap), cause=cause, module=module, before=before, long=long, wall=queued)
    in_compiler = _Spent.of(len(held), cause=IdleCause.COMPILATION, module=module[held], wall=compiled[held])
    return _Pieces(gap, waits.start + compiled, in_queue), _Pieces(held, waits.start[held], in_compiler)
