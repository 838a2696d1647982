"""Chooses which steps of each side are compared, and how much each one weighs.

Steps are only comparable if they do the same work. A *stratum* is a group of such steps: a server's batches of one
size, say, or the steps that run the optimizer under gradient accumulation. Most training runs have only one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import inverse, members, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.statistics.bounds import Scatter
from compare_backend.statistics.estimate import Estimate, error_rate_among, estimate, scatter_of

_FEW_STRATA = 4  # are also judged one by one; with more, the sum of their intervals is too wide to be worth its time


class Sampling(Frozen):
    """The steps to compare. A step is compared only with the other side's steps of the same stratum.

    Both sides' strata are weighted as in the base, so that another mix of batches is not taken for a change in speed.
    `stratum` and `recording` have a value for every step of a side.
    """

    stratum: Both[np.ndarray]  # -1 leaves the step out
    recording: Both[np.ndarray]
    common_mix: bool = False  # weighted by both sides' steps together instead
    ranks: int = 1  # that are judged at once, and share the chance of a false alarm

    @cached_property
    def steps(self) -> Both[np.ndarray]:
        """The steps that serve as samples, which are those whose stratum both sides have."""
        return both(
            lambda side: np.flatnonzero((self.stratum[side] >= 0) & np.isin(self.stratum[side], self.stratum[1 - side]))
        )

    @cached_property
    def strata(self) -> list[tuple[float, Both[np.ndarray]]]:
        """For each stratum, its weight and its samples on both sides."""
        rows = both(lambda side: dict(members(self.stratum[side][self.steps[side]])))
        pairs = [(own, rows[1][stratum]) for stratum, own in rows[0].items()]
        counts = [len(base) + self.common_mix * len(comparison) for base, comparison in pairs]
        return list(zip((np.array(counts) / max(sum(counts), 1)).tolist(), pairs, strict=True))

    @cached_property
    def weights(self) -> Both[np.ndarray]:
        """The weight of each sample in its side's mean. They sum to 1."""
        weights = both(lambda side: np.zeros(len(self.steps[side])))
        for weight, rows in self.strata:
            for side, own in enumerate(rows):
                weights[side][own] = weight / len(own)
        return weights

    @cached_property
    def recordings(self) -> Both[list[np.ndarray]]:
        """The samples of each side, split by recording."""
        return both(lambda side: [rows for _, rows in members(self.recording[side][self.steps[side]])])

    def only(self, chosen: Both[np.ndarray]) -> Sampling:
        """Narrow the sampling to the chosen steps, such as a server's decode steps."""
        return replace(self, stratum=both(lambda side: np.where(chosen[side], self.stratum[side], -1)))

    def table(self, side: int, step: np.ndarray, item: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        """Sum the values into a table of samples x items. Each value has a step and an item; item -1 is left out."""
        count = len(self.steps[side])
        sample = pick(inverse(self.steps[side], len(self.stratum[side])), step)
        cells = np.where((sample >= 0) & (item >= 0), sample * size + item, -1)
        return np.bincount(cells + 1, values, count * size + 1)[1:].reshape(count, size)

    def mean_by(self, side: int, step: np.ndarray, item: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        """Return the weighted mean of the rows of `table`, without building that table."""
        weight = np.zeros(len(self.stratum[side]))
        weight[self.steps[side]] = self.weights[side]
        return np.bincount(item + 1, values * pick(weight, step, 0), size + 1)[1:]

    def means(self, tables: Both[np.ndarray]) -> Both[np.ndarray]:
        return both(lambda side: self.weights[side] @ tables[side])

    def estimate(
        self,
        tables: Both[np.ndarray],
        floor: np.ndarray | float,
        *,
        drift: float = 0,
        parts: int = 1,
        error_rate: float | None = None,
        least_scatter: np.ndarray | float = 0,
    ) -> Estimate:
        """Ask the estimator about tables of samples x items. `parts` is how many tests share the error rate."""
        tables = both(lambda side: np.asarray(tables[side], float).reshape(len(tables[side]), -1))
        rate = error_rate or error_rate_among(parts * self.ranks)

        def of(
            values: Both[np.ndarray], rows: Both[np.ndarray], floor: np.ndarray | float, scatter: Scatter | None
        ) -> Estimate:
            recording = both(lambda side: self.recording[side][self.steps[side][rows[side]]])
            sides = both(lambda side: [values[side][rows[side][own]] for _, own in members(recording[side])])
            return estimate(*sides, floor, error_rate=rate, drift=drift, scatter=scatter)

        every = both(lambda side: np.arange(len(tables[side])))
        levelled, scatter = self._levelled(tables) if len(self.strata) > 1 else (tables, scatter_of(tables[0]))
        pooled = of(levelled, every, floor, Scatter(np.maximum(scatter.deviation, least_scatter), scatter.freedom))
        if not 1 < len(self.strata) <= _FEW_STRATA:
            return pooled
        apart = [(weight, of(tables, rows, 0, None)) for weight, rows in self.strata]
        # Pooled, a change in a rare kind of step, such as the optimizer's, looks like a spike.
        low, high = (np.sum([weight * getattr(one, end) for weight, one in apart], axis=0) for end in ("low", "high"))
        low = np.where(low > pooled.floor / 2, low, np.minimum(low, 0))
        high = np.where(high < -pooled.floor / 2, high, np.maximum(high, 0))
        return replace(pooled, low=np.maximum(pooled.low, low), high=np.minimum(pooled.high, high))

    def scatter(self, tables: Both[np.ndarray]) -> Scatter:
        """Measure how far the base's steps scatter within their strata."""
        return self._levelled(tables)[1] if len(self.strata) > 1 else scatter_of(tables[0])

    def _levelled(self, tables: Both[np.ndarray]) -> tuple[Both[np.ndarray], Scatter]:
        """Shift the samples as if all were of one stratum, keeping each side's mean. Also return the base's scatter."""
        level = self.weights[0] @ tables[0]
        excess = both(lambda side: np.empty_like(tables[side]))
        for _, rows in self.strata:
            for side, own in enumerate(rows):
                excess[side][own] = tables[side][own] - tables[0][rows[0]].mean(axis=0)
        levelled = both(lambda side: level + excess[side] * (self.weights[side] * len(tables[side]))[:, None])
        freedom = len(tables[0]) - len(self.strata)
        if freedom < 2:
            return levelled, scatter_of(level[None])
        return levelled, Scatter(np.sqrt(np.square(levelled[0] - level).sum(axis=0) / freedom), freedom)


def median(samples: np.ndarray, axis: int = 0) -> np.ndarray:
    """Take the median. `np.median` needs 20 times as long on a small table, and imports `numpy.ma`."""
    ordered, count = np.sort(samples, axis), samples.shape[axis]
    return (ordered.take((count - 1) // 2, axis) + ordered.take(count // 2, axis)) / 2
