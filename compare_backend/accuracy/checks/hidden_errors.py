"""Finds errors that a tensor's norm hides: one wrong row or column, and ordinary elements beside huge ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.differences import Chunk, Differences, Index

SHORTEST_ROW = 8  # elements that differ; the error of fewer scatters too much, as in a row that ReLU nearly empties
_HEAD_SIZES = (64, 32, 80)  # a wide row is looked at in pieces, since it may hold many heads
# A tiny row still has ordinary rounding errors, so its error is divided by at least these shares of a typical row's
# size and of the whole tensor's.
_TYPICAL_ROW_SHARE, _WHOLE_TENSOR_SHARE = 0.5, 0.01
_BLOCKS_AT_ONCE = 64
_MOST_COLUMNS = 1 << 20
_MOST_OF_A_COLUMN = 0.75  # of its elements
_EMPTY_OCTAVES = 2  # between the ordinary elements and the huge ones
_MOST_HUGE = 1 / 8  # of the elements, unless they are a mask
_FEWEST_ORDINARY = 7
_DROWNING = 3.0  # the huge elements' norm over the others'
LEAST_MASK = 512.0  # magnitude; the customary -1e3 and -1e4 are added to scores, so they are not constant
_OCTAVES, _LOWEST_OCTAVE = 2100, -1074  # of float64


@dataclass(frozen=True)
class RowError:
    """The relative error of one row, and where that row is. Without an `index` it is a whole column's."""

    error: float  # relative
    index: Index
    columns: tuple[int, int] | None = None  # the first and last, if only a piece of the row is meant

    def __str__(self) -> str:
        if self.columns and not self.index:
            return f"column {self.columns[0]}"
        return f"row {list(self.index)}" + (" (elements {} to {})".format(*self.columns) if self.columns else "")


class WorstRow:
    """Finds the row with the largest relative error, without holding the tensor in memory.

    Call `add` for each block and then `found`. A wide row is cut into pieces the size of an attention head. If the
    blocks are of a sample, `stride` is the distance between its elements.
    """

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
        """Reduce the waiting pieces to the two that may turn out worst, by relative and by absolute error."""
        pieces, errors, sizes = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting.clear()
        filled = sizes[sizes > 0]
        self._logarithms, self._count = self._logarithms + float(np.log(filled).sum()), self._count + len(filled)
        worst = [(errors / np.maximum(sizes, self._floor())).argmax(), errors.argmax()]  # the floor may still rise
        self._kept.append(np.array([pieces[worst], errors[worst], sizes[worst]]))

    @np.errstate(all="ignore")
    def found(self, root_mean_square: float) -> RowError | None:
        """Return the worst row, if the tensor has rows. `root_mean_square` is that of the whole base tensor."""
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
        """Return the least mean square that a row's error is divided by, so that a tiny row does not look wrong.

        It follows the geometric mean of all rows, which a few huge ones do not move.
        """
        typical = float(np.exp(self._logarithms / self._count)) if self._count else 0.0
        return max(_TYPICAL_ROW_SHARE**2 * typical, 1e-300)


class WrongColumn:
    """Finds a position along the last axis that is wholly wrong in most rows, as a dead channel is.

    A kernel that skips the last tile of a wide matrix leaves every row nearly right. Use it as `WorstRow` is used.
    """

    def __init__(self, shape: tuple[int, ...], stride: int) -> None:
        self._stride, self._rows = stride, math.prod(shape[:-1]) / stride
        self._width = shape[-1] if self._rows >= SHORTEST_ROW and 1 < shape[-1] <= _MOST_COLUMNS else 0
        # Of each column's wholly wrong elements: their number, and the sums of their squared errors and squares.
        self._sums = np.zeros((3, self._width))

    def add(self, block: Chunk) -> None:
        if not self._width:
            return
        wrong = np.flatnonzero(block.distance > limits.WHOLLY_WRONG_ROW * np.abs(block.reference))
        columns = (wrong + block.positions[0]) * self._stride % self._width
        figures = 1.0, np.square(block.distance[wrong]), np.square(block.reference[wrong])
        for total, values in zip(self._sums, figures, strict=True):
            np.add.at(total, columns, values)

    @np.errstate(all="ignore")
    def found(self, mean_magnitude: float, tensor_error: float) -> RowError | None:
        """Return the worst such column, unless it is tiny beside the base's other values or no worse than they are."""
        counts, errors, sizes = self._sums
        errors = np.sqrt(errors / np.maximum(sizes, counts * np.square(_TYPICAL_ROW_SHARE * mean_magnitude)))
        errors = np.where((counts >= _MOST_OF_A_COLUMN * self._rows) & np.isfinite(errors), errors, 0.0)
        if not errors.max(initial=0.0) > max(limits.WHOLLY_WRONG_ROW, limits.ROW * tensor_error):
            return None
        column = int(errors.argmax())
        return RowError(float(errors[column]), (), (column, column))


def least_huge(differences: Differences) -> float | None:
    """Return the magnitude from which the base's elements count as huge, or None if none do.

    Elements are huge if a gap of several powers of two parts them from the rest, they are few or a mask, and they make
    up most of the norm.
    """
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
