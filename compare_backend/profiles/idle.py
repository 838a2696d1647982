"""Why the device waited, and where: each gap is divided by what the thread that ended it did meanwhile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import extreme_by, find, group, members, pick, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.nesting import nearest, nest, own_pieces
from compare_backend.model.trace import Activity, Role
from compare_backend.profiles.profile import Gaps, Idle, IdleCause
from compare_backend.profiles.wall import cut_at
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import STALL_SHARE_OF_CPU_STEP, STALL_TIMES_LONGER
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.tree import Tree

_CAUSES = {  # a later one covers whatever it calls
    Activity.ALLOCATOR: IdleCause.ALLOCATOR,
    Activity.COPY: IdleCause.COPY,
    Activity.SYNCHRONISATION: IdleCause.SYNCHRONISATION,
    Activity.COMPILATION: IdleCause.COMPILATION,
    Activity.DATA_LOADING: IdleCause.DATA_LOADING,
}


def idle_time(tree: Tree, windows: Intervals, running: Intervals, typical: np.ndarray) -> tuple[Idle, Gaps]:
    """`running` is when any work runs within the steps' `windows`."""
    free = running.gaps(int(windows.start[0]), int(windows.end[-1]))
    _, step, start, end = cut_at(windows, free.start, free.end)
    if not len(start) or not typical.any():
        return Idle.of(), Gaps.of()
    work = tree.trace.work
    following = np.searchsorted(work.start, end)
    following[following == len(work)] = -1
    gap, pieces = _pieces(_Host(tree), start, end, following)
    pieces = replace(pieces, step=step[gap].astype(np.int32))

    lengths = end - start
    shortest = STALL_SHARE_OF_CPU_STEP / STALL_TIMES_LONGER * median((windows.end - windows.start)[typical])
    of_long = np.flatnonzero(lengths[gap] > shortest)
    parts, first = _summed(pieces.take(of_long), gap[of_long])
    largest_first = np.argsort(-parts.wall, kind="stable")
    largest = largest_first[group(gap[of_long][first][largest_first])[1]]
    long = gap[of_long][first][largest]
    names = _work_names(tree)
    ends = {"before": pick(names, find(work.end, start[long]), 0), "after": pick(names, find(work.start, end[long]), 0)}
    return _summed(pieces, pieces.step)[0], Gaps.of(
        len(long), **vars(parts.take(largest)) | ends | {"wall": lengths[long]}
    )


def _summed(pieces: Idle, within: np.ndarray) -> tuple[Idle, np.ndarray]:
    rows, first = group(within, pieces.cause, pieces.module, pieces.label, pieces.asker)
    return replace(pieces.take(first), wall=sum_by(rows, pieces.wall, len(first))), first


def _work_names(tree: Tree) -> np.ndarray:
    host, call = tree.trace.host, tree.module_operators.of_work
    return np.where(pick(host.role, call, Role.RUNTIME) < Role.RUNTIME, pick(host.name, call), tree.trace.work.type)


@dataclass(frozen=True)
class _Host:
    """What it means that a span is the innermost of its thread. Unlike in the tree, ranges are parents here."""

    tree: Tree

    @cached_property
    def parent(self) -> np.ndarray:
        host = self.tree.trace.host
        return nest(host.start, self.tree.end, host.thread)

    @cached_property
    def cause(self) -> np.ndarray:
        host = self.tree.trace.host
        in_operator = nearest(self.parent, host.role >= Role.AUTOGRAD) >= 0
        cause = np.where(in_operator, IdleCause.LAUNCHING, IdleCause.PYTHON).astype(np.int8)
        for activity, its_cause in _CAUSES.items():
            if (marked := host.activity == activity).any():
                cause[nearest(self.parent, marked) >= 0] = its_cause
        return cause

    def described(self, spans: np.ndarray, wall: np.ndarray | int) -> Idle:
        """Span -1 is Python outside every span."""
        tree, host = self.tree, self.tree.trace.host
        cause = pick(self.cause, spans, IdleCause.PYTHON)
        # A range has no module of its own, and one around a module says less than the module.
        is_label = (host.role == Role.ANNOTATION) & (tree.call != np.arange(len(host)))
        place = pick(nearest(self.parent, is_label | (tree.call == np.arange(len(host)))), spans)
        placed = pick(nearest(self.parent, tree.call >= 0), spans)
        asks = np.isin(cause, (IdleCause.SYNCHRONISATION, IdleCause.COPY))
        return Idle.of(
            len(spans),
            cause=cause,
            module=pick(tree.module, placed, NO_MODULE),
            label=pick(host.name * is_label, place, 0) * (cause != IdleCause.DATA_LOADING),
            asker=self.askers(spans) * asks,
            wall=wall,
        )

    def askers(self, spans: np.ndarray) -> np.ndarray:
        operator = pick(self.tree.module_operators.of_span, spans)
        return pick(self.tree.trace.host.name, np.where(operator >= 0, operator, spans), 0)


def _pieces(view: _Host, start: np.ndarray, end: np.ndarray, following: np.ndarray) -> tuple[np.ndarray, Idle]:
    """The gaps in pieces, and the gap of each. `following` is the work that runs next."""
    trace = view.tree.trace
    host, launch = trace.host, pick(trace.work.launch, following)
    usual = np.bincount(pick(host.thread, trace.work.launch) + 1, minlength=2)[1:].argmax()
    launches_known = (trace.work.launch >= 0).any()
    thread = np.where(
        launch >= 0, pick(host.thread, launch), np.where(following < 0, usual, -1) if launches_known else -1
    )
    launched = np.where(launch >= 0, np.clip(pick(host.end, launch), start, end), np.where(thread >= 0, end, start))

    gaps, spans, walls = [], [], []
    own_start, own_end, owner = own_pieces(host.start, view.tree.end, host.thread, view.parent)
    for number, rows in members(np.where(launched > start, thread, -1)):
        if number >= 0:
            own = np.flatnonzero(host.thread[owner] == number)
            piece, gap, opens, closes = cut_at(Intervals(start[rows], launched[rows]), own_start[own], own_end[own])
            gaps += [rows[gap], rows]
            spans += [owner[own[piece]], np.full(len(rows), -1)]
            walls += [closes - opens, (launched - start)[rows] - sum_by(gap, closes - opens, len(rows))]
    gap, span, wall = (np.concatenate([np.empty(0, np.int64), *parts]) for parts in (gaps, spans, walls))
    waiting = view.described(span, wall)

    # A synchronisation empties the queue, so what the host does until its next launch holds up the device.
    drained_by = extreme_by(
        np.maximum, gap, np.where(waiting.cause == IdleCause.SYNCHRONISATION, span, -1), len(start), -1
    )
    after_it = (drained_by[gap] >= 0) & np.isin(waiting.cause, (IdleCause.PYTHON, IdleCause.LAUNCHING))
    after_it &= waiting.label == view.described(drained_by[gap], 0).label  # a range that follows answers for itself
    waiting.cause[after_it] = IdleCause.SYNCHRONISATION
    waiting.asker[after_it] = view.askers(drained_by[gap[after_it]])

    cause = np.where(thread >= 0, IdleCause.QUEUED, IdleCause.UNRECORDED)
    queued = Idle.of(len(start), cause=cause, module=NO_MODULE, wall=end - launched)
    pieces, gap = Idle.concat([waiting, queued]), np.append(gap, np.arange(len(start)))
    return gap[pieces.wall > 0], pieces.take(pieces.wall > 0)
