"""Decides whether a total changed, such as the step or its device time.

There is one function for each kind of total. `steady_change` is for device time, which repeats between recordings.
`drifting_change` is for a step, which follows the speed of the host. `change_in_turns` is for steps that were timed in
processes that took turns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, Protocol

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import both
from compare_backend.statistics.estimate import Answer, Estimate, estimate
from compare_backend.statistics.thresholds import (
    DEVICE_NOISE_SHARE,
    ERROR_RATE_BEYOND_DRIFT,
    ERROR_RATE_OF_A_ROUND,
    ERROR_RATE_OF_SAME,
    ERROR_RATE_WITH_CAUSE,
    FINEST_BUDGET,
    HOST_DRIFT_FACTOR,
    LEAST_DRIFT,
    OFF_THE_HOST_FACTOR,
    SAME_IN_TURNS,
    TURN_DRIFT_SHARE,
    USUAL_DRIFT,
)

_CAUSE_OF_GAIN = 0.25

Basis = Literal["steps", "recordings", "rounds", "same options"]


class Estimator(Protocol):
    """The function `estimate`, with the samples of one total already filled in."""

    def __call__(self, floor: float, *, drift: float = 0, error_rate: float = ...) -> Estimate: ...


class Change(Frozen):
    """How one total changed between the runs. Times are nanoseconds of the mean step."""

    base: float
    comparison: float
    answer: Answer
    floor: float  # no difference up to this counts
    low: float  # the interval of the difference
    high: float
    drift: float = 0  # the part of the difference that the host's common factor may have made
    is_drift: bool = False  # the difference is beyond the floor, and that factor accounts for it
    is_rise_shown: bool = False  # also if it is under the floor, which a tight budget needs to know
    needs: Basis = "steps"  # what would settle an `unknown`

    @property
    def diff(self) -> float:
        return self.comparison - self.base

    @property
    def growth(self) -> float:
        return self.diff / max(self.base, 1)

    @property
    def noise(self) -> float:
        """What the difference must exceed to be shown."""
        return max(self.diff - self.low if self.diff >= 0 else self.high - self.diff, self.floor)

    @property
    def is_shown(self) -> bool:
        return self.answer in ("slower", "faster")

    @property
    def may_be_slower(self) -> bool:
        """Whether it measured longer, in its mean or in most of its steps, without that being confirmed."""
        return self.answer == "unknown" and max(self.diff, self.low) > self.floor

    @property
    def is_masked(self) -> bool:
        """Whether most steps are longer, but a few slow steps of the base keep that out of the mean."""
        return self.may_be_slower and self.diff <= self.floor

    def without(self, echo: float) -> Change:
        """Call the change `same` if `echo` explains it: the time that this rank only spends waiting for another."""
        sign = float(np.sign(self.diff))
        if sign * echo <= 0 or sign * (self.diff - echo) - max(sign * self.drift, 0) > self.floor:
            return self
        low, high = min(self.low, 0), max(self.high, 0)
        return replace(self, answer="same", low=low, high=high, is_drift=True, is_rise_shown=False)


class HostEvidence(Frozen):
    """What the traces say about a total that follows the host's speed. Times are nanoseconds of the mean step."""

    shown: float  # the change in the parts that are shown to have changed
    drift: float  # the change that is in no part of its own, and that the host's speed could make
    doubted: float = 0  # the change in host calls that stand out, but are not confirmed
    factor: float | None = None  # the comparison's time for the same host calls over the base's
    same_calls: bool = True
    same_options: bool = True  # the profiler slowed both hosts alike
    has_wild_step: bool = False  # one of the comparison's steps is longer than drift makes any
    drifts_to: float = HOST_DRIFT_FACTOR


def steady_change(estimator: Estimator, floor: float) -> Change:
    """Judge a total that repeats from one recording to the next, as device time does."""
    return _with_fine_rise(lambda least: _change(estimator(least)), floor)


def drifting_change(estimator: Estimator, floor: float, host: HostEvidence) -> Change:
    """Judge a total that follows the host's speed. Its steps may all agree and still show only a busier machine."""
    return _with_fine_rise(lambda least: _drifting(estimator, least, host), floor)


def change_in_turns(
    base: Sequence[np.ndarray], comparison: Sequence[np.ndarray], floor_share: float = DEVICE_NOISE_SHARE
) -> Change:
    """Judge step times from processes that took turns, first with first. Each pair of processes is one sample.

    It may be asked again after each further pair: `benchmarks/calibration.py` measures its false alarms that way.
    """
    level = min(float(np.mean([one.mean() for one in side])) for side in (base, comparison))
    # Spikes make a process's mean far less steady than its usual step.
    usual = both(lambda side: [np.sort(one)[: len(one) - len(one) // 4] for one in (base, comparison)[side]])
    every, reach = both(lambda side: [np.concatenate(usual[side])]), TURN_DRIFT_SHARE * level
    beyond_drift = estimate(*every, max(reach, floor_share * level), error_rate=ERROR_RATE_OF_A_ROUND)
    # One process can be far off by itself, so a change is only beyond drift if it is so in every round.
    ratios = np.array([other.mean() / one.mean() for one, other in zip(*usual, strict=True)])
    in_every_round = (ratios ** beyond_drift.signs[0]).min() > 1 + TURN_DRIFT_SHARE
    likely = _change(estimate(base, comparison, 0, paired=True, error_rate=ERROR_RATE_OF_SAME))

    def judged(floor: float) -> Change:
        by_means, by_usual = (
            estimate(*sides, floor, paired=True, error_rate=ERROR_RATE_OF_A_ROUND)
            for sides in ((base, comparison), usual)
        )
        change = replace(_change(by_means), needs="rounds")
        for proof in (by_means, by_usual, *[beyond_drift] * bool(in_every_round)):
            if proof.signs[0] * change.diff > floor:
                return _confirmed(change, proof)
        if max(-likely.low, likely.high) <= SAME_IN_TURNS * level:
            return replace(change, answer="same", low=likely.low, high=likely.high)
        # One pair has no interval of its own.
        return change if len(base) > 1 else replace(change, low=change.diff - reach, high=change.diff + reach)

    return _with_fine_rise(judged, floor_share * level)


def _change(one: Estimate) -> Change:
    base, comparison, floor, low, high = (float(x[0]) for x in (one.base, one.comparison, one.floor, one.low, one.high))
    return Change(base, comparison, one.answer(), floor, low, high)


def _confirmed(change: Change, by: Estimate) -> Change:
    """Give the change the answer and the interval of the estimate that confirmed it."""
    return replace(change, answer=by.answer(), low=float(by.low[0]), high=float(by.high[0]))


def _with_fine_rise(judged: Callable[[float], Change], floor: float) -> Change:
    """Judge the change, and also note whether a rise under the floor is shown, for a budget such as `device:1%`."""
    change = judged(floor)
    finest = FINEST_BUDGET * min(change.base, change.comparison)
    rose = change.answer == "slower" or (change.diff > finest and judged(finest).answer == "slower")
    return replace(change, is_rise_shown=rose)


def _drifting(estimator: Estimator, floor: float, host: HostEvidence) -> Change:
    """Confirm a change only if repeats show it, or it exceeds all known drift, or the traces show a cause for it."""
    change = _change(estimator(floor))
    sign = 1 if change.diff > 0 or change.may_be_slower else -1
    if host.same_options and abs(change.diff) > floor:
        beyond_drift = max((host.drifts_to - 1) * min(change.base, change.comparison), floor)
        for proof in (estimator(floor, drift=LEAST_DRIFT), estimator(beyond_drift, error_rate=ERROR_RATE_BEYOND_DRIFT)):
            if proof.signs[0]:
                return _confirmed(change, proof)
    # Any cause makes a longer step slower. A shorter one is faster only if its cause is a fair part of the gain.
    has_cause = sign * host.shown > max(floor, -_CAUSE_OF_GAIN * change.diff)
    if has_cause and not change.is_shown:
        change = _change(estimator(floor, error_rate=ERROR_RATE_WITH_CAUSE))
    drift = min(max(sign * host.drift, 0), abs(change.diff))
    nearest = change.low if sign > 0 else -change.high  # the end of the interval that is nearer to no change
    if change.is_shown and has_cause:
        nearest = max(nearest - drift, min(nearest, sign * host.shown - floor))
    else:
        nearest = min(nearest - drift, 0) if change.is_shown else nearest
        change = _unconfirmed(change, sign, drift, host)
    return replace(
        change, drift=sign * drift, low=nearest if sign > 0 else change.low, high=change.high if sign > 0 else -nearest
    )


def _unconfirmed(change: Change, sign: int, drift: float, host: HostEvidence) -> Change:
    """Answer `same` if the change is small or is no more than the host's usual drift, and otherwise `unknown`."""
    if host.doubted > change.floor:
        return replace(change, answer="unknown")
    if change.answer == "same":
        return change
    times = (max(change.comparison, 1) / max(change.base, 1)) ** sign
    explained = max((host.factor or 1) ** sign, 1) * OFF_THE_HOST_FACTOR if host.same_options else host.drifts_to
    is_spread = abs(change.diff) - drift <= change.floor and not host.has_wild_step
    is_drift = is_spread and host.same_calls and times <= explained
    is_usual = is_drift and abs(change.diff) <= max(USUAL_DRIFT * change.base, change.floor)
    needs: Basis = "steps" if not (is_spread or change.is_shown) else "recordings"
    return replace(
        change,
        answer="same" if is_usual else "unknown",
        is_drift=is_drift,
        needs=needs if host.same_options else "same options",
    )
