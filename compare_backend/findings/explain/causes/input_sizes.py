"""Reads batch sizes and sequence lengths from the shapes that the operators recorded."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction

import numpy as np

from compare_backend.findings.explain.changed_work import ChangedWork
from compare_backend.model.columns import group
from compare_backend.model.shapes import Shape, tensor_shapes
from compare_backend.model.sides import Both, both

_Inputs = dict[tuple[int, Shape], tuple[float, float]]  # (operator, its first input) -> time and calls a step
_TELLING_RANK = 4  # [batch, heads, tokens, width] and [batch, channels, height, width] put the batch first


def batch_sizes(work: ChangedWork) -> Both[int] | None:
    """Return both runs' batch sizes if they differ, and otherwise None.

    Most of the forward pass must make the same calls, on inputs that differ by one factor on one axis. The inputs with
    the most axes decide, since the others may be flattened or have the sequence first.
    """
    inputs = both(lambda side: _forward_inputs(work, side))
    if not all(inputs):
        return None
    rank = min(_TELLING_RANK, *(max(len(shape) for _, shape in own) for own in inputs))
    leading = both(lambda side: _usual_first_axis(inputs[side], rank))
    if leading[0] == leading[1]:
        return None
    factor, scaled_time, sizes = Fraction(leading[1], leading[0]), 0.0, []
    for (operator, shape), (time, calls) in inputs[0].items():
        for axis, size in enumerate(shape[:-1]):
            partner = inputs[1].get((operator, (*shape[:axis], size * factor, *shape[axis + 1 :])))  # type: ignore[arg-type]
            if partner and np.isclose(partner[1], calls):
                scaled_time += time
                sizes += [size] * (axis == 0)
                break
    if not sizes or scaled_time <= sum(time for time, _ in inputs[0].values()) / 2:
        return None
    return min(sizes), int(min(sizes) * factor)  # a larger first axis is the batch times heads or tokens


def sequence_lengths(work: ChangedWork, side: int) -> Counter[int]:
    """Count a step's calls on [batch, tokens, width] inputs, by their number of tokens."""
    lengths: Counter[int] = Counter()
    for (_, shape), (_, calls) in _forward_inputs(work, side).items():
        if len(shape) == 3:
            lengths[shape[1]] += calls  # type: ignore[assignment]
    return lengths


def _forward_inputs(work: ChangedWork, side: int) -> _Inputs:
    """Sum the time and the calls of the forward pass, by operator and the shape of its first input."""
    profile, sites = work.pair[side], work.sites[side]
    operator, shapes = work.pair.operators("operator")[side][sites], work.column(side, "shapes")
    alike, first = group(operator, shapes)
    forward = ~work.column(side, "backward") & ~work.in_optimizer[side]
    sums = (np.bincount(alike, values * forward) for values in (work.time[side], work.pair.site_calls[side][sites]))
    found: _Inputs = {}
    for row, time, calls in zip(first.tolist(), *sums, strict=True):
        shape = next((one for one in tensor_shapes(profile.dims.get(shapes[row], ())) if len(one) > 1), None)
        if shape and min(shape) > 0 and time:
            before = found.get(key := (int(operator[row]), shape), (0, 0))
            found[key] = before[0] + time, before[1] + calls
    return found


def _usual_first_axis(inputs: _Inputs, rank: int) -> int:
    """Return the first axis that takes the most time among inputs with at least `rank` axes."""
    votes: Counter[int] = Counter()
    for (_, shape), (time, _) in inputs.items():
        votes[shape[0]] += round(time) + 1 if len(shape) >= rank else 0
    return votes.most_common(1)[0][0]
