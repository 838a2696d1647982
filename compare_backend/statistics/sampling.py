"""Which steps stand for each side, and what each counts for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import inverse, members, pick
from compare_backend.model.sides import Both, both
from compare_backend.statistics.thresholds import FEW_STEPS, ODD_STEP, ODD_TIMES, SPREADS, STEPS_FOR_NOISE


@dataclass(frozen=True)
class Sampling:
    """Steps meet only those of their stratum, which is a serving batch. Strata are weighted by the base's mix.

    Each field has a value for every step of a side.
    """

    stratum: Both[np.ndarray]  # -1 leaves the step out
    recording: Both[np.ndarray]
    common_mix: bool = False  # weighted by both sides' steps together instead

    @cached_property
    def steps(self) -> Both[np.ndarray]:
        """The samples: the steps whose stratum both sides have."""
        return both(
            lambda side: np.flatnonzero((self.stratum[side] >= 0) & np.isin(self.stratum[side], self.stratum[1 - side]))
        )

    @cached_property
    def strata(self) -> list[tuple[float, Both[np.ndarray]]]:
        """Each stratum's weight, and its samples."""
        rows = both(lambda side: dict(members(self.stratum[side][self.steps[side]])))
        pairs = [(own, rows[1][stratum]) for stratum, own in rows[0].items()]
        counts = [len(base) + self.common_mix * len(comparison) for base, comparison in pairs]
        return list(zip((np.array(counts) / max(sum(counts), 1)).tolist(), pairs, strict=True))

    @cached_property
    def weights(self) -> Both[np.ndarray]:
        weights = both(lambda side: np.zeros(len(self.steps[side])))
        for weight, rows in self.strata:
            for side, own in enumerate(rows):
                weights[side][own] = weight / len(own)
        return weights

    @cached_property
    def recordings(self) -> Both[list[np.ndarray]]:
        """The samples of each recording."""
        return both(lambda side: [rows for _, rows in members(self.recording[side][self.steps[side]])])

    def only(self, chosen: Both[np.ndarray]) -> Sampling:
        return replace(self, stratum=both(lambda side: np.where(chosen[side], self.stratum[side], -1)))

    def table(self, side: int, step: np.ndarray, item: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        """Samples x items: the sums of the values. Item -1 is left out."""
        count = len(self.steps[side])
        sample = pick(inverse(self.steps[side], len(self.stratum[side])), step)
        cells = np.where((sample >= 0) & (item >= 0), sample * size + item, -1)
        return np.bincount(cells + 1, values, count * size + 1)[1:].reshape(count, size)

    def mean_by(self, side: int, step: np.ndarray, item: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        """The weighted mean of `table`'s rows, without making it."""
        weight = np.zeros(len(self.stratum[side]))
        weight[self.steps[side]] = self.weights[side]
        return np.bincount(item + 1, values * pick(weight, step, 0), size + 1)[1:]

    def centres(self, side: int, samples: np.ndarray, centre: Callable[..., np.ndarray]) -> np.ndarray:
        """Each recording's mean or median, as if it had the base's mix."""
        usual = np.empty_like(samples, float)
        for _, rows in self.strata:
            usual[rows[side]] = centre(samples[rows[side]], axis=0)
        level = self.weights[side] @ usual
        return np.array([level + centre(samples[rows] - usual[rows], axis=0) for rows in self.recordings[side]])

    def between_recordings(
        self, samples: Both[np.ndarray], diff: np.ndarray, centre: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """The noise that a difference exceeds exactly when the ranges of the two sides' recordings do not meet."""
        if max(map(len, self.recordings)) < 2:
            return np.zeros_like(diff)
        base, comparison = both(lambda side: self.centres(side, samples[side], centre))
        apart = np.where(diff > 0, comparison.min(axis=0) - base.max(axis=0), base.min(axis=0) - comparison.max(axis=0))
        return np.maximum(np.abs(diff) - apart, 0)


def spread(samples: np.ndarray) -> np.ndarray:
    """Three standard deviations of each column, which a few wild steps do not inflate."""
    return SPREADS * median(np.abs(samples - median(samples)))


def median(samples: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.median` takes 20 times as long on a small table, and imports `numpy.ma`."""
    ordered, count = np.sort(samples, axis), samples.shape[axis]
    return (ordered.take((count - 1) // 2, axis) + ordered.take(count // 2, axis)) / 2


def odd_steps(durations: np.ndarray) -> list[int]:
    """Slow steps at the start, or the one step that is unlike the others. What recurs is part of a step's cost."""
    if len(durations) < STEPS_FOR_NOISE:
        return []
    usual = median(durations)
    distance = np.abs(durations - usual)
    times = ODD_TIMES * (1 + FEW_STEPS / (len(durations) - 2))
    later = np.maximum.accumulate(distance[::-1])[::-1][1:]
    slow_so_far = np.minimum.accumulate(durations - usual)[:-1] > np.maximum(ODD_STEP * usual, times * later)
    warm_up = np.flatnonzero(slow_so_far).max(initial=-1) + 1
    second, first = np.argsort(distance, kind="stable")[-2:]
    stands_out = distance[first] > max(ODD_STEP * usual, times * distance[second])
    return list(range(warm_up)) or [int(first)] * bool(stands_out)
