"""The steps that stand for a run."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import count_by, sum_by
from compare_backend.model.trace import Kind, Steps, Trace
from compare_backend.trees.notices import StepsFound, StepsMerged, are_guessed
from compare_backend.trees.tree import Tree

_SEVERAL_TIMES, _AGREEING = 1.9, 1.25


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
    """With one step for each recording, if that is more like a step of `other` than its own steps are."""
    steps = trace.steps
    if len(steps) <= _recordings(trace):
        return trace
    if other.steps.unmarked.all():
        own, others = (int((side.work.kind == Kind.COMPUTE).sum()) / _recordings(side) for side in (trace, other))
        merge = others * (len(steps) / _recordings(trace)) ** 0.5 > own
    else:
        merge = are_guessed(trace) and _cut_differently(trace, other)
    if not merge:
        return trace
    warnings = (*(one for one in trace.capture.warnings if not isinstance(one, StepsFound)), StepsMerged(len(steps)))
    capture = replace(trace.capture, merged_steps=len(steps), warnings=warnings)
    return replace(trace, steps=_whole_recordings(steps), capture=capture)


def _recordings(trace: Trace) -> int:
    return max(len(np.unique(trace.steps.recording)), 1)


def _whole_recordings(steps: Steps) -> Steps:
    firsts = np.flatnonzero(np.diff(steps.recording, prepend=-1))
    if len(firsts) == 1:
        return Steps.of()
    shared = {name: getattr(steps, name)[firsts] for name in ("number", "start", "phase", "recording")}
    return Steps.of(len(firsts), end=np.maximum.reduceat(steps.end, firsts), unmarked=True, **shared)


def _cut_differently(trace: Trace, other: Trace) -> bool:
    """Whether one side's step runs its kernels several times as often, though the uncut recordings agree."""
    calls = [
        {side.text[kind]: count for kind, count in zip(*np.unique(side.work.type, return_counts=True), strict=True)}
        for side in (trace, other)
    ]
    ratios = [count / calls[1][kind] for kind, count in calls[0].items() if kind in calls[1]]
    ratio = np.median(ratios) if len(ratios) > 2 else max(len(trace.work), 1) / max(len(other.work), 1)
    cut = abs(np.log(ratio * len(other.steps) / len(trace.steps)))
    others = _recordings(other) if are_guessed(other) else len(other.steps)
    return bool(cut > np.log(_SEVERAL_TIMES) and abs(np.log(ratio * others / _recordings(trace))) < np.log(_AGREEING))


def median_step(tree: Tree) -> int:
    steps = typical_steps(tree)
    if not len(steps):
        return 0
    durations = sum_by(tree.work_step, tree.trace.work.duration, max(len(tree.trace.steps), 1))[steps]
    return int(steps[np.argsort(durations, kind="stable")[(len(steps) - 1) // 2]])
