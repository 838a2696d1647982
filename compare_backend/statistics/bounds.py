"""Statistical tests, each of which gives a lower bound on how much longer one set of samples is than another.

A slowdown can take several shapes: every step a little longer, some steps much longer, or every n-th step longer. Each
`by_` function looks for one shape, and returns no bound if there are too few samples for it. A *spike* is a sample that
is far too long for no reason, as when the machine was busy.

Every table is samples x items. For a given scatter, no bound falls when a sample of `longer` grows. That is why a
regression cannot hide in the noise that it makes itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compare_backend.statistics.distributions import (
    binomial_quantile,
    longest_by_chance,
    normal_quantile,
    rank_sum_quantile,
    student_quantile,
)
from compare_backend.statistics.thresholds import (
    CLEAR_GAP,
    GAP_OF_TWO_STEPS,
    LARGEST_T,
    LONGEST_PERIOD,
    SPIKE_RATE,
    SPIKES_ON_ONE_SIDE,
    TOO_MANY_SPIKES,
)

_MOST_RANKED = 24  # samples a side; more are stood for by as many quantiles, so that the pairs stay few


class Bound(NamedTuple):
    """For each item, the change that a test measures and the least that this change can be."""

    measured: np.ndarray
    least: np.ndarray


class Scatter(NamedTuple):
    """For each item, the standard deviation of one sample; and the degrees of freedom that it was measured with."""

    deviation: np.ndarray
    freedom: int

    def margin(self, error_rate: float) -> np.ndarray:
        """Return how far one sample may stray from the mean by chance, by Student's t."""
        return min(student_quantile(self.freedom, error_rate), LARGEST_T) * self.deviation


def by_ranks(longer: np.ndarray, shorter: np.ndarray, error_rate: float) -> list[Bound]:
    """Test whether most samples moved, by the Hodges-Lehmann interval, which holds for noise of any shape."""
    sizes = len(longer), len(shorter)
    if 1 / math.comb(sum(sizes), min(*sizes, _MOST_RANKED)) > error_rate:
        return []
    pairs = (_quantiles(longer).T[:, :, None] - _quantiles(shorter).T[:, None, :]).reshape(longer.shape[1], -1)
    pairs.sort(axis=1)
    count = pairs.shape[1]
    if max(sizes) <= _MOST_RANKED:
        place = rank_sum_quantile(*sizes, error_rate)
    else:
        deviation = math.sqrt((sum(sizes) + 1) / (12 * math.prod(sizes)))
        place = math.floor(count * (0.5 - normal_quantile(error_rate) * deviation))
    return [Bound(pairs[:, (count - 1) // 2], pairs[:, place])] if place >= 0 else []


def _quantiles(samples: np.ndarray) -> np.ndarray:
    """Sort the samples, and thin them to evenly spaced quantiles if there are many."""
    kept = min(len(samples), _MOST_RANKED)
    return np.sort(samples, axis=0)[((np.arange(kept) + 0.5) * len(samples) / kept).astype(np.int64)]


def by_means(longer: np.ndarray, shorter: np.ndarray, margin: np.ndarray) -> list[Bound]:
    """Test whether the mean moved, even after leaving out the longest samples, which could be spikes.

    `margin` is how far one sample may stray. This is the test for few samples, and for a change in only some of them.
    """
    measured = mean_without_spikes(longer, len(shorter)) - shorter.mean(axis=0)
    return [Bound(measured, measured - margin * math.sqrt(1 / len(longer) + 1 / len(shorter)))]


def mean_without_spikes(samples: np.ndarray, others: int) -> np.ndarray:
    """Average the samples without as many of the longest as could be spikes. `others` is the other side's count."""
    on_one_side = longest_by_chance(len(samples), others, SPIKES_ON_ONE_SIDE)
    kept = len(samples) - min(on_one_side, binomial_quantile(len(samples), SPIKE_RATE, TOO_MANY_SPIKES))
    return np.sort(samples, axis=0)[:kept].mean(axis=0)


def _winsorised(samples: np.ndarray) -> np.ndarray:
    """Sort the samples, and cut the longest quarter down to the length of the next longest."""
    ordered = np.sort(samples, axis=0)
    return np.minimum(ordered, ordered[-1 - len(samples) // 4])


def usual_scatter(samples: np.ndarray) -> Scatter:
    """Estimate the scatter of two or more samples in a way that spikes among the longest quarter cannot inflate."""
    freedom = len(samples) - 1 - len(samples) // 4
    return Scatter(_winsorised(samples).std(axis=0, ddof=1) * (len(samples) - 1) / freedom, freedom)


def by_usual_samples(longer: np.ndarray, shorter: np.ndarray, base: np.ndarray, error_rate: float) -> list[Bound]:
    """Compare the means without each side's longest quarter. This is Yuen's test, trimmed at one end.

    It finds a change when both sides have spikes, which would inflate the scatter in `by_means`.
    """
    if len(base) < 4:
        return []
    usual = np.sort(longer, axis=0)[: len(longer) - len(longer) // 4]
    return by_means(usual, _winsorised(shorter), usual_scatter(base).margin(error_rate))


def by_recurrence(recordings: Sequence[np.ndarray], shorter: np.ndarray, chance: float) -> list[Bound]:
    """Test whether every sample, or every n-th of each recording, is clearly longer than all of the other side's.

    A period n is tried only if random spikes would fall into such a pattern with no more than this `chance`.
    """
    longest, fewest, bounds = shorter.max(axis=0), min(map(len, recordings)), []
    most_above = min(int((one > longest).sum(axis=0).max()) for one in recordings)
    for period in range(1, min(max(fewest // 2, 1), LONGEST_PERIOD) + 1):
        if fewest // period > most_above:
            continue
        by_chance = math.prod(
            sum(SPIKE_RATE ** len(range(start, len(one), period)) for start in range(period)) for one in recordings
        )
        if by_chance > chance:
            break
        level = np.min([_recurring_level(one, period) for one in recordings], axis=0)
        gap = CLEAR_GAP / math.sqrt(len(shorter) * sum(len(one) // period for one in recordings))
        gap = max(gap, GAP_OF_TWO_STEPS) if by_chance > SPIKE_RATE**2 / 2 else gap
        excess = level - longest
        # A pattern that is absent says nothing of the other samples.
        bounds.append(
            Bound(excess / period, np.where(excess > gap * longest, (excess - gap * longest) / period, -np.inf))
        )
    return bounds


def _recurring_level(samples: np.ndarray, period: int) -> np.ndarray:
    """The most that every `period`-th sample reaches, if the counting starts at the best place."""
    whole_periods = np.concatenate([samples, np.full((-len(samples) % period, samples.shape[1]), np.inf)])
    return whole_periods.reshape(-1, period, samples.shape[1]).min(axis=0).max(axis=0)


def by_pairs(
    differences: np.ndarray, least_scatter: np.ndarray | float, error_rate: float, robust: bool
) -> list[Bound]:
    """Test whether the differences between paired samples agree, by Student's interval.

    With `robust`, the largest differences are first cut down to whichever level gives the best bound, so that one very
    large difference cannot weaken what the others show.
    """
    count = len(differences)
    if count < 2:
        return []
    times = min(student_quantile(count - 1, error_rate), LARGEST_T) / math.sqrt(count)
    ordered = np.sort(differences, axis=0)
    measured = ordered[: max(count - 1, 2)].mean(axis=0)
    if not robust:
        return [Bound(measured, ordered.mean(axis=0) - times * np.hypot(ordered.std(axis=0, ddof=1), least_scatter))]
    # With the lowest `kept` as they are and the others `rise` above their mean, the variance is a + b rise^2.
    kept = np.arange(1, count)[:, None]
    centred = ordered - ordered[0]
    mean = np.cumsum(centred, axis=0)[:-1] / kept
    a = np.maximum(np.cumsum(centred**2, axis=0)[:-1] - kept * mean**2, 0) / (count - 1) + np.square(least_scatter)
    share = 1 - kept / count
    b = kept * share / (count - 1)
    best = share * np.sqrt(a / (b * np.maximum(times**2 * b - share**2, 1e-12)))
    rise = np.clip(best, centred[:-1] - mean, centred[1:] - mean)
    return [Bound(measured, ordered[0] + (mean + share * rise - times * np.sqrt(a + b * rise**2)).max(axis=0))]
