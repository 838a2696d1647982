"""Divides each step's wall-clock time among the work that ran in it, so that overlapping work is not counted twice.

Kernels and copies that run at once share the time equally. A collective gets only the time in which none of them runs.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import extreme_by, members, order_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.nesting import nest, own_pieces
from compare_backend.model.trace import DeviceWork, Kind
from compare_backend.trees.tree import Tree


class WallTimes(Frozen):
    """Each piece of work's share of each step. Work that crosses a step's edge has a row for both steps."""

    work: np.ndarray
    step: np.ndarray
    wall: np.ndarray
    busy: np.ndarray  # per piece of work, not per share
    running: Intervals


def step_windows(tree: Tree) -> Intervals:
    """Return the time that each step covers. It ends once both the host and the device have finished the step."""
    steps, work = tree.trace.steps, tree.trace.work
    step, count = np.where(work.mistimed, -1, tree.work_step), max(len(steps), 1)
    first, last = (
        extreme_by(f, step, times, count, 0) for f, times in ((np.minimum, work.start), (np.maximum, work.end))
    )
    if not len(steps):
        return Intervals(first, last)
    end = np.maximum.accumulate(np.maximum(last, steps.end))
    # The first step may wait for work from before the recording, which a trace does not always show.
    backlog = steps.phase[0] > 0 or first[0] > steps.end[0]
    queued = work.end[work.queued_before & ~work.mistimed].max(initial=0)
    start = np.maximum(steps.start, np.append(max(queued, first[0] * backlog), end[:-1]))
    return Intervals(np.minimum(start, end), end)


def wall_times(work: DeviceWork, windows: Intervals, nested: bool) -> WallTimes:
    """Share out the time within the steps' `windows`.

    Where two kernels of one stream overlap, the earlier one is running. If the work is `nested`, as a CPU's operators
    are, the innermost is.
    """
    rows = np.flatnonzero(~work.mistimed)
    busy = work.duration.copy()
    if nested:
        start, end, thread = work.start[rows], work.end[rows], work.stream[rows]
        order = order_by(start, -end)
        start, end, thread = start[order], end[order], thread[order]
        start, end, owner = own_pieces(start, end, thread, nest(start, end, thread))
        rows = rows[order][owner]
    else:
        start, end = _after_predecessors(work)[rows], work.end[rows]
        busy[rows] -= start - work.start[rows]
    piece, step, start, end = cut_at(windows, start, end)
    rows = rows[piece]
    computes = work.kind[rows] != Kind.COMMUNICATION
    return WallTimes(rows, step, _shares(start, end, computes), busy, Intervals.union(start, end))


def cut_at(windows: Intervals, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut intervals at the windows' edges. Return the interval, window, start and end of each part in a window."""
    first = np.searchsorted(windows.end, start, "right")
    counts = np.maximum(np.searchsorted(windows.start, end) - first, 0)
    rows = np.repeat(np.arange(len(start)), counts)
    window = first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    return rows, window, np.maximum(start[rows], windows.start[window]), np.minimum(end[rows], windows.end[window])


def _after_predecessors(work: DeviceWork) -> np.ndarray:
    """Return when each kernel really began: no earlier than the end of the one before it on its stream.

    With programmatic dependent launch, a kernel starts early and waits. Collectives are left alone, because they may
    share a lane without waiting for each other.
    """
    start = work.start.copy()
    for stream, rows in members(work.stream * (~work.mistimed & (work.kind != Kind.COMMUNICATION))):
        if stream:
            reach = np.maximum.accumulate(work.end[rows])[:-1]
            start[rows[1:]] = np.clip(reach, start[rows[1:]], work.end[rows[1:]])
    return start


def _shares(start: np.ndarray, end: np.ndarray, computes: np.ndarray) -> np.ndarray:
    """Give each interval its share of the time that it covers. Those that `computes` marks are served first."""
    order = np.argsort(np.concatenate([start, end]), kind="stable")
    lengths = np.diff(np.concatenate([start, end])[order])
    earned, shares = np.zeros(len(order)), np.zeros(len(start))
    for chosen in (computes, ~computes):
        if chosen.any():
            running = np.cumsum(np.concatenate([chosen, -chosen.astype(np.int8)])[order], dtype=np.int32)[:-1]
            earned[order[1:]] = np.cumsum(lengths * (running > 0) / np.maximum(running, 1))
            shares += (earned[len(start) :] - earned[: len(start)]) * chosen
            lengths = lengths * (running <= 0)
    return shares
