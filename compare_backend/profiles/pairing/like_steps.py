"""Makes sure that a step of one run is like a step of the other. Where it is not, whole captures are compared.

Each run's steps were found without looking at the other, so one may be cut into passes and the other into layers, or
not at all. This works on profiles, so that a saved one is treated as its trace is. A cycle is one file of a run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compare_backend.model.columns import sum_by
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.parsers.names.script_parts import only_prepares
from compare_backend.profiles.profile import Profile, StepTimes
from compare_backend.trees.steps.notices import StepsFound, StepsMerged
from compare_backend.trees.steps.warm_up import is_cold

_SEVERAL_TIMES, _AGREEING = 1.9, 1.25  # ratios of the numbers of kernels
_SMALL_STEP = 32  # kernels; a Python loop over rows or samples launches fewer in each turn, and a model's pass more
_SUMMED = ("launches", "synchronisations", "graph_holes")
_SWEEP_SPREAD = 2  # times the lightest step's device time in the heaviest, of the same few kernels
_PLAIN_CHANGE = 1.1  # a ratio of device times
_TELLING_COUNT = 8  # kernels; with fewer, a vectorised loop may launch as many as one turn did


def in_like_steps(recordings: Both[Sequence[Profile]]) -> Both[list[Profile]]:
    """Return the profiles with their steps joined where needed.

    Guessed steps give way first, and then the steps of a run that faces a capture without any.
    """
    sides = both(lambda side: list(recordings[side]))
    for side in (0, 1):
        if (depth := _layers_a_step(sides[side][0], sides[1 - side][0])) > 1:
            sides[side][:] = [_in_passes(profile, depth) for profile in sides[side]]
    for unlike in (_cut_differently, _are_sweeps, _faces_whole_loop):
        merge = [_steps_a_cycle(sides[side][0]) > 1 and unlike(sides[side][0], sides[1 - side][0]) for side in (0, 1)]
        for profiles in (own for own, merges in zip(sides, merge, strict=True) if merges):
            profiles[:] = map(_as_one_step, profiles)
    return sides


def _is_uncut(profile: Profile) -> bool:
    return not profile.has_steps or bool(profile.steps.unmarked.all())


def _cycles(profile: Profile) -> int:
    return int(profile.steps.cycle[-1]) + 1


def _steps_a_cycle(profile: Profile) -> float:
    return len(profile.steps) / _cycles(profile)


def _kernels(profile: Profile) -> float:
    """Return how many compute kernels a cycle has."""
    return float(profile.site_kernels[profile.sites.kind == Kind.COMPUTE].sum()) / _cycles(profile)


def _faces_whole_loop(profile: Profile, other: Profile) -> bool:
    """Whether a capture without steps is more like all the steps of `profile` than like one of them."""
    if not _is_uncut(other):
        return False
    steps = _steps_a_cycle(profile)
    each = _kernels(profile) / steps
    is_small = profile.steps.guessed.any() and not profile.has_model and each < _SMALL_STEP
    is_as_large = each >= _TELLING_COUNT and abs(np.log(max(_kernels(other), 1) / each)) < np.log(_AGREEING)
    may_be_vectorised = profile.steps.unsure.any() or (is_small and not is_as_large)
    return bool(may_be_vectorised or _kernels(other) > each * steps**0.5)


def _layers_a_step(profile: Profile, other: Profile) -> int:
    """Return how many of the repeats that may be layers make one step of the other run, if both do the same work."""
    if not profile.steps.unsure.all() or other.steps.unsure.any() or _is_uncut(other):
        return 1
    depth, left = divmod(len(profile.steps), len(other.steps))
    return depth if not left and _is_same_work(profile, other) else 1


def _are_sweeps(profile: Profile, other: Profile) -> bool:
    """Whether both runs try a few operators on sizes that lie far apart, so that no step stands for another."""
    return len(profile.steps) == len(other.steps) and _is_sweep(profile) and _is_sweep(other)


def _is_sweep(profile: Profile) -> bool:
    steps, times = profile.steps, _device_times(profile)
    if not steps.guessed.all() or profile.has_model or profile.capture.platform == "CPU" or _is_cold_as_whole(profile):
        return False
    is_small = len(np.unique(profile.sites.type)) < _TELLING_COUNT
    return bool(is_small and np.percentile(times, 80) > _SWEEP_SPREAD * np.percentile(times, 20))


def _device_times(profile: Profile) -> np.ndarray:
    return sum_by(profile.costs.step, profile.costs.device, len(profile.steps))


def _agree_either_way(profile: Profile, other: Profile) -> bool:
    """Whether the same run is plainly the faster, by the repeat and in all."""
    times = _device_times(profile), _device_times(other)
    ratios = [max(measure(times[0]), 1) / max(measure(times[1]), 1) for measure in (np.median, np.sum)]
    return bool(min(ratios) > _PLAIN_CHANGE or max(ratios) < 1 / _PLAIN_CHANGE)


def _cut_differently(profile: Profile, other: Profile) -> bool:
    """Whether a guessed step runs its kernels several times as often or as seldom, though the whole captures agree.

    Two loops of what may be layers must also be equally long, or a deeper model would pass for a longer benchmark.
    """
    if not profile.steps.guessed.any() or _is_uncut(other):
        return False
    ratio, steps, others = _calls_ratio(profile, other), len(profile.steps), len(other.steps)
    differ = abs(np.log(ratio * others / steps)) > np.log(_SEVERAL_TIMES)
    # Where the two run other operators, one may have lost an iteration to its set-up.
    if profile.steps.unsure.any() and abs(steps - others) > (not np.isclose(ratio, steps / others)):
        may_be_parts = other.steps.unsure.any() and max(map(_operators_a_step, (profile, other))) > 1
        if not other.steps.unsure.any() or (may_be_parts and not _agree_either_way(profile, other)):
            return bool(differ or may_be_parts)
        return bool(differ and _is_same_work(profile, other))
    wholes = _cycles(other) if other.steps.guessed.any() else others
    return bool(differ and abs(np.log(ratio * wholes / _cycles(profile))) < np.log(_AGREEING))


def _is_same_work(profile: Profile, other: Profile) -> bool:
    return bool(abs(np.log(_calls_ratio(profile, other))) < np.log(_AGREEING))


def _calls_ratio(profile: Profile, other: Profile) -> float:
    """Return how many times as often `profile` runs the kernels that both run."""
    calls = []
    for side in (profile, other):
        counts = sum_by(side.sites.type, side.site_kernels, len(side.text))
        calls.append(dict(zip(side.text[counts > 0], counts[counts > 0], strict=True)))
    ratios = [count / calls[1][kind] for kind, count in calls[0].items() if kind in calls[1]]
    totals = [max(sum(own.values()), 1) for own in calls]
    return float(np.median(ratios) if len(ratios) > 2 else totals[0] / totals[1])


def _operators_a_step(profile: Profile) -> int:
    sites = profile.sites.take(profile.costs.site[profile.costs.step == len(profile.steps) - 1])
    sites = sites.take(~profile.map_text(sites.kernel, only_prepares, bool))
    return len(np.unique(sites.top_operator if profile.has_operators else sites.type))


def _as_one_step(profile: Profile) -> Profile:
    """Join each cycle's steps into one. Work before or after them joins too, as in a capture without steps."""
    steps, costs, count = profile.steps, profile.costs, _cycles(profile)
    outside = (costs.step < 0) & (count == 1) & (not profile.ledger.queued_before_recording)
    joined = _joined(profile, steps.cycle)
    costs = replace(
        joined.costs,
        step=np.where(outside, 0, joined.costs.step).astype(np.int32),
        position=np.where(outside, -1, joined.costs.position).astype(np.int32),
        wall=np.where(outside, costs.busy, costs.wall),
    )
    first = np.searchsorted(steps.cycle, np.arange(count))
    duration = joined.steps.duration + costs.busy[outside].sum()
    whole = StepTimes.of(
        count,
        number=steps.number[first] if count > 1 else -1,
        cycle=np.arange(count),
        phase=steps.phase[first] * (count > 1),
        duration=duration,
        typical=True,
        unmarked=True,
        **{name: getattr(joined.steps, name) for name in _SUMMED},
    )
    cold = _is_cold_as_whole(profile)
    warnings = (*(one for one in profile.capture.warnings if not isinstance(one, StepsFound)), StepsMerged(len(steps)))
    capture = replace(profile.capture, merged_steps=len(steps), warnings=warnings)
    return replace(joined, capture=capture, steps=whole, costs=costs, cold_start=cold, warm_up=_one_off(profile) * cold)


def _one_off(profile: Profile) -> int:
    """Return how much longer the warm-up steps took than usual ones."""
    steps = profile.steps
    return int((steps.duration[steps.warm_up] - np.median(steps.duration[~steps.warm_up])).sum())


def _is_cold_as_whole(profile: Profile) -> bool:
    whole = profile.steps.duration.sum() + profile.costs.busy[profile.costs.step < 0].sum()
    return profile.capture.platform != "CPU" and is_cold(_one_off(profile), int(whole))


def _in_passes(profile: Profile, depth: int) -> Profile:
    """Join every `depth` repeats into one step. A pass is warm-up if any of its layers was."""
    steps = profile.steps
    if len(steps) % depth:
        return profile
    joined = _joined(profile, np.arange(len(steps)) // depth)
    warm_up, count = np.logical_or.reduceat(steps.warm_up, np.arange(0, len(steps), depth)), len(joined.steps)
    warm_up &= not warm_up.all()
    passes = replace(
        joined.steps, number=np.arange(count), typical=~warm_up, warm_up=warm_up, unsure=np.zeros(count, bool)
    )
    warnings = tuple(
        StepsFound(count, "sequence", "", one.share_outside) if isinstance(one, StepsFound) else one
        for one in profile.capture.warnings
    )
    set_aside = profile.warm_up + int(passes.duration[warm_up].sum() - steps.duration[steps.warm_up].sum())
    return replace(joined, capture=replace(profile.capture, warnings=warnings), steps=passes, warm_up=set_aside)


def _joined(profile: Profile, into: np.ndarray) -> Profile:
    """Add up neighbouring steps. `into` has the new row of each."""
    steps, costs, count = profile.steps, profile.costs, int(into[-1]) + 1
    tables: dict[str, Any] = {
        name: replace(table, step=np.where(table.step >= 0, into[table.step], -1).astype(table.step.dtype))
        for name in ("costs", "idle", "host_times", "collectives")
        if len(table := getattr(profile, name))
    }
    place = np.unique((costs.step.astype(np.int64) << 32) + costs.position, return_inverse=True)[1]
    tables["costs"] = replace(tables["costs"], position=np.where(costs.position >= 0, place, -1).astype(np.int32))
    summed = {name: sum_by(into, getattr(steps, name), count).clip(-1) for name in (*_SUMMED, "duration")}
    return replace(profile, steps=replace(steps.take(np.searchsorted(into, np.arange(count))), **summed), **tables)
