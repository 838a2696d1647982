"""How long a step takes from end to end, and what the device does meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.beans.figures import MS
from compare_backend.model.columns import extreme_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Kind
from compare_backend.trees.busy import intervals_of
from compare_backend.trees.tree import Tree
from compare_backend.trees.typical_steps import typical_steps


@dataclass(frozen=True)
class StepSplit:
    """Milliseconds of the step of median length. Copies count as compute."""

    compute: float
    exposed_communication: float
    idle: float

    @property
    def total(self) -> float:
        return self.compute + self.exposed_communication + self.idle


def step_windows(tree: Tree) -> Intervals:
    """Each typical step, from when both the host and the device have left the one before until both leave it."""
    steps, timed = tree.trace.steps, ~tree.trace.work.mistimed
    work, step = tree.trace.work.take(timed), tree.work_step[timed]
    if len(steps):
        finished = extreme_by(np.maximum, step, work.end, len(steps), 0)
        end = np.maximum.accumulate(np.maximum(finished, steps.end))
        start = np.maximum(steps.start, np.append(work.end[work.queued_before].max(initial=0), end[:-1]))
    else:
        start, end = (
            extreme_by(pick, step, times, 1, 0) for pick, times in ((np.minimum, work.start), (np.maximum, work.end))
        )
    typical = typical_steps(tree)
    return Intervals(np.minimum(start, end)[typical], end[typical])


def step_split(tree: Tree) -> StepSplit | None:
    windows, work = step_windows(tree), tree.trace.work
    if not len(windows.start):
        return None
    lengths = windows.end - windows.start
    middle = np.argsort(lengths, kind="stable")[(len(lengths) - 1) // 2]
    edges = np.array([windows.start[middle], windows.end[middle]])
    computing, busy = (
        float(np.diff(intervals_of(work, chosen).length_before(edges))[0])
        for chosen in (work.kind != Kind.COMMUNICATION, np.ones(len(work), bool))
    )
    return StepSplit(computing / MS, (busy - computing) / MS, (float(lengths[middle]) - busy) / MS)
