"""Finds a model's layers in a sequence of kernel names.

A kernel that runs once in every layer *marks* the layers. Each kernel is tried as the mark, and fits if the stretches
between its calls have similar kernels and times. A run of such stretches is a forward or backward pass. The number of
layers that explains most of the time wins, and `layer_cuts.py` finds where each layer begins.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from compare_backend.model.columns import members
from compare_backend.model.frozen import Frozen
from compare_backend.placement.layer_cuts import cuts_of
from compare_backend.trees.steps.repetition import ALIKE, NAMES_IN_LAYER, Stretches

_FEWEST_LAYERS = 3
_LAYERS_TAKE = 0.5  # of the time, at least
_EQUAL_LAYERS = 0.5  # the share of a pass's layers that must be about equally long
_LIGHTEST_PASS = 0.1  # of the heaviest one's time
_AKIN = 0.4  # the share of a usual layer's kernels that even a changed layer has
_FAR_LONGER = 2.5  # a stretch of this many times a layer's kernels is the way from one pass to the next
_EQUALLY_LONG = 0.3  # the share of a layer's time by which two equally long layers may differ
_BACKWARD_TAKES = (1.6, 4)  # times the forward pass: about twice, or three times with recomputing


class Launched(Frozen):
    """A step's compute kernels in the order of their launches. Each array has an entry for each kernel."""

    label: np.ndarray
    time: np.ndarray
    backward: np.ndarray  # as far as the trace says
    named_backward: np.ndarray  # its name shows that it belongs to a backward pass
    named_norm: np.ndarray  # its name shows that it is a normalisation


class Layers(Frozen):
    """The number of layers, and each kernel's layer and pass."""

    count: int
    layer: np.ndarray  # per kernel, or -1
    backward: np.ndarray


class _Pass(Frozen):
    """One forward or backward pass through all the layers."""

    marks: np.ndarray  # one kernel of each layer
    time: float
    likeness: float  # how alike its layers' kernels are, from 0 to 1

    @property
    def span(self) -> slice:
        return slice(self.marks[0], self.marks[-1])


def find_layers(kernels: Launched) -> Layers | None:
    """Give each kernel its layer and pass. Return None if no layers explain most of the time."""
    label, time, backward = np.unique(kernels.label, return_inverse=True)[1], kernels.time, kernels.backward
    # A layer's opening norm is often fused with the last one's closing sum, so the first has another name.
    role = np.where(kernels.named_norm, len(label), label)
    if not (passes := _likeliest(label, time)):
        return None
    count, first = len(passes[0].marks), passes[0]
    layer, in_backward = np.full(len(label), -1), np.zeros(len(label), bool)
    kinds: dict[bool, _Pass] = {}
    for one in passes:
        if backward.any():
            reverse = bool(backward[one.marks[0]])
        elif kernels.named_backward[one.span].any():
            reverse = bool(time[: one.marks[0]].sum() * _BACKWARD_TAKES[1] > one.time)  # after some forward pass
        else:
            reverse = _BACKWARD_TAKES[0] < one.time / first.time < _BACKWARD_TAKES[1]
            reverse &= not _same_kernels(label, one, first)
        if not _same_kernels(label, one, kinds.setdefault(reverse, one)):
            continue  # a second stack of as many layers
        # Read from its end, the backward pass meets the layers in the forward order.
        way = slice(None, None, -1 if reverse else 1)
        cuts = cuts_of(role[way], time[way], len(label) - 1 - one.marks[::-1] if reverse else one.marks)
        layer[way][cuts[0] : cuts[-1]] = np.repeat(np.arange(count), np.diff(cuts))
        in_backward[way][cuts[0] : cuts[-1]] = reverse
    return Layers(count, layer, in_backward) if time[layer >= 0].sum() > _LAYERS_TAKE * time.sum() else None


def _likeliest(label: np.ndarray, time: np.ndarray) -> list[_Pass]:
    """Choose the number of layers that explains most of the time, and return its passes in order."""
    elapsed, by_count = np.append(0, np.cumsum(time)), defaultdict[int, list[_Pass]](list)
    for _, marks in members(label):
        by_length = np.argsort(np.diff(marks), kind="stable")
        # Recomputing runs a kernel in two passes whose layers differ, so the shorter stretches get a try as well.
        for usual in by_length[[(len(marks) - 2) // 2, (len(marks) - 2) // 4]] if len(marks) >= _FEWEST_LAYERS else ():
            if found := list(_passes(label, elapsed, marks, usual)):
                by_count[len(found[0].marks)] += [one for one in found if len(one.marks) == len(found[0].marks)]
            if sum(len(one.marks) for one in found) == len(marks):
                break
    apart = {count: _apart(passes) for count, passes in by_count.items()}
    covered = {count: sum(one.time for one in passes) for count, passes in apart.items()}
    likely = [count for count in apart if covered[count] > ALIKE * max(covered.values())]
    if not likely:
        return []
    # What holds three or more layers is an iteration. Among nearer counts, most kernels run once a layer.
    near = (count for count in sorted(likely) if count * _FAR_LONGER > max(likely))
    return apart[max(near, key=lambda count: len({label[one.marks[0]] for one in by_count[count]}))]


def _passes(label: np.ndarray, elapsed: np.ndarray, marks: np.ndarray, usual: int) -> Iterator[_Pass]:
    """Yield the passes that result if the kernel at `marks` runs once a layer, and stretch `usual` is one layer."""
    lengths = np.diff(marks)
    kinds, within = int(label.max()) + 1, lengths < _FAR_LONGER * lengths[usual]
    if len(np.unique(label[marks[usual] : marks[usual + 1]])) < NAMES_IN_LAYER:
        return
    stretches = Stretches.of(label, marks, usual)
    (stretch, kernel), shared, likeness = stretches.held, stretches.shared, stretches.likeness
    # Between two passes run both what follows the last layer and what precedes the first.
    rare = (np.bincount(kernel, minlength=kinds) * _FEWEST_LAYERS <= len(lengths))[kernel]
    before, after = (
        np.bincount(stretch, rare & np.isin(kernel, outside)) > 0 for outside in (label[: marks[0]], label[marks[-1] :])
    )
    within &= ~(before & after) & (shared >= _AKIN * lengths[usual])
    for run in np.split(np.arange(len(marks)), np.flatnonzero(~within) + 1):
        # A kernel that also runs once elsewhere, as the head's matmul may, could shift the layers by one.
        if len(run) >= _FEWEST_LAYERS and len(marks) % len(run) == 0 and (likeness[run[:-1]] > ALIKE).mean() >= ALIKE:
            times = np.sort(np.diff(elapsed[marks[run]]))
            typical = times[(len(times) - 1) // 2]
            if typical and (np.abs(times - typical) <= _EQUALLY_LONG * typical).mean() >= _EQUAL_LAYERS:
                yield _Pass(marks[run], float(times.sum() + typical), float(likeness[run[:-1]].mean()))


def _apart(passes: list[_Pass]) -> list[_Pass]:
    """Keep the most regular of passes that overlap. Drop very light ones, which are an optimizer's loop over layers."""
    kept: list[_Pass] = []
    least = _LIGHTEST_PASS * max(one.time for one in passes)
    taken = np.zeros(max(one.marks[-1] for one in passes) + 1, bool)
    for one in sorted(passes, key=lambda one: (-one.likeness, one.marks[0])):
        if one.time >= least and not taken[one.span].any():
            kept.append(one)
            taken[one.span] = True
    return sorted(kept, key=lambda one: one.marks[0])


def _same_kernels(label: np.ndarray, one: _Pass, other: _Pass) -> bool:
    """Whether two passes run mostly the same kernels."""
    first, second = set(label[one.span].tolist()), set(label[other.span].tolist())
    return len(first & second) > ALIKE * len(first | second)
