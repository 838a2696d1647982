"""Errors that a tensor's norm hides: one wrong row among many, and ordinary elements beside huge ones."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass

import numpy as np

from compare_backend.accuracy.checks.differences import Block, Differences, Index

SHORTEST_ROW = 8  # elements; the error of fewer scatters too much
_HEAD_SIZES = (64, 32, 80)  # a wide row is looked at in pieces, since it may hold many heads
_TYPICAL_ROW_SHARE, _WHOLE_TENSOR_SHARE = 0.5, 0.01  # a smaller row is held against this, as rounding does not shrink
_EMPTY_OCTAVES = 2  # between the ordinary elements and the huge ones
_MOST_HUGE = 1 / 8  # of the elements, unless they are a mask
_FEWEST_ORDINARY = 7
_DROWNING = 3.0  # the huge elements' norm over the others'
LEAST_MASK = 512.0  # magnitude; the customary -1e3 and -1e4 are added to scores, so they are not constant
_OCTAVES, _LOWEST_OCTAVE = 2100, -1074  # of float64


@dataclass(frozen=True)
class RowError:
    error: float  # relative
    index: Index
    columns: tuple[int, int] | None = None  # the first and last, if only a piece of the row is meant

    def __str__(self) -> str:
        return f"row {list(self.index)}" + (" (elements {} to {})".format(*self.columns) if self.columns else "")


class WorstRow:
    """Is shown a tensor's blocks, and keeps the worst row of each. `stride` is that of a sample."""

    def __init__(self, shape: tuple[int, ...], stride: int) -> None:
        self._shape, self._stride = shape, stride
        shortest = SHORTEST_ROW * stride
        self._axes = next((n for n in range(len(shape) - 1, 0, -1) if math.prod(shape[n:]) >= shortest), 0)
        self._width = math.prod(shape[self._axes :])
        heads = (size for size in _HEAD_SIZES if size >= shortest and not self._width % size)
        self._piece = next(heads, self._width)
        self._logarithms, self._count = 0.0, 0
        self._candidates = array("d")  # a piece's number, and the mean squares of its error and of itself

    def add(self, block: Block) -> None:
        if not self._axes:
            return
        positions, stride, piece = block.positions, self._stride, self._piece
        pieces = np.arange(positions[0] * stride // piece, positions[-1] * stride // piece + 2)
        edges = (-(-pieces * piece // stride) - positions[0]).clip(0, len(positions))
        lengths = edges[1:] - edges[:-1]
        sides = block.distance, block.reference
        errors, sizes = (np.add.reduceat(side * side, edges[:-1]) / lengths for side in sides)
        errors[lengths < SHORTEST_ROW] = 0.0
        filled = sizes[sizes > 0]
        self._logarithms, self._count = self._logarithms + float(np.log(filled).sum()), self._count + len(filled)
        worst = (errors / np.maximum(sizes, self._floor())).argmax()
        self._candidates.extend((pieces[worst], errors[worst], sizes[worst]))

    def found(self, root_mean_square: float) -> RowError | None:
        if not self._candidates or not 1e-150 < root_mean_square < 1e150:
            return None
        pieces, errors, sizes = np.frombuffer(self._candidates).reshape(-1, 3).T
        errors = errors / np.maximum(sizes, max(self._floor(), (_WHOLE_TENSOR_SHARE * root_mean_square) ** 2))
        row, start = divmod(int(pieces[errors.argmax()]) * self._piece, self._width)
        index = tuple(map(int, np.unravel_index(row, self._shape[: self._axes])))
        columns = (start, start + self._piece - 1) if self._piece < self._width else None
        return RowError(math.sqrt(errors.max()), index, columns)

    def _floor(self) -> float:
        """The typical row is the geometric mean, which a few huge rows do not move."""
        typical = float(np.exp(self._logarithms / self._count)) if self._count else 0.0
        return max(_TYPICAL_ROW_SHARE**2 * typical, 1e-300)


def least_huge(differences: Differences) -> float | None:
    """The magnitude above which the base's elements stand apart from the rest and drown it, if there is one."""
    counts, positive, squares = np.zeros((3, _OCTAVES))
    for block in differences.without_masks():
        values = block.reference[block.reference != 0]
        octaves = np.frexp(values)[1] - _LOWEST_OCTAVE
        for total, weights in ((counts, None), (positive, values > 0), (squares, values * values)):
            total += np.bincount(octaves, weights, _OCTAVES)
    filled = np.flatnonzero(counts)
    for above in filled[1:][np.diff(filled) > _EMPTY_OCTAVES].tolist():
        least = 2.0 ** (above + _LOWEST_OCTAVE - 1)
        few = counts[above:].sum() <= _MOST_HUGE * counts.sum()
        is_mask = least >= LEAST_MASK and not positive[above:].any()
        drowns = squares[above:].sum() > _DROWNING**2 * squares[:above].sum()
        if (few or is_mask) and drowns and counts[:above].sum() >= _FEWEST_ORDINARY:
            return least
    return None
