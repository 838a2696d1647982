"""Estimates a pair's error from its statistics alone (max, min, mean and norm), for dumps that hold no values."""

from __future__ import annotations

import math

import numpy as np

from compare_backend.accuracy.checks.masks import are_masks
from compare_backend.accuracy.checks.metrics import Metrics, norm, share
from compare_backend.accuracy.dumps.dump import Record, Statistics
from compare_backend.accuracy.tensors import widen


def statistics_of(record: Record) -> Statistics | None:
    """Return a tensor's stored statistics, or compute them from its values."""
    if record.statistics or not record.load or record.sampled or record.load().problem:
        return record.statistics
    maximum, minimum, total, length = -math.inf, math.inf, 0.0, 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for block in map(widen, record.load().blocks()):
            maximum, minimum = float(np.maximum(maximum, block.max())), float(np.minimum(minimum, block.min()))
            total, length = total + float(block.sum()), math.hypot(length, norm(block))
    return Statistics(maximum, minimum, total / math.prod(record.shape), length)


def estimate(base: Statistics, comparison: Statistics, size: int, dtypes: tuple[str, str]) -> Metrics | None:
    """Take the largest relative change in any statistic for the error. Return None if the sides share no statistic."""
    extremes = [
        (first, second)
        for first, second in ((base.maximum, comparison.maximum), (base.minimum, comparison.minimum))
        if first is not None and second is not None
    ]
    if not extremes:
        return None
    finite = [pair for pair in extremes if all(map(math.isfinite, pair))]
    unmasked = [pair for pair in finite if not are_masks(np.array(pair[0]), np.array(pair[1]), dtypes)]
    peak = max((abs(first) for first, _ in unmasked), default=0.0)
    changes = [share(abs(second - first), peak) for first, second in unmasked]
    # A sum of finite values can overflow the format that msprobe computed it in, so it proves no Inf.
    base_norm, comparison_norm = _finite(base.norm), _finite(comparison.norm)
    if base_norm is not None and comparison_norm is not None and unmasked == finite:
        changes.append(share(abs(comparison_norm - base_norm), base_norm))
        base_mean, comparison_mean = _finite(base.mean), _finite(comparison.mean)
        if base_mean is not None and comparison_mean is not None:
            changes.append(share(abs(comparison_mean - base_mean) * math.sqrt(size), base_norm))
    values = [value for pair in extremes for value in pair]
    return Metrics(
        count=size,
        relative_error=max(changes, default=0.0),
        base_norm=base_norm,
        comparison_norm=comparison_norm,
        nothing_finite=not finite,
        has_nan=any(map(math.isnan, values)),
        has_inf=any(map(math.isinf, values)),
        unmatched_non_finite=sum(str(pair[0]) != str(pair[1]) for pair in extremes if pair not in finite),
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
