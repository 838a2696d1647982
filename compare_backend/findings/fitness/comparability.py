"""Collects the warnings about what makes two runs unfair to compare, or hides time from the comparison."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from compare_backend.findings.fitness import notices
from compare_backend.findings.work.levels import Level, Levels, time_shares
from compare_backend.model.notice import Notice
from compare_backend.model.shapes import tensor_shapes
from compare_backend.model.sides import SIDES, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import STEPS_FOR_NOISE, UNEVEN_STEPS
from compare_backend.trees.steps.notices import SetAside

_SET_UP_WORTH_SAYING = 0.1  # of the shortest step
_QUEUED_WORTH_SAYING = 0.01  # this and the next two are shares of device time
_UNPLACED_WORTH_SAYING = 0.1  # in no operator, or in no module that both runs have
_DIFFERENCE_WORTH_SAYING = 0.2
_REPEATS_DIFFER = 1.1  # the ratio of their device times
_UNNAMED_DEVICES = {"GPU": "GPU", "NPU": "Ascend NPU"}


def setup_notices(pair: ProfilePair) -> Iterator[Notice]:
    """Warn of differences in how the runs were made, such as their devices, profiler options and numbers of steps."""
    base, comparison = (profile.capture for profile in pair)
    if pair.on_cpu:
        yield notices.CpuIsDevice()
    yield from _set_aside(pair)
    for side in SIDES:
        yield from (notices.OfSide(side, warning) for warning in pair[side].capture.warnings)
    devices = base.device, comparison.device
    if devices[0] != devices[1] and not (
        base.platform == comparison.platform and _UNNAMED_DEVICES.get(base.platform) in devices
    ):
        yield notices.RunsDiffer("device", devices)
    for difference in (
        notices.RunsDiffer("rank", (base.rank, comparison.rank)),
        notices.RunsDiffer("world size", (base.world_size, comparison.world_size)),
    ):
        if None not in difference.values and len(set(difference.values)) > 1:
            yield difference
    options = ((option, value, comparison.options.get(option, value)) for option, value in base.options.items())
    if differing := tuple(option for option in options if option[1] != option[2]):
        yield notices.OptionsDiffer(differing)
    if (steps := both(lambda side: pair[side].recorded_steps))[0] != steps[1]:
        yield notices.StepCountsDiffer(steps)
    if (serving := both(lambda side: pair[side].steps.phase.any()))[0] != serving[1]:
        yield notices.OnlyOneHas(int(serving[1]), "batches")
    for side in SIDES:
        yield from (notices.OfSide(side, hidden) for hidden in hidden_time(pair[side]))


def _set_aside(pair: ProfilePair) -> Iterator[Notice]:
    durations = both(lambda side: 0 if pair[side].cold_start else pair[side].warm_up)
    if any(durations[side] > _SET_UP_WORTH_SAYING * pair[side].steps.duration.min() for side in SIDES):
        yield SetAside(both(lambda side: int(pair[side].steps.warm_up.sum())), durations)


def hidden_time(profile: Profile) -> Iterator[Notice]:
    """Warn of device time that cannot be tied to a step, an operator or a module."""
    ledger, sites = profile.ledger, profile.sites
    queued, total = ledger.queued_before_recording, max(ledger.total, 1)
    unplaced_replay = int(profile.site_device[sites.replayed & (sites.placement < Placement.BORROWED)].sum())
    for hidden, least in (
        (notices.HiddenTime("queued", queued / total, queued), _QUEUED_WORTH_SAYING),
        (notices.HiddenTime("graph_replay", unplaced_replay / total, unplaced_replay), _UNPLACED_WORTH_SAYING),
        (
            notices.HiddenTime(
                "no_launch_recorded", (time := ledger.by_origin["no_launch_recorded"] - queued) / total, time
            ),
            _UNPLACED_WORTH_SAYING,
        ),
        (
            notices.HiddenTime("outside_operators", (time := ledger.by_origin["outside_operators"]) / total, time),
            _UNPLACED_WORTH_SAYING,
        ),
    ):
        if hidden.share > least:
            yield hidden


def pairing_notices(pair: ProfilePair, levels: Levels) -> Iterator[Notice]:
    """Warn of modules, operators and shapes that the runs do not have in common."""
    if max(levels.unpaired_modules) > _UNPLACED_WORTH_SAYING:
        yield notices.Unpaired("modules", levels.unpaired_modules)
    if levels.finest == Level.KERNEL:
        yield notices.ComparedByKernel()
        return
    if lacking := tuple(side for side in SIDES if not pair[side].has_model):
        yield notices.ComparedByOperator(lacking)
    keys = pair.operators("top_operator")
    lone = both(lambda side: (keys[side] > 0) & ~np.isin(keys[side], keys[1 - side]))
    modules_explain_it = levels.finest == Level.MODULE and max(levels.unpaired_modules) <= _UNPLACED_WORTH_SAYING
    if max(shares := time_shares(pair, lone)) > _DIFFERENCE_WORTH_SAYING and not modules_explain_it:
        yield notices.Unpaired("operators", shares)
    keys, first_input = pair.operators("operator"), pair.shape_ids(lambda dims: tensor_shapes(dims)[:1])
    shapes = both(lambda side: first_input[side][pair[side].sites.shapes])
    shaped = both(lambda side: keys[side] * (1 << 32) + shapes[side])
    weights = pair.site_time[0] * (
        (pair[0].sites.kind == Kind.COMPUTE) & (shapes[0] > 0) & np.isin(keys[0], keys[1][shapes[1] > 0])
    )
    if (
        reshaped := weights[~np.isin(shaped[0], shaped[1])].sum() / max(weights.sum(), 1)
    ) > _DIFFERENCE_WORTH_SAYING and not pair.serves:
        yield notices.ShapesDiffer(float(reshaped))


def noise_notices(pair: ProfilePair) -> Iterator[Notice]:
    """Warn of steps that are too few or too uneven to show a small change."""
    steps = pair.sampling.steps
    if not any(profile.has_steps for profile in pair):
        yield notices.NoSteps()
    for side in SIDES:
        times = np.sort(pair[side].device_wall[steps[side]])
        if (
            len(times) > STEPS_FOR_NOISE
            and times[-1 - len(times) // 4] > UNEVEN_STEPS * times[len(times) // 4]
            and not pair.serves
        ):
            yield notices.UnevenSteps(side)
        recorded = [median(pair[side].device_wall[steps[side][rows]]) for rows in pair.sampling.recordings[side]]
        if max(recorded) > _REPEATS_DIFFER * min(recorded) and not (pair.serves or pair.on_cpu):
            yield notices.OfSide(side, notices.RepeatDiffers((float(min(recorded)), float(max(recorded)))))
    if (fewest := min(map(len, steps))) < STEPS_FOR_NOISE:
        yield notices.TooFewSteps(fewest, pair.floors.own, pair.floors.whole)
