"""Why the device waited, and where: each gap is divided by what the thread that ended it did meanwhile."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import extreme_by, group, members, pick, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.profiles.host_states import CAUSES, HostStates, host_states
from compare_backend.profiles.profile import Gaps, Idle, IdleCause
from compare_backend.profiles.wall import cut_at
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import STALL_SHARE_OF_CPU_STEP, STALL_TIMES_LONGER
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.tree import Tree

_GAPS_AT_ONCE = 100_000  # their pieces would otherwise set the peak of memory
_Pieces = tuple[np.ndarray, Idle]  # each piece's gap, and the pieces


def idle_time(tree: Tree, windows: Intervals, running: Intervals, typical: np.ndarray) -> tuple[Idle, Gaps]:
    """`running` is when any work runs within the steps' `windows`."""
    if not typical.any():
        return Idle.of(), Gaps.of()
    free = running.gaps(int(windows.start[0]), int(windows.end[-1]))
    _, step, start, end = cut_at(windows, free.start, free.end)
    host, gaps = host_states(tree), Intervals(start, end)
    following = _at_or_after(tree.trace.work.start, end)
    thread, launched = _launches(tree, host, gaps, following)
    shortest = STALL_SHARE_OF_CPU_STEP / STALL_TIMES_LONGER * median((windows.end - windows.start)[typical])
    sums, long_gaps, long_pieces = [_host_time(host, thread)], [], []
    for rows in np.split(np.arange(len(step)), range(_GAPS_AT_ONCE, len(step), _GAPS_AT_ONCE)):
        parts = (
            _until_launched(tree, host, Intervals(start[rows], launched[rows]), thread[rows]),
            *_once_launched(tree, Intervals(launched[rows], end[rows]), thread[rows], following[rows]),
        )
        gap, pieces = rows[np.concatenate([gap for gap, _ in parts])], Idle.concat([pieces for _, pieces in parts])
        gap, pieces = gap[pieces.wall > 0], replace(pieces, step=step[gap].astype(np.int32)).take(pieces.wall > 0)
        of_long = end[gap] - start[gap] > shortest
        sums.append(_summed(pieces, pieces.step)[0])
        long_gaps.append(gap[of_long])
        long_pieces.append(pieces.take(of_long))
    idle = Idle.concat(sums)
    stalls = _stalls(tree, gaps, following, np.concatenate(long_gaps), Idle.concat(long_pieces))
    return _summed(idle, idle.step)[0], stalls


def _at_or_after(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.searchsorted(times, wanted)
    return np.where(rows < len(times), rows, -1)


def _launches(tree: Tree, host: HostStates, gaps: Intervals, following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each gap the thread that ended it, or -1, and from when on the next work was queued."""
    work = tree.trace.work
    # Work without a recorded launch, as Ascend's copies often are, was launched before the work that follows it.
    linked = np.flatnonzero(work.launch >= 0)
    launch = pick(work.launch[linked], _at_or_after(work.start[linked], gaps.end))
    thread = pick(host.thread_of_span, launch, host.main_thread)
    launched = np.clip(np.where(launch >= 0, pick(tree.trace.host.end, launch), gaps.end), gaps.start, gaps.end)
    return thread, np.where((thread < 0) | pick(work.queued_before, following, False), gaps.start, launched)


def _until_launched(tree: Tree, host: HostStates, waits: Intervals, thread: np.ndarray) -> _Pieces:
    gaps, states, walls = ([np.empty(0, np.int64)] for _ in range(3))
    for number, rows in members(np.where(waits.end > waits.start, thread, -1)):
        if number >= 0:
            within = Intervals(waits.start[rows], waits.end[rows])
            own = np.flatnonzero((host.thread == number) & (host.end > within.start[0]) & (host.start < within.end[-1]))
            piece, gap, opens, closes = cut_at(within, host.start[own], host.end[own])
            gaps += [rows[gap], rows]
            states += [host.state[own[piece]], np.full(len(rows), -1)]
            walls += [closes - opens, within.end - within.start - sum_by(gap, closes - opens, len(rows))]
    gap, state, wall = map(np.concatenate, (gaps, states, walls))
    pieces = replace(host.states.take(state), wall=wall)

    # A synchronisation empties the queue, so what the host does next, in the same place, holds up the device.
    drains = _drains_queue(tree, host.span[state], pieces.cause, waits.start[gap])
    drain = extreme_by(np.maximum, gap[drains], np.flatnonzero(drains), len(thread), -1)[gap]
    after = (drain >= 0) & np.isin(pieces.cause, (IdleCause.PYTHON, IdleCause.LAUNCHING, IdleCause.UNRECORDED))
    after &= (pieces.label == pieces.label[drain]) & (pieces.module == pieces.module[drain])
    pieces.cause[after], pieces.asker[after] = IdleCause.SYNCHRONISATION, pieces.asker[drain[after]]
    return gap, pieces


def _drains_queue(tree: Tree, span: np.ndarray, cause: np.ndarray, idle_from: np.ndarray) -> np.ndarray:
    """Whether the host was blocked in each span when the device ran dry. One that finds it idle costs only itself."""
    host, work = tree.trace.host, tree.trace.work
    copies = np.flatnonzero((work.kind == Kind.COPY) & (work.launch >= 0))
    # ROCm shows no synchronisation for a blocking copy: the call just outlasts its copy.
    blocking = work.launch[copies[work.end[copies] <= host.end[work.launch[copies]]]]
    drains = cause == IdleCause.SYNCHRONISATION
    drains[cause == IdleCause.COPY] = np.isin(span[cause == IdleCause.COPY], blocking)
    # `item()` waits in its copy, and synchronises once the device is idle.
    operator = tree.innermost_operator[span[drains]]
    drains[drains] = host.start[np.where(operator >= 0, operator, span[drains])] <= idle_from[drains]
    return drains


def _once_launched(tree: Tree, waits: Intervals, thread: np.ndarray, following: np.ndarray) -> tuple[_Pieces, _Pieces]:
    """Launched work can still wait for its kernel to be compiled, as it does in Ascend's task queue."""
    spans = tree.trace.host
    compiles = (spans.activity == Activity.COMPILATION) & (spans.role == Role.RUNTIME)
    compiling = Intervals.union(spans.start[compiles], spans.end[compiles])
    compiled = compiling.length_before(waits.end) - compiling.length_before(waits.start)
    gap, held = np.arange(len(thread)), np.flatnonzero(compiled)
    module = pick(tree.work_module, following, NO_MODULE)
    cause = np.where(thread >= 0, IdleCause.QUEUED, IdleCause.UNRECORDED)
    return (
        (gap, Idle.of(len(gap), cause=cause, module=module, wall=waits.end - waits.start - compiled)),
        (held, Idle.of(len(held), cause=IdleCause.COMPILATION, module=module[held], wall=compiled[held])),
    )


def _host_time(host: HostStates, waited_for: np.ndarray) -> Idle:
    """Of the threads that the device ever waited for; others may load data or synchronise all the time, at no cost."""
    counts = np.isin(host.states.cause, list(CAUSES.values())) & (host.states.step >= 0)
    rows = np.flatnonzero(counts[host.state])
    rows = rows[np.isin(host.thread[rows], np.append(waited_for, host.main_thread))]
    return replace(host.states.take(host.state[rows]), host=host.end[rows] - host.start[rows])


def _summed(pieces: Idle, within: np.ndarray) -> tuple[Idle, np.ndarray]:
    rows, first = group(within, pieces.cause, pieces.module, pieces.label, pieces.asker)
    wall, host = (sum_by(rows, times, len(first)) for times in (pieces.wall, pieces.host))
    return replace(pieces.take(first), wall=wall, host=host), first


def _stalls(tree: Tree, gaps: Intervals, following: np.ndarray, gap: np.ndarray, pieces: Idle) -> Gaps:
    parts, first = _summed(pieces, gap)
    largest_first = np.argsort(-parts.wall, kind="stable")
    largest = largest_first[group(gap[first][largest_first])[1]]
    long = gap[first][largest]
    host, work, start, end = tree.trace.host, tree.trace.work, gaps.start[long], gaps.end[long]
    by_end = np.argsort(work.end, kind="stable")
    before, after = pick(by_end, _at_or_after(work.end[by_end], start)), following[long]

    def name(rows: np.ndarray, touches: np.ndarray) -> np.ndarray:
        """Nothing where the gap begins or ends with its step."""
        call = tree.module_operators.of_work[rows]
        is_operator = pick(host.role, call, Role.RUNTIME) < Role.RUNTIME
        return np.where(is_operator, pick(host.name, call), work.type[rows]) * touches

    ends = {"before": name(before, work.end[before] == start), "after": name(after, work.start[after] == end)}
    return Gaps.of(len(long), **vars(parts.take(largest)) | ends | {"wall": end - start})
