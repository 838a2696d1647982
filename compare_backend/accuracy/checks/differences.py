"""Walks over two tensors block by block and yields their element-wise differences.

Every check reads its values through here, so all treat NaN and Inf alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from compare_backend.accuracy.checks.masks import HIGHEST_MASK, are_masks
from compare_backend.accuracy.tensors import Tensor, is_integer, widen

Index = tuple[int, ...]


class Layout(Protocol):
    """Anything with a dtype and a shape, such as a `Tensor` or a `Record`."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


class Chunk(NamedTuple):
    """One block of both tensors, in float64. Pairs with a NaN or Inf are zeroed, so they add to no sum or maximum."""

    reference: np.ndarray
    value: np.ndarray
    distance: np.ndarray
    positions: range
    peak: float  # the largest distance

    def only(self, kept: np.ndarray) -> Chunk:
        """Return the block with zeros wherever `kept` is false."""
        reference, value, distance = (np.where(kept, side, 0.0) for side in (self.reference, self.value, self.distance))
        return Chunk(reference, value, distance, self.positions, float(distance.max()))


class Differences:
    """Iterates once over two tensors of one shape, and counts their non-finite pairs on the way."""

    def __init__(self, reference: Tensor, value: Tensor, stride: int = 1) -> None:
        self._reference, self._value, self._stride = reference, value, stride
        self._parts = 2 if reference.dtype.startswith("complex") else 1
        self.count = 0
        self.non_finite = 0
        self.masks = 0
        self.unmatched = 0
        self.first_unmatched: Index | None = None
        self.has_nan = self.has_inf = False

    def __iter__(self) -> Iterator[Chunk]:
        integers = is_integer(self._reference.dtype) and is_integer(self._value.dtype)
        start = 0
        for raw_reference, raw_value in zip(self._reference.blocks(), self._value.blocks(), strict=True):
            end = start + len(raw_reference)
            taken = slice(-start % self._stride, None, self._stride)
            positions, start = range(start, end)[taken], end
            if not positions:
                continue
            raw_reference, raw_value = raw_reference[taken], raw_value[taken]
            with np.errstate(invalid="ignore", over="ignore"):
                reference, value = widen(raw_reference), widen(raw_value)
                distance = _integer_difference(raw_reference, raw_value) if integers else value - reference
            np.abs(distance, out=distance)
            block = Chunk(reference, value, distance, positions, float(distance[distance.argmax()]))
            self.count += len(distance)
            yield block if math.isfinite(block.peak) else self._without_non_finite(block)

    def without_masks(self) -> Iterator[Chunk]:
        """The blocks, with paired masks zeroed as paired infinities are."""
        for block in self:
            if block.reference[block.reference.argmin()] <= HIGHEST_MASK:
                masks = are_masks(block.reference, block.value, (self._reference.dtype, self._value.dtype))
                self.masks += int(np.count_nonzero(masks))
                block = block.only(~masks)
            yield block

    @property
    def measured(self) -> int:
        """How many pairs were not zeroed."""
        return self.count - self.non_finite - self.masks

    def index(self, block: Chunk, offset: int | np.integer) -> Index:
        """Turn an offset in a block into an index of the whole tensor."""
        position = block.positions[int(offset) // self._parts]
        return tuple(int(axis) for axis in np.unravel_index(position, self._reference.shape))

    def _without_non_finite(self, block: Chunk) -> Chunk:
        reference, value = block.reference, block.value
        finite = np.isfinite(reference) & np.isfinite(value)
        unmatched = np.flatnonzero(~(finite | (reference == value) | (np.isnan(reference) & np.isnan(value))))
        self.non_finite += len(finite) - int(np.count_nonzero(finite))
        self.unmatched += len(unmatched)
        if len(unmatched) and self.first_unmatched is None:
            self.first_unmatched = self.index(block, unmatched[0])
        self.has_nan |= bool(np.isnan(reference).any() or np.isnan(value).any())
        self.has_inf |= bool(np.isinf(reference).any() or np.isinf(value).any())
        return block.only(finite)


def layout_mismatch(first: Layout, second: Layout) -> str:
    """Say why two tensors cannot be compared element by element, or return "" if they can."""
    if first.shape != second.shape:
        return f"shapes differ: {list(first.shape)} against {list(second.shape)}"
    if first.dtype.startswith("complex") != second.dtype.startswith("complex"):
        return f"only one side is complex: {first.dtype} against {second.dtype}"
    return ""


def describe_unmatched(count: int, first: Index | None) -> str:
    return f"{count} unmatched NaN or Inf, first at {list(first or ())}"


def _integer_difference(reference: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Subtracts the upper and lower 32 bits apart, since float64 cannot tell large neighbouring integers apart."""

    def halves(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wide = block.astype(np.uint64 if block.dtype.kind == "u" else np.int64)
        high, low = np.divmod(wide, wide.dtype.type(1 << 32))
        return high.astype(np.float64), low.astype(np.float64)

    (reference_high, reference_low), (high, low) = halves(reference), halves(value)
    return (high - reference_high) * 2.0**32 + (low - reference_low)
