"""The three-way check: is the candidate about as close to a high-precision truth as a trusted baseline is?"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from compare_backend.accuracy.checks.differences import Differences, describe_unmatched, layout_mismatch
from compare_backend.accuracy.checks.metrics import norm, share
from compare_backend.accuracy.checks.precision import Precision, coarsest
from compare_backend.accuracy.tensors import Tensor

_EPSILON = 1e-7


@dataclass(frozen=True)
class Errors:
    """One tensor's distance from a reference."""

    mare: float
    mere: float
    rmse: float
    relative_error: float
    balance: float
    non_finite: str
    typical_size: float  # the reference's mean absolute value
    count: int  # of the pairs that the figures are over


@dataclass(frozen=True)
class ThreeWayResult:
    name: str
    passed: bool
    reason: str
    mare_ratio: float | None = None
    mere_ratio: float | None = None
    rmse_ratio: float | None = None
    relative_error_ratio: float | None = None
    error_balance: float | None = None  # of the candidate against the truth, signed
    error_balance_to_baseline: float | None = None
    baseline: Errors | None = None
    candidate: Errors | None = None
    within_rounding: bool = False  # it failed, but only by figures that rounding alone can push over their limits

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{'PASS' if self.passed else 'FAIL'} {self.name}".rstrip() + f" (three-way): {self.reason}"]
        if self.baseline and self.candidate:
            for label, metric, limit in _RATIOS:
                lines.append(
                    f"{label}: candidate {getattr(self.candidate, metric):.3g}, "
                    f"baseline {getattr(self.baseline, metric):.3g}, "
                    f"ratio {getattr(self, f'{metric}_ratio'):.3g} (limit {limit})"
                )
            lines.append(
                f"error balance: {self.error_balance:+.3g} against the truth, "
                f"{self.error_balance_to_baseline:+.3g} against the baseline"
            )
        return "\n  ".join(lines)


_MOST_OUTLIER, _MOST_ERROR = 10, 2
_RATIOS = (
    ("MARE", "mare", _MOST_OUTLIER),
    ("MERE", "mere", _MOST_ERROR),
    ("RMSE", "rmse", _MOST_ERROR),
    ("relative L2 error", "relative_error", _MOST_ERROR),
)


def check_three_way(
    truth: Tensor, baseline: Tensor, candidate: Tensor, name: str = "", rounded_in: str = ""
) -> ThreeWayResult:
    """Compare the candidate's errors against the truth with the baseline's, and check that it is not biased.

    `rounded_in` is the coarsest dtype that the candidate was computed from, which may be coarser than its own.
    """
    for role, tensor in (("candidate", candidate), ("baseline", baseline)):
        if mismatch := layout_mismatch(truth, tensor):
            return ThreeWayResult(name, False, f"truth and {role}: {mismatch}")
    if not truth.size:
        return ThreeWayResult(name, True, "empty")

    precision = coarsest(candidate.dtype)
    allowed, found = _errors(truth, baseline), _errors(truth, candidate)
    to_baseline = _errors(baseline, candidate).balance
    problems = [
        f"{role} has {e.non_finite}" for role, e in (("candidate", found), ("baseline", allowed)) if e.non_finite
    ]
    if problems and not (found.count and allowed.count):
        return ThreeWayResult(name, False, "; ".join(problems))
    ratios = {}
    for label, metric, limit in _RATIOS:
        ratio = ratios[metric] = _ratio(getattr(found, metric), getattr(allowed, metric), precision)
        if not ratio < limit:
            problems.append(f"{label} ratio {ratio:.3g} is not under {limit}")
    # A bias that the baseline shares is not the candidate's fault, and neither is one that only the baseline has.
    bias = min(abs(found.balance), abs(to_baseline))
    if not bias < precision.balance_limit:
        problems.append(f"error balance {found.balance:+.3g} is not within {precision.balance_limit:.3g}")
    reason, within_rounding = "; ".join(problems) or "as close to the truth as the baseline", False
    if problems and not (found.non_finite or allowed.non_finite):
        # Dividing by a truth near zero makes MARE and MERE a lottery, and RMSE's floor takes no account of scale.
        rounding = coarsest(candidate.dtype, rounded_in)
        worst, allowed_worst = (_errors(truth, x, found.typical_size or _EPSILON).mare for x in (candidate, baseline))
        within_rounding = (
            bias < rounding.balance_limit
            and _ratio(found.relative_error, allowed.relative_error, rounding) < _MOST_ERROR
            and _ratio(worst, allowed_worst, rounding) < _MOST_OUTLIER
        )
        reason += "; rounding alone can explain this" if within_rounding else ""
    return ThreeWayResult(
        name,
        not problems,
        reason,
        mare_ratio=ratios["mare"],
        mere_ratio=ratios["mere"],
        rmse_ratio=ratios["rmse"],
        relative_error_ratio=ratios["relative_error"],
        error_balance=found.balance,
        error_balance_to_baseline=to_baseline,
        baseline=allowed,
        candidate=found,
        within_rounding=within_rounding,
    )


def _ratio(found: float, allowed: float, precision: Precision) -> float:
    """Divide the candidate's error by the baseline's, or by the format's floor if the baseline's is smaller."""
    return found / max(allowed, precision.error_floor) if math.isfinite(allowed) else 0.0


def _errors(reference: Tensor, value: Tensor, epsilon: float = _EPSILON) -> Errors:
    differences = Differences(reference, value)
    largest = total = sizes = balance = error_norm = reference_norm = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for block in differences.without_masks():
            size = np.abs(block.reference)
            relative = block.distance / (size + epsilon)
            largest, total = max(largest, float(relative.max())), total + float(relative.sum())
            sizes += float(size.sum())
            balance += float(((block.value - block.reference) / np.maximum(size, 1.0)).sum())
            error_norm = math.hypot(error_norm, norm(block.distance))
            reference_norm = math.hypot(reference_norm, norm(size))
    count = max(1, differences.measured)
    return Errors(
        mare=largest,
        mere=total / count,
        rmse=error_norm / math.sqrt(count),
        relative_error=share(error_norm, reference_norm),
        balance=balance / count,
        typical_size=sizes / count,
        count=differences.measured,
        non_finite=describe_unmatched(differences.unmatched, differences.first_unmatched)
        if differences.unmatched
        else "",
    )
