"""Errors that a tensor's norm hides: one wrong row among many, and ordinary elements beside huge ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from compare_backend.accuracy.checks.differences import Chunk, Differences, Index

SHORTEST_ROW = 8  # elements that differ; the error of fewer scatters too much, as in a row that ReLU nearly empties
_HEAD_SIZES = (64, 32, 80)  # a wide row is looked at in pieces, since it may hold many heads
_TYPICAL_ROW_SHARE, _WHOLE_TENSOR_SHARE = 0.5, 0.01  # a smaller row is held against this, as rounding does not shrink
_BLOCKS_AT_ONCE = 64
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
    """Is shown a tensor's blocks, and keeps the rows that may be its worst. `stride` is that of a sample."""

    def __init__(self, shape: tuple[int, ...], stride: int) -> None:
        self._shape, self._stride = shape, stride
        shortest = SHORTEST_ROW * stride
        self._axes = next((n for n in range(len(shape) - 1, 0, -1) if math.prod(shape[n:]) >= shortest), 0)
        self._width = math.prod(shape[self._axes :])
        heads = (size for size in _HEAD_SIZES if size >= shortest and not self._width % size)
        self._piece = next(heads, self._width)
        self._logarithms, self._count = 0.0, 0
        # Of each piece: its number, and the mean squares of its error and of itself.
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._kept: list[np.ndarray] = []

    def add(self, block: Chunk) -> None:
        if not self._axes:
            return
        positions, stride, piece = block.positions, self._stride, self._piece
        figures = np.square(block.distance), np.square(block.reference), (block.distance != 0).astype(np.float64)
        if stride == 1 and not positions[0] % piece and not len(positions) % piece:
            pieces, lengths = np.arange(positions[0] // piece, positions[-1] // piece + 1), np.array(piece)
            errors, sizes, differing = (values.reshape(-1, piece).dot(np.ones(piece)) for values in figures)
        else:
            pieces = np.arange(positions[0] * stride // piece, positions[-1] * stride // piece + 1)
            starts = np.maximum(-(-pieces * piece // stride) - positions[0], 0)
            lengths = np.append(starts[1:], len(positions)) - starts
            errors, sizes, differing = (np.add.reduceat(values, starts) for values in figures)
        errors[differing < SHORTEST_ROW] = 0.0
        self._waiting.append((pieces, errors / lengths, sizes / lengths))
        if len(self._waiting) == _BLOCKS_AT_ONCE:
            self._keep_worst()

    def _keep_worst(self) -> None:
        pieces, errors, sizes = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting.clear()
        filled = sizes[sizes > 0]
        self._logarithms, self._count = self._logarithms + float(np.log(filled).sum()), self._count + len(filled)
        worst = [(errors / np.maximum(sizes, self._floor())).argmax(), errors.argmax()]  # the floor may still rise
        self._kept.append(np.array([pieces[worst], errors[worst], sizes[worst]]))

    @np.errstate(all="ignore")
    def found(self, root_mean_square: float) -> RowError | None:
        if self._waiting:
            self._keep_worst()
        if not self._kept or not 1e-150 < root_mean_square < 1e150:
            return None
        pieces, errors, sizes = np.hstack(self._kept)
        errors = errors / np.maximum(sizes, max(self._floor(), (_WHOLE_TENSOR_SHARE * root_mean_square) ** 2))
        row, start = divmod(int(pieces[errors.argmax()]) * self._piece, self._width)
        index = tuple(map(int, np.unravel_index(row, self._shape[: self._axes])))
        columns = (start, start + self._piece - 1) if self._piece < self._width else None
        return RowError(math.sqrt(errors.max()), index, columns) if np.isfinite(errors.max()) else None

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
