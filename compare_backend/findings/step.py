"""Whether the step changed, and its device time, and each phase of a serving engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compare_backend.findings.finding import Finding
from compare_backend.findings.levels import Level, Levels
from compare_backend.findings.notices import IgnoredTime, MixOfBatches, OddStep, OfSide, TimeBetweenSteps
from compare_backend.model.columns import sum_by
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind, Phase
from compare_backend.profiles.pair import ProfilePair
from compare_backend.statistics.parts import Changes
from compare_backend.statistics.sampling import Sampling, median
from compare_backend.statistics.thresholds import DEVICE_REPEATS_TO, MUCH, NOTICEABLE
from compare_backend.statistics.totals import Change, HostEvidence, far_more_calls, host_drift, mean_change


@dataclass(frozen=True)
class StepChanges:
    step: Change
    device: Change
    busy: Change  # the step without its idle time, whose jitter can drown a change in communication
    phases: dict[Phase, Change | None]  # None: no batch of that phase is in both runs


def step_changes(pair: ProfilePair, findings: Sequence[Finding], ignoring: Levels | None = None) -> StepChanges:
    """`ignoring` leaves out the modules that the user told us to."""
    kept = both(
        lambda side: ignoring.of_site[side] != Level.IGNORED if ignoring else np.ones(len(pair[side].sites), bool)
    )
    collective = both(lambda side: pair[side].sites.kind == Kind.COMMUNICATION)

    def idle_time(side: int) -> np.ndarray:
        idle = pair[side].idle
        left_out = ignoring.ignored_modules[pair.module_pairs.rows[side][idle.module]] if ignoring else False
        return sum_by(idle.step, np.where(left_out, 0, idle.wall), len(pair[side].steps))

    idle = both(idle_time)
    device = both(lambda side: pair[side].by_step(pair[side].costs.wall, kept[side] & ~collective[side]))
    exposed = both(lambda side: pair[side].by_step(pair[side].costs.wall, kept[side] & collective[side]))
    collectives = both(lambda side: pair[side].by_step(pair[side].costs.busy, collective[side]))
    stalls = {
        1 if finding.timing == "slower" else -1
        for finding in findings
        if finding.kind == "idle" and finding.timing != "unknown"
    }

    def judged(times: Both[np.ndarray], sampling: Sampling, waits: bool) -> Change:
        change = mean_change(times, sampling)
        causes = set(_call_causes(pair, sampling)) | (stalls if waits else set())
        waited = _waited(*(mean_change(part, sampling) for part in (idle, exposed, collectives))) if waits else 0
        evidence = HostEvidence(waited, frozenset(causes), _same_overhead(pair))
        tables = both(lambda side: times[side][sampling.steps[side], None])
        medians = Changes(tables, sampling, pair.chosen_floors, 0).times()
        floor = pair.chosen_floors.of_totals * min(change.base, change.comparison)
        return replace(change, floor=floor, drift=host_drift(change, medians, evidence, sampling, pair.on_cpu))

    step, sampling = both(lambda side: device[side] + exposed[side] + idle[side]), pair.usual_sampling
    phases: dict[Phase, Change | None] = {}
    for phase in list(Phase)[1:] if pair.serves else ():
        chosen = both(lambda side, phase=phase: pair[side].steps.phase == phase)  # type: ignore[misc]
        if any(map(np.any, chosen)):
            alike = sampling.only(chosen)
            phases[phase] = judged(step, alike, True) if pair.batches_meet and len(alike.steps[0]) else None
    whole, busy = judged(step, sampling, True), mean_change(both(lambda side: device[side] + exposed[side]), sampling)
    idling, *talking = (mean_change(part, sampling) for part in (idle, exposed, collectives))
    doubt = abs(busy.diff) if pair.on_cpu else abs(_waited(idling, *talking) - idling.diff)
    return StepChanges(whole, judged(device, sampling, False), replace(busy, floor=whole.floor, drift=doubt), phases)


def _waited(idle: Change, exposed: Change, collectives: Change) -> float:
    """Where the host holds a device up, other ranks' hosts hold up its collectives, and by about as much."""
    sign = np.sign(exposed.diff)
    for_other_ranks = max(min(sign * exposed.diff, sign * collectives.diff, max(idle.base, idle.comparison)), 0)
    return idle.diff + float(sign * for_other_ranks)


def _call_causes(pair: ProfilePair, sampling: Sampling) -> Iterator[int]:
    for name in ("launches", "synchronisations"):
        calls = mean_change(both(lambda side, name=name: getattr(pair[side].steps, name)), sampling)  # type: ignore[misc]
        if all(profile.has_operators or profile.steps.launches.any() for profile in pair):
            yield far_more_calls((calls.base, calls.comparison))


def _same_overhead(pair: ProfilePair) -> bool:
    base, comparison = (profile.capture.options for profile in pair)
    return all(comparison.get(option, value) == value for option, value in base.items())


def step_notices(pair: ProfilePair, measured: StepChanges, judged: StepChanges) -> Iterator[Notice]:
    for side in SIDES:
        steps = pair[side].steps
        usual = float(median(steps.duration[pair.usual_sampling.steps[side]]))
        yield from (
            OfSide(side, OddStep(int(steps.number[odd]), float(steps.duration[odd]), usual))
            for odd in pair.odd_steps[side]
        )
    if abs(ignored := measured.step.diff - judged.step.diff) > pair.least_change:
        yield IgnoredTime(ignored)
    pauses = both(
        lambda side: float(pair.sampling.weights[side] @ pair[side].steps.pause_before[pair.sampling.steps[side]])
    )
    if max(pauses) > MUCH * min(measured.step.base, measured.step.comparison):
        yield TimeBetweenSteps(pauses)
    if pair.batches_meet:
        own_mix, left_out = float(pair[1].steps.duration[pair[1].steps.typical].mean()), unmatched_shares(pair)
        if max(left_out) > NOTICEABLE or abs(own_mix - measured.step.comparison) > DEVICE_REPEATS_TO * own_mix:
            yield MixOfBatches(own_mix, measured.step.comparison, left_out)


def unmatched_shares(pair: ProfilePair) -> Both[float]:
    """Of each side's time, what is in batches that the other lacks."""
    durations = both(lambda side: pair[side].steps.duration * pair[side].steps.typical)
    return both(
        lambda side: 1 - float(durations[side][pair.sampling.steps[side]].sum() / max(durations[side].sum(), 1))
    )
