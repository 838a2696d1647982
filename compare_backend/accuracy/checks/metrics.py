"""Measures how far apart two tensors are: differences, norms, cosine and relative error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from compare_backend.accuracy.checks.differences import Differences, Index
from compare_backend.accuracy.checks.hidden_errors import LEAST_MASK, RowError, WorstRow, WrongColumn, least_huge
from compare_backend.accuracy.dumps.sampling import stride_of
from compare_backend.accuracy.tensors import Tensor, is_integer

_PEAKED = 2.0  # root mean square over mean magnitude: 1.25 for a normal distribution, 2.8 if an eighth is huge


@dataclass(frozen=True)
class Metrics:
    """Figures over the finite pairs that are not masks. None means undefined, or not known from statistics."""

    count: int = 0  # of pairs, which for a sample is not the tensor's size
    relative_error: float | None = None  # norm(comparison - base) / norm(base)
    relative_l1_error: float | None = None
    ordinary_error: float | None = None  # without a few huge elements or a mask, if those drown the rest
    worst_row: RowError | None = None  # or a column that is wholly wrong
    cosine: float | None = None
    max_difference: float | None = None
    mean_difference: float | None = None
    base_norm: float | None = None
    comparison_norm: float | None = None
    worst_index: Index | None = None
    has_nan: bool = False
    has_inf: bool = False
    unmatched_non_finite: int = 0
    first_unmatched: Index | None = None
    nothing_finite: bool = False

    @property
    def zero_norm(self) -> bool:
        return self.base_norm == 0 or self.comparison_norm == 0

    @property
    def factor(self) -> float | None:
        """The multiple of the base that comes closest to the comparison."""
        if self.cosine is None or not self.base_norm or self.comparison_norm is None:
            return None
        return self.cosine * self.comparison_norm / self.base_norm


def measure(base: Tensor, comparison: Tensor, shape: tuple[int, ...] | None = None) -> Metrics:
    """Compute all figures of a pair. If the tensors are samples, `shape` is that of the whole.

    This reads the values once, or three times if a few of them are huge.
    """
    shape = shape or base.shape
    stride = 1 if math.prod(shape) == base.size else stride_of(math.prod(shape), base.size)
    if not stride or base.dtype.startswith("complex") or is_integer(base.dtype):
        return _measure(base, comparison, (), 1)[0]
    whole, peaked = _measure(base, comparison, shape, stride)
    with np.errstate(over="ignore"):
        huge = least_huge(Differences(base, comparison)) if peaked and whole.max_difference else None
    if huge is None:
        return whole
    ordinary, _ = _measure(base, comparison, shape, stride, huge)
    return replace(whole, ordinary_error=ordinary.relative_error, worst_row=ordinary.worst_row)


def _measure(
    base: Tensor, comparison: Tensor, shape: tuple[int, ...], stride: int, below: float | None = None
) -> tuple[Metrics, bool]:
    """Compute the figures in one pass, and tell whether the base may have huge elements.

    `shape` and `stride` lay the elements out in rows. With `below`, only the elements that are smaller than that in the
    base count.
    """
    differences, rows, columns = Differences(base, comparison), WorstRow(shape, stride), WrongColumn(shape, stride)
    largest = lowest = total = base_total = base_norm = comparison_norm = error_norm = cosine = 0.0
    worst = None
    with np.errstate(over="ignore", invalid="ignore"):
        for block in differences.without_masks():
            block = block if below is None else block.only(np.abs(block.reference) < below)
            lowest = min(lowest, block.reference[block.reference.argmin()])
            if block.peak > largest:
                largest, worst = block.peak, differences.index(block, block.distance.argmax())
            base_total += float(np.abs(block.reference).sum())
            reference, length, scale = _rescaled(block.reference)
            first = second = length * scale
            angle = 1.0
            if block.peak:
                rows.add(block)
                columns.add(block)
                total += float(block.distance.sum())
                error_norm = math.hypot(error_norm, norm(block.distance))
                value, value_length, scale = _rescaled(block.value)
                second = value_length * scale
                angle = float(reference.dot(value)) / (length * value_length) if first and second else 0.0
            # The running dot product is kept divided by the running norms, where it cannot overflow.
            new_base, new_comparison = math.hypot(base_norm, first), math.hypot(comparison_norm, second)
            if new_base and new_comparison:
                cosine *= (base_norm / new_base) * (comparison_norm / new_comparison)
                cosine += angle * (first / new_base) * (second / new_comparison)
            base_norm, comparison_norm = new_base, new_comparison
    defined = base_norm and comparison_norm and not math.isnan(cosine)
    counts = Metrics(
        count=differences.count,
        has_nan=differences.has_nan,
        has_inf=differences.has_inf,
        unmatched_non_finite=differences.unmatched,
        first_unmatched=differences.first_unmatched,
        nothing_finite=differences.non_finite == differences.count > 0,
    )
    if differences.unmatched and not differences.measured:
        return counts, False
    root = math.sqrt(max(differences.measured, 1))
    error = share(error_norm, base_norm)
    return replace(
        counts,
        relative_error=error,
        relative_l1_error=share(total, base_total),
        cosine=1.0 if not largest else min(1.0, max(-1.0, cosine)) if defined else None,
        max_difference=largest,
        mean_difference=share(total, differences.measured),
        base_norm=base_norm,
        comparison_norm=comparison_norm,
        worst_index=worst,
        worst_row=columns.found(base_total / root**2, error) or rows.found(base_norm / root),
    ), base_norm * root > _PEAKED * base_total or lowest <= -LEAST_MASK


def share(part: float, whole: float) -> float:
    """Divide `part` by `whole`. Zero of anything is 0; something of zero, or a part that overflowed, is infinite."""
    if not part:
        return 0.0
    return part / whole if whole and math.isfinite(part) else math.inf


def norm(values: np.ndarray) -> float:
    _, length, scale = _rescaled(values)
    return length * scale


def _rescaled(values: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return (values / scale, its norm, scale). The scale is 1 unless the squares would leave float64's range."""
    square = float(values.dot(values))
    if 1e-200 < square < 1e200:
        return values, math.sqrt(square), 1.0
    scale = float(np.abs(values).max())
    if not 0 < scale < math.inf:
        return values, scale, 1.0
    values = values / scale
    return values, math.sqrt(values.dot(values)), scale
