"""Whether a whole step, or its device time, changed. These are means, since a stall that recurs is part of the cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.statistics.parts import Direction
from compare_backend.statistics.sampling import Sampling, spread
from compare_backend.statistics.thresholds import (
    CPU_DRIFTS_TO,
    FAR_MORE_CALLS,
    FEW_STEPS,
    FEWEST_MORE_CALLS,
    HOST_DRIFTS_TO,
    MOSTLY,
    RECORDINGS_FOR_PROOF,
    STALL_RECURS,
    STALL_TIMES_LONGER,
    STEPS_FOR_NOISE,
    VARY_ALIKE,
)


@dataclass(frozen=True)
class Change:
    """Nanoseconds a step."""

    base: float
    comparison: float
    scatter: float  # from step to step, or between the recordings if there are several
    floor: float = 0  # what two recordings of the same code may differ by, however steady their steps
    drift: float = 0  # the part of the difference that a drifting host could explain

    @property
    def diff(self) -> float:
        return self.comparison - self.base

    @property
    def noise(self) -> float:
        return max(self.scatter, self.floor) + self.drift

    @property
    def direction(self) -> Direction:
        return "same" if abs(self.diff) <= self.noise else "slower" if self.diff > 0 else "faster"

    @property
    def only_drift_doubts_it(self) -> bool:
        mostly_drift = abs(self.diff) > self.floor and self.drift > MOSTLY * abs(self.diff)
        return self.direction == "same" and (mostly_drift or abs(self.diff) > max(self.scatter, self.floor))


@dataclass(frozen=True)
class HostEvidence:
    """What says whether the host's part of a step's change is real."""

    waited: float  # the change in the time in which the device waits for a host, be it another rank's
    causes: frozenset[int]  # the directions, 1 or -1, for which the trace shows a cause
    same_overhead: bool  # the profiler slowed both hosts alike


def mean_change(values: Both[np.ndarray], sampling: Sampling) -> Change:
    """`values` has one entry for every step of a side."""
    samples = both(lambda side: values[side][sampling.steps[side]].astype(float))
    base, comparison = both(lambda side: float(sampling.weights[side] @ samples[side]))
    between = float(sampling.between_recordings(samples, np.array(comparison - base), np.mean))
    within = [weight * _error_of_means(samples[0][rows[0]], samples[1][rows[1]]) for weight, rows in sampling.strata]
    scatter = between if has_repeats(sampling) else max(between, float(np.linalg.norm(within)))
    return Change(base, comparison, scatter)


def host_drift(step: Change, medians: Both[float], host: HostEvidence, sampling: Sampling, on_cpu: bool) -> float:
    """How much of a step's change proves nothing. Where the CPU is the device, all of its time drifts."""
    sign = int(np.sign(step.diff))
    most = CPU_DRIFTS_TO if on_cpu else HOST_DRIFTS_TO
    # The medians must agree, or two wild steps would decide.
    beyond_drift = all(times[sign > 0] > most * times[sign <= 0] for times in ((step.base, step.comparison), medians))
    if sign in host.causes or (host.same_overhead and (beyond_drift or has_repeats(sampling))):
        return 0
    return abs(step.diff) if on_cpu else min(max(sign * host.waited, 0), abs(step.diff))


def has_repeats(sampling: Sampling) -> bool:
    return min(map(len, sampling.recordings)) >= RECORDINGS_FOR_PROOF


def far_more_calls(calls: Both[float]) -> int:
    """1 if the comparison makes far more calls a step, -1 if far fewer, else 0."""
    fewer, more = sorted(calls)
    return int(np.sign(calls[1] - calls[0])) * (more >= max(FAR_MORE_CALLS * fewer, fewer + FEWEST_MORE_CALLS))


def stalls(gaps: np.ndarray, others: np.ndarray, margin: float) -> np.ndarray:
    """Samples x places, true for a stall that recurs. `gaps` and the other side's `others` are each step's longest."""
    recurs = min(STALL_RECURS, len(gaps))
    own, usual = (np.sort(table, axis=0)[-min(STALL_RECURS, len(table))] for table in (gaps, others))
    # A gap that vanished elsewhere may only have moved, or have got a name.
    quiet = np.maximum(usual, (usual - own).max(initial=0))
    stalled = (gaps > STALL_TIMES_LONGER * quiet) & (gaps - quiet > margin)
    # A pause that the other side has as often, give or take where its recording began, is no new one.
    as_often = (others > gaps.max(axis=0) / STALL_TIMES_LONGER).sum(axis=0) + 1 >= stalled.mean(axis=0) * len(others)
    return stalled & (stalled.sum(axis=0) >= recurs) & ~(as_often & (others.max(axis=0) > margin))


def _error_of_means(base: np.ndarray, comparison: np.ndarray) -> float:
    error = float(np.hypot(_error_of_mean(base), _error_of_mean(comparison)))
    if len(base) == len(comparison) >= STEPS_FOR_NOISE:  # steps that vary alike in both runs are no noise
        paired = _error_of_mean(comparison - base)
        return paired if paired < VARY_ALIKE * error else error
    return error


def _error_of_mean(samples: np.ndarray) -> float:
    """Of something that happens every few steps, a recording may catch one more or one fewer.

    The range also stands in where the spread says little: that of three steps is only the gap between the nearer two.
    """
    doubt = 1 + FEW_STEPS / max(len(samples) - 1, 1) ** 1.5
    return max(doubt * float(spread(samples)) / len(samples) ** 0.5, float(np.ptp(samples)) / max(len(samples) - 2, 1))
