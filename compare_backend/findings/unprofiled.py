"""Judges the step on times that were taken without the profiler, where both runs hold them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.unprofiled import UnprofiledSteps
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.estimate import error_rate_among, estimate
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import SAME_IN_TURNS, USUAL_DRIFT, WILD_STEP
from compare_backend.statistics.totals import Change, HostEvidence, change_in_turns, drifting_change


class SettingsDiffer(Notice, frozen=True):
    """The runs were recorded under different settings, such as the number of threads."""

    settings: tuple[tuple[str, str, str], ...]  # each one's name, and its value on each side


class UnprofiledOnOneSide(Notice, frozen=True):
    """Only one run was also timed without the profiler, so those times cannot be used."""

    side: int


class SlowStepsNotProfiled(Notice, frozen=True):
    """The step got longer mostly through a few slow steps of the comparison, and the traces hold none of them."""

    count: int
    of: int
    duration: float  # their mean, in nanoseconds


class UnprofiledChange(NamedTuple):
    change: Change
    in_turns: bool


def unprofiled_change(pair: ProfilePair, traced: HostEvidence) -> UnprofiledChange | None:
    """Judge the unprofiled step times, or return None if they cannot be used.

    `traced` is what the traces show, which tells a change in the code from a drift of the host.
    """
    processes = _processes(pair)
    # A server's steps are only alike batch by batch, and one run alone is described by its trace.
    if not all(processes) or pair.serves or pair[0].unprofiled is pair[1].unprofiled:
        return None
    rounds = both(lambda side: {one.round: one for one in processes[side] if one.round is not None})
    if shared := sorted(rounds[0].keys() & rounds[1].keys()):
        turns = both(lambda side: [np.array(rounds[side][name].step_ns, float) for name in shared])
        return UnprofiledChange(_in_turns(turns, pair.chosen_floors.of_totals, traced), True)
    steps = both(lambda side: [np.array(one.step_ns, float) for one in processes[side]])
    return UnprofiledChange(_apart(steps, pair.chosen_floors.of_totals, pair.ranks, traced), False)


def _in_turns(steps: Both[list[np.ndarray]], floor_share: float, traced: HostEvidence) -> Change:
    """Judge processes that took turns. With too few rounds, the traces may show a cause or that there is none."""
    change = change_in_turns(*steps, floor_share)
    if change.answer != "unknown":
        return change
    if (caused := _apart(steps, floor_share, 1, traced)).is_shown and caused.diff * traced.shown > 0:
        return caused
    is_small = abs(change.growth) <= SAME_IN_TURNS and abs(traced.shown) <= change.floor
    return replace(change, answer="same") if is_small and traced.same_calls else change


def _apart(steps: Both[list[np.ndarray]], floor_share: float, ranks: int, traced: HostEvidence) -> Change:
    """Judge processes that ran at different times, so that the host's speed may have drifted between them."""
    every = both(lambda side: np.concatenate(steps[side]))
    base, comparison = (float(one.mean()) for one in every)
    # These steps ran at another time than the profiled ones, so they may show a usual drift that the traces do not.
    host = replace(
        traced,
        drift=comparison - base - traced.shown,
        factor=comparison / base if abs(comparison - base) < USUAL_DRIFT * base else traced.factor,
        same_options=True,
        has_wild_step=bool(every[1].max() > WILD_STEP * every[0].max()),
    )
    estimator = partial(estimate, *steps, error_rate=error_rate_among(ranks))
    return drifting_change(estimator, floor_share * min(base, comparison), host)


def unprofiled_notices(pair: ProfilePair) -> Iterator[Notice]:
    processes = _processes(pair)
    if any(processes) and not all(processes):
        yield UnprofiledOnOneSide(int(bool(processes[1])))
    if all(profile.unprofiled for profile in pair):
        base, comparison = (profile.unprofiled[0].settings for profile in pair)
        names = sorted(name for name in base.keys() | comparison.keys() if base.get(name) != comparison.get(name))
        if names and base and comparison:
            yield SettingsDiffer(tuple((name, base.get(name, ""), comparison.get(name, "")) for name in names))


def slow_step_remarks(pair: ProfilePair, step: Change) -> Iterator[Notice]:
    """Say so if the rise in the unprofiled `step` lies in rare slow steps that the traces missed and cannot explain."""
    steps = both(lambda side: np.concatenate([one.step_ns for one in _processes(pair)[side]]).astype(float))
    excess = both(lambda side: _excess_of_slow_steps(steps[side]))
    profiled = pair[1].steps.duration[pair.sampling.steps[1]]
    in_slow_steps = excess[1].mean() - excess[0].mean() > step.diff / 2
    if step.diff > step.floor and step.answer != "same" and in_slow_steps and not _excess_of_slow_steps(profiled).any():
        slow = steps[1][excess[1] > 0]
        yield SlowStepsNotProfiled(len(slow), len(steps[1]), float(slow.mean()))


def _excess_of_slow_steps(steps: np.ndarray) -> np.ndarray:
    """Return by how much each step exceeds the median, or 0 for a step that drift could have made as long."""
    usual = median(steps)
    return np.where(steps > WILD_STEP * usual, steps - usual, 0)


def _processes(pair: ProfilePair) -> Both[list[UnprofiledSteps]]:
    return both(lambda side: [one for one in pair[side].unprofiled if one.step_ns])
