"""Finds the graph launches of which the profiler lost some kernels.

A trace does not say which graph a launch replayed, and graphs of different batch sizes resemble each other. But a graph
runs its kernels back to back, so a lost one leaves a hole. A launch is short of work when it lacks kernels that a
similar launch has, and has the holes for them; or when no launch is like it and it is full of wide holes.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import Columns, column, count_by, extreme_by, group, members, pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity
from compare_backend.trees.tree import Tree

_SIBLINGS = 32  # the commonest sets of kernels, with which the others are compared
_HOLE_NS = 1000  # beyond the usual gap
_WIDE_HOLE_NS = 10_000  # in sound replays up to 40% of the gaps are holes, of 2 to 5 us on average
_FILLED = 0.5  # of the missing kernels' time, which the holes must have room for
_RIDDLED_TIME, _RIDDLED_GAPS, _RIDDLED_HOLES = 0.1, 0.03, 5
_SAME_SPEED = 0.05


class ReplayLosses(Columns):
    """The launches that are short of work, and what each lacks at least."""

    step: np.ndarray = column(np.int64)
    kernels: np.ndarray = column(np.int64)
    time: np.ndarray = column(np.int64)
    stopped: np.ndarray = column(np.bool_)  # it was running when the recording stopped, which is no loss


class _Holes(Frozen):
    """The idle gaps of each graph launch."""

    time: np.ndarray
    wide: np.ndarray
    wide_time: np.ndarray
    around: np.ndarray  # idle time just before and after it, where kernels lost at its ends would have run


def replay_losses(tree: Tree) -> ReplayLosses:
    work = tree.trace.work
    rows = np.flatnonzero(work.replayed & (work.launch >= 0))
    if not len(rows):
        return ReplayLosses.of()
    launch, first = group(work.launch[rows])
    label, labels = group(work.label[rows])
    duration, own = work.duration[rows], [some for _, some in members(launch)]
    typical = sum_by(label, duration, len(labels)) / count_by(label, len(labels))
    sets: dict[bytes, int] = {}
    of_launch = np.array([sets.setdefault(count_by(label[some], len(labels)).tobytes(), len(sets)) for some in own])
    counts = np.array([np.frombuffer(counted, np.intp) for counted in sets])
    size, recurrences = counts.sum(axis=1), count_by(of_launch, len(sets))
    unique = recurrences[of_launch] == 1  # chance does not lose the same kernels twice
    holes, batch = _holes(tree, rows, launch, len(first)), _batches(tree, rows[first])

    def is_cut_from(part: np.ndarray, whole: np.ndarray, at: int = 0) -> bool:
        """Whether `part` is what ran of `whole` from that place on."""
        there = whole[at:][: len(part)]
        same = len(part) < len(whole) and np.array_equal(label[part], label[there])
        return same and bool(np.isclose(duration[part].sum(), duration[there].sum(), _SAME_SPEED))

    step = tree.work_step[rows[first]]
    recording = pick(tree.trace.steps.recording, step, 0)
    stopped = []
    for _, (*earlier, last) in members(recording):
        wholes = (own[other] for other in earlier[-_SIBLINGS:] if unique[last] and is_cut_from(own[last], own[other]))
        if len(rest := next(wholes, own[last])[len(own[last]) :]):
            stopped.append(
                ReplayLosses.of(1, step=step[last], kernels=len(rest), time=duration[rest].sum(), stopped=True)
            )
            batch[last] = -1

    riddled = unique & (holes.wide >= np.maximum(_RIDDLED_GAPS * size[of_launch], _RIDDLED_HOLES))
    riddled &= holes.wide_time >= _RIDDLED_TIME * (sum_by(launch, duration, len(first)) + holes.time)
    kernels, time = holes.wide * riddled, holes.time * riddled
    for sibling in np.lexsort((-size, -recurrences))[:_SIBLINGS]:
        lacking, theirs = np.maximum(counts[sibling] - counts, 0), np.flatnonzero(of_launch == sibling)
        missing, missing_time = lacking.sum(axis=1)[of_launch], (lacking @ typical)[of_launch]
        surplus = size[of_launch] - size[sibling] + missing
        if len(theirs) > 1:  # then it is whole, and its holes are the graph's own
            similar, room = surplus == 0, holes.time - np.median(holes.time[theirs])
            for one in np.flatnonzero(similar & unique & (batch >= 0) & np.isin(batch, batch[theirs])):
                part, whole = own[one], own[theirs[0]]
                room[one] += holes.around[one] * (is_cut_from(part, whole) or is_cut_from(part, whole, -len(part)))
        else:  # two graphs of one model agree on how often most kernels run; what chance left of one graph does not
            shared = (counts > 0) & (counts[sibling] > 0)
            scattered = 2 * (shared & (counts != counts[sibling])).sum(axis=1) > shared.sum(axis=1)
            similar = (surplus == 0) | (unique & (2 * surplus <= size[of_launch]))
            room = np.where(scattered[of_launch], holes.time, holes.wide_time)
        short = similar & (missing_time > 0) & (room >= _FILLED * missing_time)
        kernels, time = np.maximum(kernels, missing * short), np.maximum(time, np.minimum(missing_time, room) * short)
    lost = ReplayLosses.of(len(first), step=step, kernels=kernels, time=time)
    return ReplayLosses.concat([lost.take((kernels > 0) | (time > 0)), *stopped])


def graph_holes(tree: Tree, steps: int) -> np.ndarray:
    """Return for each step the time in which the device ran nothing, although a graph was launched and unfinished.

    A kernel that is lost from every replay leaves no sound replay to compare with, but it leaves this time.
    """
    work, host = tree.trace.work, tree.trace.host
    if not work.replayed.any():
        return np.zeros(steps, np.int64)
    ended, next_start = np.maximum.accumulate(work.end), np.append(work.start[1:], np.iinfo(np.int64).max)
    launched = np.append(pick(host.end, work.launch, work.start)[1:], next_start[-1])
    within = np.append(np.diff(work.launch) == 0, False)
    holes = next_start - np.where(within, ended, np.maximum(ended, launched))
    # After a graph's last kernel, a synchronisation that does not return shows that it still ran.
    waits = host.activity == Activity.SYNCHRONISATION
    waiting = Intervals.union(host.start[waits], host.end[waits])
    released = pick(waiting.end, np.searchsorted(waiting.start, ended) - 1, 0)
    holes = np.maximum(holes, np.minimum(released, next_start) - ended)
    beside = work.replayed | np.append(work.replayed[1:], False)
    usual = max(np.quantile(holes[beside], 0.25), 0)
    return sum_by(tree.work_step, holes * (beside & (holes > 2 * usual + _HOLE_NS)), steps)


def _holes(tree: Tree, rows: np.ndarray, launch: np.ndarray, size: int) -> _Holes:
    """Measure the gaps in which nothing at all ran. A graph that waits for another stream has lost nothing."""
    work, host = tree.trace.work, tree.trace.host
    busy = Intervals.union(work.start, work.end)
    before = np.append(0, busy.start[1:] - busy.end[:-1])
    after = np.append(before[1:], max(host.end.max() - busy.end[-1], 0))
    stretch = np.searchsorted(busy.start, work.start[rows], "right") - 1
    opening, closing = (extreme_by(end, launch, stretch, size, 0) for end in (np.minimum, np.maximum))
    inside = stretch > opening[launch]
    gaps = np.where(inside & (busy.start[stretch] == work.start[rows]), before[stretch], 0)
    gaps = gaps - (np.quantile(gaps[inside], 0.25) if inside.any() else 0)
    narrow, wide = gaps > _HOLE_NS, gaps > _WIDE_HOLE_NS
    time, count, wide_time = (sum_by(launch, values, size) for values in (gaps * narrow, wide, gaps * wide))
    return _Holes(time, count, wide_time, before[opening] + after[closing])


def _batches(tree: Tree, rows: np.ndarray) -> np.ndarray:
    """Number each launch by its step's batch, since equal batches share a graph.

    A step with several launches gives -1.
    """
    steps, step = tree.trace.steps, tree.work_step[rows]
    if len(steps) < 2:
        return np.full(len(rows), -1)
    alone = (step >= 0) & (count_by(step, len(steps))[step] == 1)
    return np.where(alone, group(steps.phase, steps.requests, steps.tokens)[0][step], -1)
