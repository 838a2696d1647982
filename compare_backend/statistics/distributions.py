"""The few quantiles that the estimator needs. Importing SciPy for them would take longer than a whole comparison."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

AS_GOOD_AS_NORMAL = 200  # degrees of freedom


@cache
def student_quantile(freedom: int, tail: float) -> float:
    """Return the value that Student's t exceeds with probability `tail`."""
    freedom, low, high = min(freedom, AS_GOOD_AS_NORMAL), 0.0, math.pi / 2
    for _ in range(40):
        angle = (low + high) / 2
        low, high = (angle, high) if _student_within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def normal_quantile(tail: float) -> float:
    return student_quantile(AS_GOOD_AS_NORMAL, tail)


def _student_within(angle: float, freedom: int) -> float:
    """Return the chance that abs(t) < sqrt(freedom) tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    cosine, odd = math.cos(angle), freedom % 2
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


@cache
def rank_sum_quantile(one: int, other: int, tail: float) -> int:
    """Return the critical value of the Mann-Whitney test for two samples of these sizes.

    That is how many pairs may be out of order. It is -1 if the samples are too small to show anything.
    """
    ways = np.zeros(one * other + 1)
    ways[0] = 1
    for count in range(1, one + 1):  # the coefficients of the Gaussian binomial
        ways[other + count :] -= ways[: max(len(ways) - other - count, 0)].copy()
        for start in range(count):
            ways[start::count] = np.cumsum(ways[start::count])
    return int(np.searchsorted(np.cumsum(ways), tail * ways.sum(), "right")) - 1


@cache
def binomial_quantile(trials: int, chance: float, tail: float) -> int:
    """Return the number of hits that is exceeded with probability `tail` at most."""
    hits = np.arange(trials)
    ratios = np.log((trials - hits) / (hits + 1) * chance / (1 - chance))
    likelihood = np.exp(trials * math.log1p(-chance) + np.append(0, ratios.cumsum()))
    return int(np.searchsorted(likelihood.cumsum(), 1 - tail))


@cache
def longest_by_chance(own: int, other: int, tail: float) -> int:
    """Return how many of the longest samples may all fall on one side by chance. The sides have these sizes."""
    chance = 1.0
    for count in range(own):
        chance *= (own - count) / (own + other - count)
        if chance <= tail:
            return count
    return own - 1
