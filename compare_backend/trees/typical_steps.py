"""The steps that stand for a run."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import count_by, sum_by
from compare_backend.model.trace import Kind, Steps, Trace
from compare_backend.trees.notices import StepsFound, StepsMerged
from compare_backend.trees.tree import Tree


def typical_steps(tree: Tree) -> np.ndarray:
    """Every step with device work, less a stub at either end, where the profiler started or stopped midway."""
    counts = count_by(tree.work_step, max(len(tree.trace.steps), 1))
    steps = np.flatnonzero(counts)
    for end in (-1, 0):
        others = np.delete(steps, end) if len(steps) > 1 else steps
        if len(steps) > 1 and counts[steps[end]] < np.median(counts[others]) / 2:
            steps = others
    return steps


def in_steps_like(trace: Trace, other: Trace) -> Trace:
    """Against a capture without step markers that is nearer in size to all of `trace` than to a step, one long step."""
    steps = len(trace.steps)
    own, others = (int((side.work.kind == Kind.COMPUTE).sum()) for side in (trace, other))
    if len(other.steps) or steps < 2 or others * steps**0.5 <= own:
        return trace
    warnings = (*(one for one in trace.capture.warnings if not isinstance(one, StepsFound)), StepsMerged(steps))
    capture = replace(trace.capture, merged_steps=steps, warnings=warnings)
    return replace(trace, steps=Steps.of(), capture=capture)


def median_step(tree: Tree) -> int:
    steps = typical_steps(tree)
    if not len(steps):
        return 0
    durations = sum_by(tree.work_step, tree.trace.work.duration, max(len(tree.trace.steps), 1))[steps]
    return int(steps[np.argsort(durations, kind="stable")[(len(steps) - 1) // 2]])
