"""Finds where each layer begins, given one kernel of each layer, its *mark*.

Between two marks lie the end of one layer and the start of the next. The ends of the pass tell the two apart: the
kernels that start a layer also run before the first mark, and those that end one also run after the last.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from compare_backend.model.columns import occurrence

_HEAVY = 0.01  # a kernel with less than this share of a layer's time may land in either neighbour


def cuts_of(label: np.ndarray, time: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Return the index of each layer's first kernel, and then the index after the last layer's end."""
    lengths = np.diff(marks)
    usual = np.argsort(lengths, kind="stable")[(len(lengths) - 1) // 2]
    between, room = slice(marks[usual] + 1, marks[usual + 1]), 3 * lengths[usual] // 2
    before, after = label[: marks[0]][::-1], label[marks[-1] + 1 :]
    lead = _lead(label[between], time[between], before[: lengths[usual]], after[: lengths[usual]])
    closing, opening = np.split(label[between], [lengths[usual] - 1 - lead])
    cuts = np.append(marks, marks[-1] + 1 + _extent(closing, after[:room]))
    cuts[0] -= _extent(opening[::-1], before[:room])
    for layer in range(1, len(marks)) if lead else ():
        previous = label[marks[layer - 1] + 1 : marks[layer]][::-1]
        cuts[layer] -= _reach(opening[::-1], previous) or min(lead, len(previous))
    cuts[-1] += _overrun(label, time, cuts[-3:])
    cuts[0] -= _overrun(label[::-1], time[::-1], len(label) - cuts[2::-1])
    return cuts


def _lead(between: np.ndarray, time: np.ndarray, before: np.ndarray, after: np.ndarray) -> int:
    """Count how many of the kernels `between` two marks belong to the later layer.

    The cut is put where most time agrees with what runs `before` the first mark (nearest first) and `after` the last.
    Some kernels run at both ends, like a norm that opens each layer and closes the model. The cut then follows the
    exact sequence before the first mark.
    """
    closes, opens = time * _also_in(between, after), time * _also_in(between[::-1], before)[::-1]
    explained = np.append(0, np.cumsum((opens - closes)[::-1]))
    best, size = np.flatnonzero(explained >= explained.max() - _HEAVY * time.sum()), min(len(between), len(before))
    exact = np.append(between[::-1][:size] == before[:size], False).argmin()
    return int(best[np.abs(best - exact).argmin()])


def _also_in(kernels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each kernel, whether `others` has it too. Each of `others` can match only one."""
    return occurrence(kernels) < np.bincount(others, minlength=kernels.max(initial=0) + 1)[kernels]


def _extent(expected: np.ndarray, kernels: np.ndarray) -> int:
    """Count how many of the first `kernels` correspond to the `expected` sequence."""
    familiar = np.append(np.isin(kernels[: len(expected)], expected), False).argmin()
    return (_reach(expected, kernels) or int(familiar)) if len(expected) else 0


def _reach(expected: np.ndarray, kernels: np.ndarray) -> int:
    """Count the `kernels` up to where the last `expected` one has run as often as expected; 0 if it never does."""
    places, calls = np.flatnonzero(kernels == expected[-1]), int((expected == expected[-1]).sum())
    return int(places[calls - 1]) + 1 if len(places) >= calls else 0


def _overrun(label: np.ndarray, time: np.ndarray, cuts: np.ndarray) -> int:
    """Count the kernels that the last layer must gain to have all the heavy kernels of the layer before it.

    A compiler may have put those off. `cuts` are the three bounds of the two layers.
    """
    usual, own = slice(cuts[0], cuts[1]), slice(cuts[1], cuts[2])
    heavy = label[usual][time[usual] > _HEAVY * time[usual].sum()]
    beyond = label[cuts[2] : cuts[2] + (cuts[1] - cuts[0]) // 2]
    lacking = Counter(heavy.tolist()) - Counter(label[own].tolist())
    return max((_reach(np.full(calls, kernel), beyond) for kernel, calls in lacking.items()), default=0)
