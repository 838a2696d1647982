"""Whether a difference between two runs' per-step times is real."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compare_backend.beans.figures import MS, Floors
from compare_backend.findings.finding import Accuracy, Finding, Link, Subject, Timing
from compare_backend.model.columns import inverse, pick, sum_by
from compare_backend.trees.pair import Both, TreePair, both
from compare_backend.trees.typical_steps import typical_steps

DEVICE_FLOORS = Floors(own=0.05, whole=0.005)
CPU_FLOORS = Floors(own=1.0, whole=0.03)  # a CPU shares its cores, caches and clock with everything else
_OTHER_WORK_FLOORS = Floors(own=0.25, whole=0.005)
STEPS_FOR_NOISE = 3
_SPREADS = 3 * 1.4826  # three standard deviations, estimated from the median absolute deviation


@dataclass(frozen=True)
class Changes:
    """Per item, in nanoseconds per step."""

    samples: Both[np.ndarray]  # steps x items
    floors: Floors
    step_time: float
    extra_calls: np.ndarray | None = None  # per step; given for CPU-only runs

    @property
    def on_cpu(self) -> bool:
        return self.extra_calls is not None

    @cached_property
    def medians(self) -> Both[np.ndarray]:
        return both(lambda side: np.median(self.samples[side], axis=0))

    @cached_property
    def diff(self) -> np.ndarray:
        return self.medians[1] - self.medians[0]

    @cached_property
    def noise(self) -> np.ndarray:
        if self.on_cpu:  # other programs only ever add time, so what counts is the slower run's best step
            added = both(lambda side: self.medians[side] - self.samples[side].min(axis=0))
            return np.where(self.diff > 0, added[1], added[0])
        noise = _SPREADS * np.hypot(*map(_deviation, self.samples))
        if len(self.samples[0]) != len(self.samples[1]) or len(self.samples[0]) < STEPS_FOR_NOISE:
            return noise
        # Steps may differ in size alike in both runs, as with batches of varying length. That is no noise.
        ratios = self.samples[1] / np.maximum(self.samples[0], 1)
        agreed = ((ratios - 1) * np.sign(self.diff) > self.floors.own).all(axis=0) & self.samples[0].all(axis=0)
        return np.where(agreed, np.minimum(noise, _SPREADS * _deviation(ratios) * self.medians[0]), noise)

    @cached_property
    def moved(self) -> np.ndarray:
        """Beyond noise and its own floor, though perhaps too small to matter alone."""
        own = np.minimum(*self.medians) if self.on_cpu else self.medians[0]
        return self._exceeds(own * np.where(self._other_work, _OTHER_WORK_FLOORS.own, self.floors.own))

    @cached_property
    def matters(self) -> np.ndarray:
        share = np.where(self._other_work, _OTHER_WORK_FLOORS.whole, self.floors.whole)
        return self.moved & self._exceeds(share * self.step_time)

    @property
    def _other_work(self) -> np.ndarray | bool:
        """A CPU's speed drifts, but the number of calls does not. Where that changed too, less proof is needed."""
        return self.extra_calls is not None and self.floors == CPU_FLOORS and self.extra_calls * self.diff > 0

    def _exceeds(self, floor: np.ndarray) -> np.ndarray:
        return np.abs(self.diff) > (self.noise + floor if self.on_cpu else np.maximum(self.noise, floor))

    def summed(self, items: np.ndarray | list[int]) -> Changes:
        """These items as one."""
        samples = both(lambda side: self.samples[side][:, items].sum(axis=1, keepdims=True))
        extra_calls = None if self.extra_calls is None else self.extra_calls[items].sum(keepdims=True)
        return replace(self, samples=samples, extra_calls=extra_calls)

    def direction(self, item: int = 0) -> Timing:
        return "same" if not self.matters[item] else "slower" if self.diff[item] > 0 else "faster"

    def finding(
        self, kind: Subject, name: str, timing: Timing, reason: str, link: Link | None, accuracy: Accuracy = "unknown"
    ) -> Finding:
        """About the first item."""
        base, comparison = (float(median[0]) / MS for median in self.medians)
        return Finding(kind, name, timing, accuracy, base, comparison, comparison - base, reason, _link=link)


@dataclass(frozen=True)
class StepSamples:
    """Sums each side's work by typical step."""

    pair: TreePair
    floors: Floors

    @property
    def on_cpu(self) -> bool:
        return all(tree.trace.capture.platform == "CPU" for tree in self.pair)

    @cached_property
    def steps(self) -> Both[np.ndarray]:
        return both(lambda side: typical_steps(self.pair[side]))

    @cached_property
    def work_sample(self) -> Both[np.ndarray]:
        """For each piece of work, which sample it is in, or -1."""

        def samples(side: int) -> np.ndarray:
            tree = self.pair[side]
            return pick(inverse(self.steps[side], max(len(tree.trace.steps), 1)), tree.work_step)

        return both(samples)

    @cached_property
    def step_time(self) -> float:
        work = self.pair[0].trace.work
        return float(np.median(sum_by(self.work_sample[0], work.duration, len(self.steps[0]))))

    def changes(self, items: Both[np.ndarray], size: int, rows: Both[np.ndarray] | None = None) -> Changes:
        """`items` gives the item of each piece of work (of `rows`, if given), or -1 to leave it out."""

        def table(side: int, counting: bool = False) -> np.ndarray:
            chosen = slice(None) if rows is None else rows[side]
            sample, duration = self.work_sample[side][chosen], self.pair[side].trace.work.duration[chosen]
            cells = np.where((sample >= 0) & (items[side] >= 0), sample * size + items[side], -1)
            return sum_by(
                cells, np.ones_like(duration) if counting else duration, len(self.steps[side]) * size
            ).reshape(len(self.steps[side]), size)

        calls = both(lambda side: np.median(table(side, counting=True), axis=0)) if self.on_cpu else None
        return Changes(_evened_out(both(table)), self.floors, self.step_time, calls[1] - calls[0] if calls else None)


def is_replacement(gained: float, lost: float) -> bool:
    """Whether new work took the place of old. Judged apart, a faster replacement would count as a regression."""
    return gained > 0 and lost > gained / 5


def _deviation(samples: np.ndarray) -> np.ndarray:
    return np.median(np.abs(samples - np.median(samples, axis=0)), axis=0)


def _evened_out(samples: Both[np.ndarray]) -> Both[np.ndarray]:
    """Spreads work that runs only every few steps, as an optimizer does under gradient accumulation, over all steps.

    Its median would be all or nothing, depending on which step the profiler began with.
    """
    ran = both(lambda side: samples[side] > 0)
    periodic = ran[0][1:].any(axis=0) & ran[1][1:].any(axis=0) & ~ran[0].all(axis=0) & ~ran[1].all(axis=0)
    if not periodic.any():
        return samples
    rates = both(lambda side: ran[side][:, periodic].mean(axis=0))
    same_period = np.abs(rates[0] - rates[1]) <= 1.001 / min(map(len, samples))

    def evened(side: int) -> np.ndarray:
        table = samples[side].astype(np.float64)
        runs = np.where(ran[side], table, np.nan)[:, periodic]
        rate = np.where(same_period, (rates[0] + rates[1]) / 2, rates[side])
        table[:, periodic] = np.where(np.isnan(runs), np.nanmedian(runs, axis=0), runs) * rate
        return table

    return both(evened)
