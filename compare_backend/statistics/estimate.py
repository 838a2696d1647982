"""The one estimator: did a quantity get slower or faster, stay the same, or can we not tell?

It compares the two sides' means, for many items (such as modules) at once. It runs each test of `bounds.py` and keeps
the strongest bound. The noise is always taken from the base, so making a step of the comparison longer can never make
the answer more favourable. `benchmarks/calibration.py` measures its false alarms and what it detects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.statistics.bounds import (
    Bound,
    Scatter,
    by_means,
    by_pairs,
    by_ranks,
    by_recurrence,
    by_usual_samples,
    mean_without_spikes,
    usual_scatter,
)
from compare_backend.statistics.distributions import AS_GOOD_AS_NORMAL, normal_quantile
from compare_backend.statistics.thresholds import (
    ERROR_RATE,
    ERROR_RATE_OF_ALL_PARTS,
    LEAST_ERROR_RATE,
    LONE_STEP_SCATTER,
    PAIR_SCATTER,
    RECORDINGS_FOR_PROOF,
    VARYING_WORK,
)

Answer = Literal["slower", "faster", "same", "unknown"]

# The tests of means and of recurrence are stricter than their nominal rates, since they also set samples aside.
_MEANS_RATE, _RECURRENCE_RATE = 3.6, 5


class Estimate(Frozen):
    """For each item, both sides' means and a confidence interval for their difference.

    An end of the interval is infinite if there are too few samples to bound it.
    """

    base: np.ndarray
    comparison: np.ndarray
    floor: np.ndarray  # no difference up to this counts
    low: np.ndarray  # above 0 only if the samples show a rise beyond the floor; a lone spike may drag the mean below it
    high: np.ndarray

    @cached_property
    def diff(self) -> np.ndarray:
        return self.comparison - self.base

    @cached_property
    def noise(self) -> np.ndarray:
        """How far the interval reaches from the difference towards zero."""
        return np.maximum(np.where(self.diff >= 0, self.diff - self.low, self.high - self.diff), 0)

    @cached_property
    def signs(self) -> np.ndarray:
        """For each item, 1 if it is shown slower, -1 if it is shown faster, and otherwise 0."""
        return ((self.diff > self.floor) & (self.low > 0)).astype(np.int64) - (
            (self.diff < -self.floor) & (self.high < 0)
        )

    @cached_property
    def unknown(self) -> np.ndarray:
        """Mark the items whose measured change exceeds the floor but is not confirmed.

        An item also counts if most of its samples are slower and only a spike in the base hides that from the mean.
        """
        return (self.signs == 0) & ((np.abs(self.diff) > self.floor) | (self.low > self.floor))

    def answer(self, item: int = 0) -> Answer:
        answers: tuple[Answer, ...] = ("same", "slower", "faster")
        return "unknown" if self.unknown[item] else answers[self.signs[item]]


def error_rate_among(parts: int) -> float:
    """Return the chance of a false alarm that each part may have when this many are tested at once."""
    return min(ERROR_RATE, max(ERROR_RATE_OF_ALL_PARTS / max(parts, 1), LEAST_ERROR_RATE))


def estimate(
    base: Sequence[np.ndarray],
    comparison: Sequence[np.ndarray],
    floor: np.ndarray | float,
    *,
    error_rate: float = ERROR_RATE,
    paired: bool = False,
    drift: float = 0,
    scatter: Scatter | None = None,
) -> Estimate:
    """Compare two sides. Each is a list of recordings, and a recording is an array of steps or of steps x items.

    `floor` is in the samples' unit. `error_rate` is about the chance, for each direction, of showing a change where
    there is none. With `paired`, the sides' recordings took turns, first with first, and each pair is one sample.
    `drift` is the least share by which whole recordings of this quantity scatter; if it is given, only repeats can show
    a change. `scatter` replaces that of the base's steps, for a caller that knows it from more of them.
    """
    sides = both(lambda side: [np.asarray(one, float).reshape(len(one), -1) for one in (base, comparison)[side]])
    levels = both(lambda side: np.array([one.mean(axis=0) for one in sides[side]]))
    steps = both(lambda side: np.concatenate(sides[side]))
    means = both(lambda side: (levels if paired else steps)[side].mean(axis=0))
    floors = np.broadcast_to(np.asarray(floor, float), means[0].shape)
    if not floors.size:
        return Estimate(*means, floors, floors, floors)

    def least(longer: int) -> np.ndarray:
        """Return, for each item, the least amount by which the side `longer` is shown to take longer."""

        def best(bounds: list[Bound]) -> np.ndarray:
            confirmed = (np.where(one.measured > floors, one.least, np.minimum(one.least, 0)) for one in bounds)
            return np.max([np.full(floors.shape, -np.inf), *confirmed], axis=0)

        if paired:
            return best(_by_growth(levels, longer, PAIR_SCATTER, error_rate, robust=True))
        within = best([] if drift else _of_steps(sides, steps, longer, error_rate, scatter))
        if max(map(len, levels)) == 1:
            return within
        return _with_repeats(within, levels, steps, longer, floors, error_rate, drift, best)

    return Estimate(*means, floors, least(1), -least(0))


def scatter_of(samples: np.ndarray) -> Scatter:
    """Measure the samples' standard deviation. A single sample is assumed to scatter as device time does."""
    if len(samples) == 1:
        return Scatter(LONE_STEP_SCATTER * np.abs(samples[0]), AS_GOOD_AS_NORMAL)
    return Scatter(samples.std(axis=0, ddof=1), len(samples) - 1)


def _of_samples(
    recordings: Sequence[np.ndarray], longer: np.ndarray, shorter: np.ndarray, margin: np.ndarray, error_rate: float
) -> list[Bound]:
    """Run the tests that suit any kind of sample, whether steps or whole recordings."""
    return [
        *by_ranks(longer, shorter, error_rate),
        *by_means(longer, shorter, margin),
        *by_recurrence(recordings, shorter, _RECURRENCE_RATE * error_rate),
    ]


def _of_steps(
    sides: Both[list[np.ndarray]], steps: Both[np.ndarray], longer: int, error_rate: float, known: Scatter | None
) -> list[Bound]:
    """Run every test that takes single steps as its samples."""
    own, other, scatter = steps[longer], steps[1 - longer], known or scatter_of(steps[0])
    bounds = _of_samples(sides[longer], own, other, scatter.margin(_MEANS_RATE * error_rate), error_rate)
    bounds += by_usual_samples(own, other, steps[0], error_rate)
    level = steps[0].mean(axis=0)
    # A few spikes are no varying work, and pairing steps that have nothing in common would only add false alarms.
    deviation = np.minimum(scatter.deviation, usual_scatter(steps[0]).deviation if len(steps[0]) > 1 else 0)
    varies = (deviation > VARYING_WORK * level) & (steps[0] > 0).all(axis=0)
    if varies.any() and len({len(one) for side in sides for one in side}) == 1 and len(own) > 2:
        # The steps' work may vary alike in both runs, as with batches of varying length. Then step meets step.
        profile = both(lambda side: np.mean(sides[side][: min(map(len, sides))], axis=0))
        robust = 0.5 ** len(profile[0]) <= error_rate  # with fewer, that all differences have one sign proves nothing
        by_growth = _by_growth(profile, longer, 0, error_rate, robust)
        bounds += [Bound(one.measured, np.where(varies, one.least, -np.inf)) for one in by_growth]
    return bounds


def _by_growth(
    samples: Both[np.ndarray], longer: int, least_scatter: float, error_rate: float, robust: bool
) -> list[Bound]:
    """Run the test for samples that come in pairs. `least_scatter` is a share of a pair's mean.

    Each difference is taken as a share of its pair's mean, so that noise alone averages to zero. The mean of all pairs
    turns the shares back into times.
    """
    middle = (samples[0] + samples[1]) / 2
    growth, level = (samples[longer] - samples[1 - longer]) / np.where(middle > 0, middle, 1), middle.mean(axis=0)
    return by_pairs(growth * level, least_scatter * level, error_rate, robust)


def _with_repeats(
    within: np.ndarray,
    levels: Both[np.ndarray],
    steps: Both[np.ndarray],
    longer: int,
    floors: np.ndarray,
    error_rate: float,
    drift: float,
    best: Callable[[list[Bound]], np.ndarray],
) -> np.ndarray:
    """Adjust `within`, the bound that the steps gave, for sides that have several recordings.

    What the steps show must hold for every recording. With three or more recordings on a side, each recording also
    counts as one sample, which can show a change that the steps alone cannot.
    """
    own, other = levels[longer], levels[1 - longer]
    within = np.minimum(within, own.min(axis=0) - other.max(axis=0))
    repeated = next((side for side in levels if len(side) >= RECORDINGS_FOR_PROOF), None)
    if repeated is None:
        return within
    if len(own) == 1:  # a spike in a single recording is not known to recur
        own = mean_without_spikes(steps[longer], len(steps[1 - longer]))[None]
    between = scatter_of(repeated)
    by_steps_alone = scatter_of(steps[0]).deviation * np.sqrt(len(levels[0]) / len(steps[0]))
    least_margin = normal_quantile(error_rate) * np.maximum(
        by_steps_alone * (not drift), drift * levels[0].mean(axis=0)
    )
    margin = np.maximum(between.margin(_MEANS_RATE * error_rate), least_margin)
    # Recordings that differ by more than their steps explain make the steps no evidence.
    agree = scatter_of(levels[0]).deviation <= np.maximum(2 * by_steps_alone, floors / 2)
    return np.maximum(np.where(agree, within, -np.inf), best(_of_samples([own], own, other, margin, error_rate)))
