"""Sums up many compared pairs: the problems among them, worst first, and their statistics by type of operation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from compare_backend.accuracy.checks.comparison import TensorComparison

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class OpTypeStatistics:
    """The figures of all tensors of one type of operation. A mean can hide one bad tensor, so the worst is named."""

    count: int
    failed: int
    not_compared: int
    max_difference: float | None
    mean_difference: float | None
    mean_cosine: float | None
    min_cosine: float | None
    max_relative_error: float | None
    worst: str | None


@dataclass(frozen=True)
class TensorSetComparison:
    """The result of `compare_tensor_dicts`. It passes only if it has tensors and all of them pass."""

    tensors: dict[str, TensorComparison]  # in the order given, one-sided ones included

    @property
    def passed(self) -> bool:
        return bool(self.tensors) and all(self.tensors.values())

    @property
    def problems(self) -> list[TensorComparison]:
        """The failed pairs, worst first, and then whatever could not be compared."""
        return sorted((result for result in self.tensors.values() if not result.passed), key=badness, reverse=True)

    @property
    def first_divergence(self) -> str | None:
        return next((name for name, result in self.tensors.items() if result.failed), None)

    @property
    def by_op_type(self) -> dict[str, OpTypeStatistics]:
        return by_op_type(self.tensors.values())

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        problems, count = self.problems, len(self.tensors)
        lines = [f"{'PASS' if self.passed else 'FAIL'}: {count - len(problems)} of {count} tensors pass"]
        lines += [f"{result.name} ({result.op_type}): {result.reason}" for result in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
        return "\n  ".join(lines)


def badness(result: TensorComparison) -> tuple[bool, float]:
    """A sort key that ranks failures above passes, and larger errors above smaller ones."""
    return result.failed, result.severity


def by_op_type(results: Iterable[TensorComparison]) -> dict[str, OpTypeStatistics]:
    groups = defaultdict(list)
    for result in results:
        groups[result.op_type].append(result)
    return {kind: _statistics(groups[kind]) for kind in sorted(groups)}


def _statistics(results: list[TensorComparison]) -> OpTypeStatistics:
    def known(figure: str) -> list[float]:
        return [value for result in results if (value := getattr(result, figure)) is not None]

    judged = [result for result in results if result.judged]
    worst = max(judged, key=badness, default=None)
    cosines, means = known("cosine"), known("mean_difference")
    return OpTypeStatistics(
        count=len(results),
        failed=sum(result.failed for result in results),
        not_compared=len(results) - len(judged),
        max_difference=max(known("max_difference"), default=None),
        mean_difference=sum(means) / len(means) if means else None,
        mean_cosine=fmean(cosines) if cosines else None,
        min_cosine=min(cosines, default=None),
        max_relative_error=max(known("relative_error"), default=None),
        worst=worst.name if worst is not None and any(badness(worst)) else None,
    )
