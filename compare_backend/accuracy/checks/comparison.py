"""The default check of one pair of tensors, in two stages.

`examine` measures the pair and fails it for a wrong shape, a NaN or unequal integers. `gate` then applies a limit to
its error. They are separate because in a model the limit depends on what ran before the tensor.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.differences import describe_unmatched, layout_mismatch
from compare_backend.accuracy.checks.hidden_errors import RowError
from compare_backend.accuracy.checks.metrics import Metrics, measure
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.checks.summaries import estimate, statistics_of
from compare_backend.accuracy.checks.three_way import ThreeWayResult, check_three_way
from compare_backend.accuracy.checks.verifier import Verification, verify_tensors
from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.dumps.sampling import shared_elements
from compare_backend.accuracy.notices import Circumstance
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.percent import percent
from compare_backend.accuracy.tensors import DTYPES, Tensor, is_integer

_COSINE_RESOLUTION = 1e-6  # the least relative error that a cosine in float64 shows


class Status(str, Enum):
    PASS = "pass"
    FAIL = "FAIL"
    ONLY_BASE = "only in base"
    ONLY_COMPARISON = "only in comparison"
    NOT_COMPARED = "not compared"
    IGNORED = "ignored"


class ComparedBy(str, Enum):
    """What the dumps held of a pair: all its values, a sample of them, a few statistics, or a checksum."""

    NONE = ""
    VALUES = "values"
    SAMPLE = "sample"
    STATISTICS = "statistics"
    CHECKSUM = "checksum"


@dataclass(frozen=True, kw_only=True)
class TensorComparison(Metrics):
    """A pair's figures and result, which make one row of the sheet AccuracyCompare.

    It is true only if the pair passed, so use `is None` to ask whether there is one.
    """

    name: str
    op_type: str
    status: Status = Status.NOT_COMPARED
    reason: str = ""
    evidence: ComparedBy = ComparedBy.NONE
    base_dtype: str | None = None
    comparison_dtype: str | None = None
    base_shape: tuple[int, ...] | None = None
    comparison_shape: tuple[int, ...] | None = None
    limit: float | None = None  # on relative_error
    verification: Verification | None = None
    three_way: ThreeWayResult | None = None
    allowances: tuple[Circumstance, ...] = ()
    likeliest_match: str = ""  # for one that only one side has

    @property
    def passed(self) -> bool:
        return self.status is Status.PASS

    @property
    def failed(self) -> bool:
        return self.status is Status.FAIL

    @property
    def judged(self) -> bool:
        return self.passed or self.failed

    @property
    def one_sided(self) -> bool:
        return self.status in (Status.ONLY_BASE, Status.ONLY_COMPARISON)

    @property
    def shape_match(self) -> bool:
        return self.base_shape is not None and self.base_shape == self.comparison_shape

    @property
    def dtypes(self) -> tuple[str, str]:
        return self.base_dtype or "", self.comparison_dtype or ""

    @property
    def of_integers(self) -> bool:
        return all(map(is_integer, self.dtypes))

    @property
    def severity(self) -> float:
        """One figure for how wrong the tensor is: its relative error, or a larger one that the norm hides.

        It is infinite for a failure that has no size, such as a NaN or another shape.
        """
        if self.unmatched_non_finite or (self.failed and self.relative_error is None):
            return math.inf
        in_row = self.worst_row.error / limits.ROW if self.worst_row else 0.0
        return max(self.relative_error or 0.0, self.ordinary_error or 0.0, in_row)

    @property
    def sole_factor(self) -> float | None:
        """If the tensor fails only because it is the base's times some factor, that factor; otherwise None."""
        if not self.failed or self.cosine is None or self.limit is None or self.unmatched_non_finite or self.count < 2:
            return None
        rest = math.sqrt(max(1 - self.cosine**2, 0.0))
        scaled = rest <= min(max(self.limit, _COSINE_RESOLUTION), (self.relative_error or 0.0) / limits.GROWTH)
        return self.factor if scaled else None

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        figures = {
            "cosine": self.cosine,
            "relative error": self.relative_error,
            "max difference": self.max_difference,
            "mean difference": self.mean_difference,
        }
        shown = ", ".join(f"{label} {value:.6g}" for label, value in figures.items() if value is not None)
        title = f"{self.status.value.upper()} {self.name}".rstrip()
        return f"{title}: {self.reason}" + (f"\n  {shown}" if shown else "")


def compare_alone(
    name: str, base: Record | None, comparison: Record | None, options: AccuracyOptions
) -> TensorComparison:
    """Measure and judge a pair that is not part of a recorded model."""
    return gate_alone(examine(name, base, comparison, options), options)


def gate_alone(result: TensorComparison, options: AccuracyOptions) -> TensorComparison:
    """Judge a measured pair by its dtypes alone, since it is not known what computed it."""
    multiple = limits.ROUNDED_ONCE if Circumstance.SCALED in result.allowances else limits.ALONE
    return gate(result, multiple * coarsest(*result.dtypes).rounding, options)


def stands_out(row: RowError, error: float, limit: float) -> bool:
    """Tell whether one row is wrong by far more than its tensor's `error` and `limit` would suggest."""
    most = max(min(limits.ROW * limit, limits.WHOLLY_WRONG_ROW), 2 * limit)
    return row.error > most and (error <= limit or row.error > limits.ROW * error)


def examine(
    name: str,
    base: Record | None,
    comparison: Record | None,
    options: AccuracyOptions,
    truth: Record | None = None,
    rounded_in: str = "",
) -> TensorComparison:
    """Measure a pair, and fail it for whatever no limit on its error could excuse. `gate` applies that limit.

    With a `truth`, the three-way check is made too. `rounded_in` is the coarsest dtype that the model has used so far.
    """
    result = TensorComparison(
        name=name,
        op_type=op_type(name),
        base_dtype=base.dtype if base else None,
        comparison_dtype=comparison.dtype if comparison else None,
        base_shape=base.shape if base else None,
        comparison_shape=comparison.shape if comparison else None,
    )
    if base is None or comparison is None:
        if base is comparison:
            return replace(result, reason="None wherever it appears")
        status = Status.ONLY_BASE if base else Status.ONLY_COMPARISON
        return replace(result, status=status, reason=f"missing from the {'comparison' if base else 'base'}")
    if problem := base.problem or comparison.problem:
        return replace(result, reason=problem)
    if mismatch := layout_mismatch(base, comparison):
        return _failed(result, mismatch)
    if not math.prod(base.shape):
        return replace(result, status=Status.PASS, reason="empty")
    if unsupported := sorted({base.dtype, comparison.dtype} - DTYPES.keys()):
        return replace(result, reason=f"dtype {unsupported[0]} is not supported")
    if not (base.load and comparison.load):
        return _examine_statistics(result, base, comparison)
    first, second = base.load(), comparison.load()
    if problem := first.problem or second.problem:
        by_statistics = base.statistics and comparison.statistics
        return _examine_statistics(result, base, comparison) if by_statistics else replace(result, reason=problem)
    if not (shared := shared_elements((base, first), (comparison, second))):
        return replace(result, reason="the two sides stored different parts of it")
    evidence = ComparedBy.SAMPLE if base.sampled or comparison.sampled else ComparedBy.VALUES
    result = _examine_values(replace(result, evidence=evidence), shared[0], shared[1], options)
    if truth and truth.load and not (exact := truth.load()).problem:
        stored = (truth, exact), (base, first), (comparison, second)
        if three := [exact, *shared] if truth.shape != base.shape else shared_elements(*stored):
            return _with_three_way(result, check_three_way(three[0], three[1], three[2], name, rounded_in), options)
    return result


def gate(result: TensorComparison, rounding: float, options: AccuracyOptions) -> TensorComparison:
    """Fail a measured pair whose relative error, cosine, worst row or ordinary elements are beyond the limits.

    `rounding` is the limit on the relative error, unless the user set one. Under a verify mode only the limits that the
    user set apply.
    """
    error = result.relative_error
    if not result.passed or error is None:
        return result
    limit, least_cosine = options.max_relative_error, options.least_cosine
    if result.verification is None:
        limit = rounding if limit is None else limit
    result = replace(result, limit=limit)
    if (
        result.verification is None
        and result.cosine is None
        and result.evidence in (ComparedBy.VALUES, ComparedBy.SAMPLE)
    ):
        return _failed(result, f"only the {'comparison' if result.base_norm else 'base'} is all zeros")
    if limit is not None and error > limit:
        subject = "statistics differ by" if result.evidence is ComparedBy.STATISTICS else "relative error is"
        row = result.worst_row
        worst = f"; {row} is off by {percent(row.error)}" if row and stands_out(row, error, limit) else ""
        return _failed(result, f"{subject} {percent(error)}, above the limit of {percent(limit)}{worst}")
    if result.cosine is not None and result.cosine < least_cosine:
        return _failed(result, f"cosine is {result.cosine:.6f}, below the threshold of {least_cosine:g}")
    if limit is not None and (ordinary := result.ordinary_error or 0.0) > limit:
        beside = "beside its huge elements, the relative error is"
        return _failed(result, f"{beside} {percent(ordinary)}, above the limit of {percent(limit)}")
    if limit is not None and (row := result.worst_row) and stands_out(row, error, limit):
        return _failed(result, f"{row} is off by {percent(row.error)}; the whole tensor only by {percent(error)}")
    return result


def _examine_values(
    result: TensorComparison, base: Tensor, comparison: Tensor, options: AccuracyOptions
) -> TensorComparison:
    result = replace(result, **vars(measure(base, comparison, result.base_shape)))
    if options.verify_mode:
        verification = verify_tensors(comparison, base, options, result.name)
        status = Status.PASS if verification.passed else Status.FAIL
        return replace(result, status=status, reason=verification.reason, verification=verification)
    if result.unmatched_non_finite:
        return _failed(result, describe_unmatched(result.unmatched_non_finite, result.first_unmatched))
    if result.max_difference and result.of_integers and options.max_relative_error is None:
        return _failed(result, f"integers differ, most at {list(result.worst_index or ())}")
    return replace(result, status=Status.PASS, reason="within the limits" if result.max_difference else "identical")


def _with_three_way(result: TensorComparison, three_way: ThreeWayResult, options: AccuracyOptions) -> TensorComparison:
    """Add the three-way check's result. By default, a miss that rounding explains passes with a note."""
    result = replace(result, three_way=three_way)
    if not result.passed or three_way.passed:
        return result
    if options.verify_mode or not three_way.within_rounding:
        return _failed(result, f"three-way: {three_way.reason}")
    return replace(result, reason=f"three-way: {three_way.reason}", allowances=(Circumstance.THREE_WAY_ROUNDING,))


def _examine_statistics(result: TensorComparison, base: Record, comparison: Record) -> TensorComparison:
    """Compare a pair by checksums or statistics, because at least one side stored no values."""
    first, second = statistics_of(base), statistics_of(comparison)
    metrics = estimate(first, second, math.prod(base.shape), result.dtypes) if first and second else None
    if metrics:
        result = replace(result, **vars(metrics), evidence=ComparedBy.STATISTICS)
    if result.unmatched_non_finite:
        return _failed(result, "statistics show a NaN or Inf on one side")
    if first and second and first.checksum and second.checksum and base.dtype == comparison.dtype:
        result = replace(result, evidence=ComparedBy.CHECKSUM)
        if first.checksum != second.checksum:
            return _failed(result, "checksums differ")
        return replace(result, status=Status.PASS, reason="checksums are equal")
    if not metrics:
        return replace(result, reason="neither values nor statistics were stored")
    return replace(result, status=Status.PASS, reason="statistics agree")


def _failed(result: TensorComparison, problem: str) -> TensorComparison:
    return replace(result, status=Status.FAIL, reason=problem)
