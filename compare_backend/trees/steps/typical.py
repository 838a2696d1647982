"""Chooses the steps that stand for a run."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import count_by, sum_by
from compare_backend.model.trace import Steps
from compare_backend.trees.tree import Tree


def typical_steps(tree: Tree) -> np.ndarray:
    """Return every step with device work, except a stub at either end, where the profiler started or stopped midway."""
    counts = count_by(tree.work_step, max(len(tree.trace.steps), 1))
    steps = np.flatnonzero(counts)
    for end in (-1, 0):
        others = np.delete(steps, end) if len(steps) > 1 else steps
        if len(steps) > 1 and counts[steps[end]] < np.median(counts[others]) / 2:
            steps = others
    return steps


def with_cycles_as_steps(tree: Tree) -> Tree:
    """Return the tree with each joined file as one step, or with no steps if it is a single file."""
    steps = tree.trace.steps
    firsts = np.flatnonzero(np.diff(steps.recording, prepend=-1))
    shared = {name: getattr(steps, name)[firsts] for name in ("number", "start", "phase", "recording")}
    cycles = Steps.of(len(firsts), end=np.maximum.reduceat(steps.end, firsts), unmarked=True, **shared)
    return replace(tree, trace=replace(tree.trace, steps=cycles if len(cycles) > 1 else Steps.of()))


def median_step(tree: Tree) -> int:
    """Return the row of the typical step with the median device time."""
    steps = typical_steps(tree)
    if not len(steps):
        return 0
    durations = sum_by(tree.work_step, tree.trace.work.duration, max(len(tree.trace.steps), 1))[steps]
    return int(steps[np.argsort(durations, kind="stable")[(len(steps) - 1) // 2]])
