"""Where layers begin, given one kernel of each. The two ends of a pass show it: no layer lies beyond them."""

from __future__ import annotations

from collections import Counter

import numpy as np

from compare_backend.model.columns import occurrence

_HEAVY = 0.01  # of a layer's time


def cuts_of(label: np.ndarray, time: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The first kernel of each layer, and the one after the last."""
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
    """How many of the kernels between two marks belong to the later one.

    Those also run before the first mark, and the others after the last. Of kernels that do both, as the final norm
    makes a layer's first one do, the first layer takes as many as it has in the same order.
    """
    closes, opens = time * _held(between, after), time * _held(between[::-1], before)[::-1]
    explained = np.append(0, np.cumsum((opens - closes)[::-1]))
    best, size = np.flatnonzero(explained >= explained.max() - _HEAVY * time.sum()), min(len(between), len(before))
    exact = np.append(between[::-1][:size] == before[:size], False).argmin()
    return int(best[np.abs(best - exact).argmin()])


def _held(kernels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return occurrence(kernels) < np.bincount(others, minlength=kernels.max(initial=0) + 1)[kernels]


def _extent(model: np.ndarray, kernels: np.ndarray) -> int:
    """How many of `kernels` stand for the model."""
    familiar = np.append(np.isin(kernels[: len(model)], model), False).argmin()
    return (_reach(model, kernels) or int(familiar)) if len(model) else 0


def _reach(model: np.ndarray, kernels: np.ndarray) -> int:
    """How many of `kernels` it takes to run the model's last kernel as often as the model does; 0 if they never do."""
    places, calls = np.flatnonzero(kernels == model[-1]), int((model == model[-1]).sum())
    return int(places[calls - 1]) + 1 if len(places) >= calls else 0


def _overrun(label: np.ndarray, time: np.ndarray, cuts: np.ndarray) -> int:
    """How much further the second of two layers must reach for the heavy kernels that a compiler put off."""
    usual, own = slice(cuts[0], cuts[1]), slice(cuts[1], cuts[2])
    heavy = label[usual][time[usual] > _HEAVY * time[usual].sum()]
    beyond = label[cuts[2] : cuts[2] + (cuts[1] - cuts[0]) // 2]
    lacking = Counter(heavy.tolist()) - Counter(label[own].tolist())
    return max((_reach(np.full(calls, kernel), beyond) for kernel, calls in lacking.items()), default=0)
