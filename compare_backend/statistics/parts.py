"""Decides whether the parts of a step changed: its modules, operators or kernels.

A part's change must exceed two floors, a share of the part's own time and a share of the whole step, and the estimator
must confirm it. Where the CPU is the device, the floors are higher, since a CPU's speed drifts.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.statistics.estimate import Answer, Estimate
from compare_backend.statistics.sampling import Sampling, median
from compare_backend.statistics.thresholds import (
    CPU_FLOORS,
    CPU_FLOORS_FOR_OTHER_WORK,
    DEVICE_FLOORS,
    LARGE_PARTS,
    LEAST_DRIFT,
    RECORDINGS_FOR_PROOF,
    REPLACES,
    FloorChoice,
    Floors,
)


class CpuEvidence(Frozen):
    """What tells a change from drift where the CPU is the device. Its speed drifts, but its work does not."""

    factor: float  # the comparison's time for the same operators over the base's
    other_work: np.ndarray  # per item, the time that is added by calls or shapes that only one run has
    interruption: tuple[float, float]  # what other programs can take from a part that does the same work, and add to it


class Changes(Frozen):
    """How each of some items, such as all modules, changed between the runs. Times are nanoseconds of the mean step."""

    samples: Both[np.ndarray]  # samples x items
    sampling: Sampling
    chosen_floors: FloorChoice
    step_time: float
    cpu: CpuEvidence | None = None
    picked_from: int = 0  # how many parts were looked at to choose these

    @cached_property
    def means(self) -> Both[np.ndarray]:
        return self.sampling.means(self.samples)

    @cached_property
    def diff(self) -> np.ndarray:
        return self.means[1] - self.means[0]

    @cached_property
    def noise(self) -> np.ndarray:
        return self._estimate.noise

    @cached_property
    def exceeds_own_floor(self) -> np.ndarray:
        """Mark the items whose measured change is a large enough share of their own time, confirmed or not."""
        return np.abs(self.diff) > self._own_floor

    @cached_property
    def moved(self) -> np.ndarray:
        """Mark the items that are shown to have changed, even if they are too small to matter to the step."""
        return self._estimate.signs != 0

    @cached_property
    def matters(self) -> np.ndarray:
        """Mark the items that are shown to have changed by enough to matter to the step."""
        return self.moved & self._is_large

    @cached_property
    def unknown(self) -> np.ndarray:
        """Mark the items whose measured change exceeds both floors, but is not confirmed."""
        return self._estimate.unknown & self._is_large

    @cached_property
    def signs(self) -> np.ndarray:
        """For each item, 1 if it is shown slower by enough to matter, -1 if it is shown faster, and otherwise 0."""
        return self._estimate.signs * self._is_large

    def answer(self, item: int = 0) -> Answer:
        return self._estimate.answer(item) if self._is_large[item] else "same"

    def summed(self, items: np.ndarray | list[int]) -> Changes:
        """Add these items up, and return the change of their sum as a single item."""
        samples = both(lambda side: self.samples[side][:, items].sum(axis=1, keepdims=True))
        cpu = self.cpu and replace(self.cpu, other_work=self.cpu.other_work[items].sum(keepdims=True))
        return replace(self, samples=samples, cpu=cpu, picked_from=self._parts)

    def times(self, item: int = 0) -> Both[float]:
        return float(self.means[0][item]), float(self.means[1][item])

    @cached_property
    def _parts(self) -> int:
        """How many items are large enough to become findings, and so share the chance of a false alarm."""
        return max(self.picked_from, int((np.maximum(*self.means) > self._floors[1] * self.step_time).sum()))

    @cached_property
    def _estimate(self) -> Estimate:
        samples, sampling = _evened_out(self.samples), self.sampling
        test = partial(sampling.estimate, samples, self._own_floor, least_scatter=self._usual_scatter)
        found = test(parts=self._parts)
        # There can be only a few large parts, so they need not pay for the chances of all the small ones.
        if self._parts > LARGE_PARTS and (large := LARGE_PARTS * np.maximum(*self.means) > self.step_time).any():
            few = test(parts=LARGE_PARTS)
            found = replace(found, low=np.where(large, few.low, found.low), high=np.where(large, few.high, found.high))
        if self.cpu is None:
            return found
        # Other programs only ever add time, so a part that does the same work must differ in its quickest step too.
        quickest = both(lambda side: np.where(samples[side] > 0, samples[side], samples[side].max(axis=0)).min(axis=0))
        holds = np.sign(self.diff) * (quickest[1] - quickest[0]) > np.abs(self.diff) / 2
        holds |= np.sign(self.diff) * (quickest[1] - quickest[0]) > self._floors[1] * self.step_time
        holds |= self.cpu.other_work * self.diff > 0
        low, high = (
            np.where(holds, found.low, np.minimum(found.low, 0)),
            np.where(holds, found.high, found.high.clip(0)),
        )
        if max(map(len, sampling.recordings)) < RECORDINGS_FOR_PROOF:
            return replace(found, low=low, high=high)
        # Repeats measure the drift, so the floor need not allow for it.
        floor = self._floor_for(self.chosen_floors.instead_of(CPU_FLOORS_FOR_OTHER_WORK).own)
        repeated = sampling.estimate(samples, floor, drift=LEAST_DRIFT, parts=self._parts)
        ends = np.where(repeated.signs, (floor, repeated.low, repeated.high), (found.floor, low, high))
        return Estimate(found.base, found.comparison, *ends)

    @cached_property
    def _usual_scatter(self) -> np.ndarray:
        """The scatter that each item would have if it varied as much as the median item does.

        No item is taken to scatter less, because among many items, a few steps of one always agree by luck.
        """
        level, deviation = self.means[0], self.sampling.scatter(self.samples).deviation
        large = level > self._floors[1] * self.step_time
        return level * (median(deviation[large] / level[large]) if large.sum() > 2 else 0)

    @cached_property
    def _own_floor(self) -> np.ndarray:
        floor = self._floor_for(self._floors[0])
        if self.cpu is None:
            return floor
        interruption = np.take(self.cpu.interruption, self.diff > 0)
        return np.where(self.cpu.other_work * self.diff > 0, floor, np.maximum(floor, interruption))

    def _floor_for(self, share: np.ndarray | float) -> np.ndarray:
        """Turn a share of each item's time into a floor. On a CPU, the change in the machine's speed raises it."""
        factor = self.cpu.factor if self.cpu else 1
        drift = np.maximum(np.where(self.diff > 0, factor, 1 / factor), 1)
        return ((1 + share) * drift - 1) * np.minimum(*self.means)

    @cached_property
    def _is_large(self) -> np.ndarray:
        return np.abs(self.diff) > self._floors[1] * self.step_time

    @cached_property
    def _floors(self) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The two floors, as shares of an item's own time and of the step."""
        if self.cpu is None:
            floors = self.chosen_floors.instead_of(DEVICE_FLOORS)
            return floors.own, floors.whole
        other_work = self.cpu.other_work * self.diff > 0
        low, high = map(self.chosen_floors.instead_of, (CPU_FLOORS_FOR_OTHER_WORK, CPU_FLOORS))
        return np.where(other_work, low.own, high.own), np.where(other_work, low.whole, high.whole)


def _evened_out(samples: Both[np.ndarray]) -> Both[np.ndarray]:
    """Spread over all steps the work that one side never runs and the other runs again and again.

    Noise makes kernels longer, but launches none, so those steps are no spikes.
    """
    evened = list(samples)
    for side in SIDES:
        runs = (samples[side] > 0).sum(axis=0)
        if (new := (runs > 1) & (runs < len(samples[side])) & ~samples[1 - side].any(axis=0)).any():
            evened[side] = np.where(new, samples[side].mean(axis=0), samples[side])
    return evened[0], evened[1]


def signs_of(values: Both[np.ndarray], floors: Floors, whole: float, noise: np.ndarray | float = 0) -> np.ndarray:
    """Do what `Changes.signs` does for figures that have only one value a side. The caller supplies the `noise`."""
    diff = values[1] - values[0]
    least = np.maximum(np.maximum(floors.own * np.minimum(*values), floors.whole * whole), noise)
    return np.sign(diff).astype(np.int64) * (np.abs(diff) > least)


def is_replacement(gained: float, lost: float) -> bool:
    """Tell whether new work took the place of old work, from the time that was gained and lost.

    If the two were judged apart, a faster replacement would count as a regression.
    """
    return min(gained, lost) > REPLACES * max(gained, lost)
