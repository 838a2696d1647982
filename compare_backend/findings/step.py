"""Measures how the totals changed: the step, its device time, and each phase of a serving engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.fitness.notices import IgnoredTime, MixOfBatches, TimeBetweenSteps
from compare_backend.findings.host.changes import HostChanges
from compare_backend.findings.unprofiled import unprofiled_change
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.columns import sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind, Phase
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.sampling import Sampling
from compare_backend.statistics.thresholds import CPU_DRIFT_FACTOR, DEVICE_NOISE_SHARE, HOST_DRIFT_FACTOR, WILD_STEP
from compare_backend.statistics.totals import Change, HostEvidence, drifting_change, steady_change

_LONG_PAUSE = 0.1  # of the step; more time between steps than this is worth a warning
_UNMATCHED = 0.01  # of a run's time; likewise for serving batches that the other run lacks


class StepChanges(Frozen):
    """The change in each total, from which the verdict and the gates are decided."""

    step: Change
    device: Change
    busy: Change  # the step without its idle time, whose jitter can drown a change in communication
    net: Change  # `busy` again, but judged by the smaller floor that applies to one module or kernel
    phases: dict[Phase, Change | None]  # None: no batch of that phase is in both runs
    steps: int  # of the side that has fewer
    on_cpu: bool
    profiled: Change | None = None  # the traces' step, if `step` was timed without the profiler
    in_turns: bool = False  # and in processes that took turns, which leaves the host no room to drift


def step_changes(
    pair: ProfilePair, findings: Sequence[Finding], host: HostChanges, ignoring: Levels | None = None
) -> StepChanges:
    """Judge every total. The findings tell a real change from drift, and `ignoring` leaves out ignored modules."""
    split = _split(pair, ignoring)
    totals = _Totals(pair, pair.sampling, split, [f for f in findings if f.serving == Phase.NONE], host)
    phases: dict[Phase, Change | None] = {}
    for phase in list(Phase)[1:] if pair.serves else ():
        chosen = both(lambda side, phase=phase: pair[side].steps.phase == phase)  # type: ignore[misc]
        if any(map(np.any, chosen)):
            alike, own = pair.sampling.only(chosen), [f for f in findings if f.serving == phase]
            meets = pair.batches_meet and len(alike.steps[0])
            phases[phase] = _Totals(pair, alike, split, own, host).step() if meets else None
    step, fewest = totals.step(), min(map(len, pair.sampling.steps))
    changes = StepChanges(step, totals.device, totals.busy, totals.net(), phases, fewest, pair.on_cpu)
    if ignoring or not (unprofiled := unprofiled_change(pair, totals.step_evidence)):
        return changes
    return replace(changes, step=unprofiled.change, profiled=step, in_turns=unprofiled.in_turns)


class _Split(Frozen):
    """Each step's time in nanoseconds. Device work, exposed collectives and idle time sum to the step."""

    device: Both[np.ndarray]
    exposed: Both[np.ndarray]
    idle: Both[np.ndarray]
    collectives: Both[np.ndarray]  # exposed or not

    @property
    def busy(self) -> Both[np.ndarray]:
        return both(lambda side: self.device[side] + self.exposed[side])

    @property
    def step(self) -> Both[np.ndarray]:
        return both(lambda side: self.busy[side] + self.idle[side])


def _split(pair: ProfilePair, ignoring: Levels | None) -> _Split:
    kept = both(
        lambda side: ignoring.of_site[side] != Level.IGNORED if ignoring else np.ones(len(pair[side].sites), bool)
    )
    collective = both(lambda side: pair[side].sites.kind == Kind.COMMUNICATION)

    def idle_time(side: int) -> np.ndarray:
        idle = pair[side].idle
        left_out = ignoring.ignored_modules[pair.module_pairs.rows[side][idle.module]] if ignoring else False
        return sum_by(idle.step, np.where(left_out, 0, idle.wall), len(pair[side].steps))

    return _Split(
        both(lambda side: pair[side].by_step(pair[side].costs.wall, kept[side] & ~collective[side])),
        both(lambda side: pair[side].by_step(pair[side].costs.wall, kept[side] & collective[side])),
        both(idle_time),
        both(lambda side: pair[side].by_step(pair[side].costs.busy, collective[side])),
    )


class _Totals(Frozen):
    """Judges the totals over some of the steps, such as the decode steps, with the findings on those steps."""

    pair: ProfilePair
    sampling: Sampling
    split: _Split
    findings: Sequence[Finding]
    host: HostChanges

    def step(self) -> Change:
        return self._judged(self.split.step, self.step_evidence)

    @cached_property
    def device(self) -> Change:
        return self._judged(self.split.device, self._cpu_evidence(self.split.device) if self.pair.on_cpu else None)

    @cached_property
    def busy(self) -> Change:
        if self.pair.on_cpu:
            return self._judged(self.split.busy, self._cpu_evidence(self.split.busy), self._floor(self.split.step))
        change, waited = self._judged(self.split.busy, None, self._floor(self.split.step)), self._for_other_ranks()
        return replace(change.without(waited), drift=waited)  # that wait follows the hosts' speed, as drift does

    def net(self) -> Change:
        return self._judged(self.split.busy, None, self.pair.least_change).without(self._for_other_ranks())

    @cached_property
    def step_evidence(self) -> HostEvidence:
        """Divide the step's change into what findings confirm, what is in doubt, and what may be the host's drift."""
        on_host = [finding for finding in self.findings if finding.kind == "idle"]
        shown, doubted = _cost(on_host, (*WORSE, *BETTER)), _cost(on_host, ("unknown",))
        drift = self._diff(self.split.idle) - shown - doubted
        if self.pair.on_cpu:
            work = self._cpu_evidence(self.split.busy)
            shown, drift = shown + work.shown, drift + work.drift
        else:
            busy, device = self.busy, self.device
            shown += busy.diff - busy.drift if busy.is_shown else device.diff * device.is_shown
            drift += busy.drift
        return replace(self._evidence(self.split.step, shown, drift), doubted=doubted)

    def _cpu_evidence(self, times: Both[np.ndarray]) -> HostEvidence:
        """Where the CPU is the device, treat any change that no finding confirms as possible drift."""
        shown = _cost([finding for finding in self.findings if finding.kind != "idle"], (*WORSE, *BETTER))
        return self._evidence(times, shown, self._diff(times) - shown)

    def _evidence(self, times: Both[np.ndarray], shown: float, drift: float) -> HostEvidence:
        base, comparison = (profile.capture.options for profile in self.pair)
        same_options = all(comparison.get(option, value) == value for option, value in base.items())
        shows_calls = same_options and all(profile.host_times.own.any() for profile in self.pair)
        samples = self._samples(times)
        return HostEvidence(
            shown,
            drift,
            factor=self.host.factor,
            same_calls=self.host.same_calls or not shows_calls,
            same_options=same_options,
            has_wild_step=bool(samples[1].max() > WILD_STEP * samples[0].max()),
            drifts_to=CPU_DRIFT_FACTOR if self.pair.on_cpu else HOST_DRIFT_FACTOR,
        )

    def _for_other_ranks(self) -> float:
        """Estimate how much of the change in exposed communication is only waiting for other ranks' hosts.

        Where a host holds its own device up, the other ranks' hosts hold up its collectives by about as much.
        """
        exposed, idle = self._diff(self.split.exposed), self._means(self.split.idle)
        sign = float(np.sign(exposed))
        return sign * max(min(sign * exposed, sign * self._diff(self.split.collectives), max(idle)), 0)

    def _judged(self, times: Both[np.ndarray], host: HostEvidence | None, floor: float | None = None) -> Change:
        estimator = partial(self.sampling.estimate, self._samples(times))
        floor = self._floor(times) if floor is None else floor
        return drifting_change(estimator, floor, host) if host else steady_change(estimator, floor)

    def _floor(self, times: Both[np.ndarray]) -> float:
        return self.pair.chosen_floors.of_totals * min(self._means(times))

    def _diff(self, times: Both[np.ndarray]) -> float:
        base, comparison = self._means(times)
        return comparison - base

    def _means(self, times: Both[np.ndarray]) -> Both[float]:
        base, comparison = self.sampling.means(self._samples(times))
        return float(base), float(comparison)

    def _samples(self, times: Both[np.ndarray]) -> Both[np.ndarray]:
        return both(lambda side: times[side][self.sampling.steps[side]])


def _cost(findings: Sequence[Finding], timings: tuple[str, ...]) -> float:
    """Sum up what the findings with one of these timings add to the step."""
    return sum(finding.cost or 0 for finding in findings if finding.timing in timings)


def step_notices(pair: ProfilePair, measured: StepChanges, judged: StepChanges) -> Iterator[Notice]:
    """Warn of time that the step's figure leaves out: ignored modules, pauses between steps, and unmatched batches."""
    step = measured.profiled or measured.step
    if abs(ignored := step.diff - (judged.profiled or judged.step).diff) > pair.least_change:
        yield IgnoredTime(ignored)
    pauses = both(
        lambda side: float(pair.sampling.weights[side] @ pair[side].steps.pause_before[pair.sampling.steps[side]])
    )
    if max(pauses) > _LONG_PAUSE * min(step.base, step.comparison):
        yield TimeBetweenSteps(pauses)
    if pair.batches_meet:
        own_mix, left_out = float(pair[1].steps.duration[pair[1].steps.typical].mean()), unmatched_shares(pair)
        if max(left_out) > _UNMATCHED or abs(own_mix - step.comparison) > DEVICE_NOISE_SHARE * own_mix:
            yield MixOfBatches(own_mix, step.comparison, left_out)


def unmatched_shares(pair: ProfilePair) -> Both[float]:
    """Return the share of each side's time that is in serving batches which the other side lacks."""
    durations = both(lambda side: pair[side].steps.duration * pair[side].steps.typical)
    return both(
        lambda side: 1 - float(durations[side][pair.sampling.steps[side]].sum() / max(durations[side].sum(), 1))
    )
