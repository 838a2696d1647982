"""Whether the parts of a step changed: modules, operators, kernels. A part is judged by its median step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.statistics.sampling import Sampling, median, spread
from compare_backend.statistics.thresholds import (
    CPU_FLOORS,
    CPU_FLOORS_FOR_OTHER_WORK,
    DEVICE_FLOORS,
    REPLACES,
    STEPS_FOR_NOISE,
    FloorChoice,
    Floors,
)

Direction = Literal["slower", "faster", "same"]


@dataclass(frozen=True)
class Changes:
    """Per item, in nanoseconds a step."""

    samples: Both[np.ndarray]  # samples x items
    sampling: Sampling
    chosen_floors: FloorChoice
    step_time: float
    extra_calls: np.ndarray | None = None  # a step; given only where the CPU is the device

    @cached_property
    def medians(self) -> Both[np.ndarray]:
        strata = self.sampling.strata
        return both(lambda side: np.sum([w * median(self.samples[side][rows[side]]) for w, rows in strata], axis=0))

    @cached_property
    def diff(self) -> np.ndarray:
        return self.medians[1] - self.medians[0]

    @cached_property
    def noise(self) -> np.ndarray:
        within = [
            weight * self._within(self.samples[0][rows[0]], self.samples[1][rows[1]])
            for weight, rows in self.sampling.strata
        ]
        between = self.sampling.between_recordings(self.samples, self.diff, median)
        return np.maximum(np.linalg.norm(within, axis=0), between)

    def _within(self, base: np.ndarray, comparison: np.ndarray) -> np.ndarray:
        if self.extra_calls is not None:  # other programs only ever add time, so the slower run's best step counts
            return np.where(self.diff > 0, median(comparison) - comparison.min(axis=0), median(base) - base.min(axis=0))
        noise = np.hypot(spread(base), spread(comparison))
        if len(base) != len(comparison) or len(base) < STEPS_FOR_NOISE:
            return noise
        # Steps may differ in size alike in both runs, as with batches of varying length. That is no noise.
        growth = (comparison - base) / np.maximum(np.minimum(base, comparison), 1)
        agreed = (growth * np.sign(self.diff) > self._floors[0]).all(axis=0) & (base * comparison).all(axis=0)
        return np.where(agreed, np.minimum(noise, spread(growth) * np.minimum(median(base), median(comparison))), noise)

    @cached_property
    def moved(self) -> np.ndarray:
        """Beyond noise and its own floor, though perhaps too small to matter alone."""
        return self._exceeds(self._floors[0] * np.minimum(*self.medians))

    @cached_property
    def matters(self) -> np.ndarray:
        return self.moved & self._exceeds(self._floors[1] * self.step_time)

    @cached_property
    def signs(self) -> np.ndarray:
        """1 for slower, -1 for faster, 0 for no change that matters."""
        return np.sign(self.diff).astype(np.int64) * self.matters

    @cached_property
    def in_every_step(self) -> np.ndarray:
        """No step of one side reaches the other's, in strata that hold most of the steps."""
        shares = []
        for weight, rows in self.sampling.strata:
            base, comparison = both(lambda side, rows=rows: self.samples[side][rows[side]] * np.sign(self.diff))  # type: ignore[misc]
            shares.append(weight * (comparison.min(axis=0) > base.max(axis=0)))
        return np.sum(shares, axis=0) > 1 / 2

    def summed(self, items: np.ndarray | list[int]) -> Changes:
        """These items as one."""
        samples = both(lambda side: self.samples[side][:, items].sum(axis=1, keepdims=True))
        extra_calls = None if self.extra_calls is None else self.extra_calls[items].sum(keepdims=True)
        return replace(self, samples=samples, extra_calls=extra_calls)

    def times(self, item: int = 0) -> Both[float]:
        return float(self.medians[0][item]), float(self.medians[1][item])

    def direction(self, item: int = 0) -> Direction:
        return "same" if not self.matters[item] else "slower" if self.diff[item] > 0 else "faster"

    @cached_property
    def _floors(self) -> tuple[np.ndarray | float, np.ndarray | float]:
        if self.extra_calls is None:
            floors = self.chosen_floors.instead_of(DEVICE_FLOORS)
            return floors.own, floors.whole
        other_work = self.extra_calls * self.diff > 0
        low, high = map(self.chosen_floors.instead_of, (CPU_FLOORS_FOR_OTHER_WORK, CPU_FLOORS))
        return np.where(other_work, low.own, high.own), np.where(other_work, low.whole, high.whole)

    def _exceeds(self, floor: np.ndarray | float) -> np.ndarray:
        on_device = self.extra_calls is None
        return np.abs(self.diff) > (np.maximum(self.noise, floor) if on_device else self.noise + floor)


def signs_of(values: Both[np.ndarray], floors: Floors, whole: float, noise: np.ndarray | float = 0) -> np.ndarray:
    """`Changes.signs` for figures that are known only once a side."""
    diff = values[1] - values[0]
    least = np.maximum(np.maximum(floors.own * np.minimum(*values), floors.whole * whole), noise)
    return np.sign(diff).astype(np.int64) * (np.abs(diff) > least)


def is_replacement(gained: float, lost: float) -> bool:
    """Whether new work took the place of old. Judged apart, a faster replacement would count as a regression."""
    return min(gained, lost) > REPLACES * max(gained, lost)


def evened_out(samples: Both[np.ndarray]) -> Both[np.ndarray]:
    """Spreads work that runs only every few steps, as an optimizer does under gradient accumulation, over all steps.

    Its median would be all or nothing, depending on which step the profiler began with.
    """
    ran = both(lambda side: samples[side] > 0)
    sometimes = both(lambda side: ran[side][1:].any(axis=0) & ~ran[side].all(axis=0))
    recurs = both(lambda side: sometimes[side] & (ran[side].sum(axis=0) > 1) & ~ran[1 - side].any(axis=0))
    periodic = (sometimes[0] & sometimes[1]) | recurs[0] | recurs[1]
    if not periodic.any():
        return samples
    rates = both(lambda side: ran[side][:, periodic].mean(axis=0))
    same_period = (np.abs(rates[0] - rates[1]) <= 1.001 / min(map(len, samples))) & (np.minimum(*rates) > 0)

    def evened(side: int) -> np.ndarray:
        table = samples[side].copy()
        runs = np.where(ran[side] | ~ran[side].any(axis=0), table, np.nan)[:, periodic]
        rate = np.where(same_period, (rates[0] + rates[1]) / 2, rates[side])
        table[:, periodic] = np.where(np.isnan(runs), np.nanmedian(runs, axis=0), runs) * rate
        return table

    return both(evened)
