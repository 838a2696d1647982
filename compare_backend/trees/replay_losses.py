"""Graph launches that lost some of their kernels.

A trace does not say which graph a launch replayed, and graphs of different batch sizes resemble each other. But a
graph runs its kernels back to back, so a lost one leaves a hole. A launch is short of work when it lacks kernels that
a similar launch has, and has the holes for them; or when no launch is like it and it is full of holes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, members, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.trees.tree import Tree

_SIBLINGS = 32  # the commonest sets of kernels, with which the others are compared
_LEAST_HOLE_NS = 1000  # beyond twice the usual gap
_FILLED = 0.5  # of the missing kernels' time, which the holes must have room for
_RIDDLED = 0.1  # of a launch's gaps and of its time
_RIDDLED_HOLES = 5


@dataclass(frozen=True)
class ReplayLosses:
    launches: int = 0
    kernels: int = 0
    time: int = 0


@dataclass(frozen=True)
class _Holes:
    """Per launch."""

    count: np.ndarray
    time: np.ndarray
    around: np.ndarray  # idle time just before and after it, where kernels lost at its ends would have run


def replay_losses(tree: Tree) -> ReplayLosses:
    work = tree.trace.work
    rows = np.flatnonzero(work.replayed & (work.launch >= 0))
    if not len(rows):
        return ReplayLosses()
    launch, first = group(work.launch[rows])
    label, labels = group(work.label[rows])
    typical = sum_by(label, work.duration[rows], len(labels)) / count_by(label, len(labels))
    sets: dict[bytes, int] = {}
    of_launch = np.array(
        [
            sets.setdefault(count_by(label[own], len(labels)).astype(np.int32).tobytes(), len(sets))
            for _, own in members(launch)
        ]
    )
    counts = np.array([np.frombuffer(counted, np.int32) for counted in sets])
    size, recurrences = counts.sum(axis=1), count_by(of_launch, len(sets))
    unique = recurrences[of_launch] == 1  # chance does not lose the same kernels twice
    holes, batch = _holes(tree, rows, launch, len(first)), _batches(tree, rows[first])

    busy = sum_by(launch, work.duration[rows], len(first))
    riddled = unique & (holes.count >= np.maximum(_RIDDLED * size[of_launch], _RIDDLED_HOLES))
    riddled &= holes.time >= _RIDDLED * (busy + holes.time)
    kernels, time = holes.count * riddled, holes.time * riddled
    for sibling in np.lexsort((-size, -recurrences))[:_SIBLINGS]:
        lacking = np.maximum(counts[sibling] - counts, 0)
        surplus = (size - size[sibling] + lacking.sum(axis=1))[of_launch]
        missing, theirs = (lacking @ typical)[of_launch], of_launch == sibling
        room = holes.time
        if recurrences[sibling] > 1:  # then it is whole, and its holes are the graph's own
            room = room - np.median(holes.time[theirs])
            room += holes.around * (unique & (batch >= 0) & np.isin(batch, batch[theirs]))
        similar = (surplus == 0) | (unique & (recurrences[sibling] == 1) & (2 * surplus <= size[of_launch]))
        short = similar & (missing > 0) & (room >= _FILLED * missing)
        kernels = np.maximum(kernels, lacking.sum(axis=1)[of_launch] * short)
        time = np.maximum(time, np.minimum(missing, room) * short)
    return ReplayLosses(int((kernels > 0).sum()), int(kernels.sum()), int(time.sum()))


def _holes(tree: Tree, rows: np.ndarray, launch: np.ndarray, size: int) -> _Holes:
    """Gaps in which nothing at all ran: a graph that waits for another stream has lost nothing."""
    work, host = tree.trace.work, tree.trace.host
    busy = Intervals.union(work.start, work.end)
    before = np.append(0, busy.start[1:] - busy.end[:-1])
    stretch = np.searchsorted(busy.start, work.start[rows], "right") - 1
    opening, closing = (extreme_by(end, launch, stretch, size, 0) for end in (np.minimum, np.maximum))
    inside = np.ones(len(rows), bool)
    inside[group(launch)[1]] = False
    gaps = np.where(busy.start[stretch] == work.start[rows], before[stretch], 0) * inside
    usual = np.quantile(gaps[inside], 0.25) if inside.any() else 0
    is_hole = gaps > 2 * usual + _LEAST_HOLE_NS
    after = np.append(before[1:], max(host.end.max() - busy.end[-1], 0))
    around = before[opening] + after[closing]
    return _Holes(sum_by(launch, is_hole, size), sum_by(launch, (gaps - usual) * is_hole, size), around)


def _batches(tree: Tree, rows: np.ndarray) -> np.ndarray:
    """For a launch that is its step's only one, a number for the step's batch; else -1. Equal batches share a graph."""
    steps, step = tree.trace.steps, tree.work_step[rows]
    if len(steps) < 2:
        return np.full(len(rows), -1)
    alone = (step >= 0) & (count_by(step, len(steps))[step] == 1)
    return np.where(alone, group(steps.phase, steps.requests, steps.tokens)[0][step], -1)
