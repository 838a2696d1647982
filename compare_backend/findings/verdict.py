"""Chooses the verdict on timing. The step decides first, then device time, and then the net change of the findings."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal

from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.step import StepChanges
from compare_backend.model.frozen import Frozen
from compare_backend.statistics.thresholds import USUAL_DRIFT
from compare_backend.statistics.totals import Change

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive"]


class Ground(Enum):
    """What the timing's verdict rests on."""

    STEP = auto()
    PHASE = auto()
    DEVICE = auto()
    COMMUNICATION = auto()
    FINDING = auto()
    NO_GAIN = auto()  # the device has less to do, but the step measured no shorter
    UNKNOWN = auto()  # a total changed, but the evidence does not confirm it
    CONFLICT = auto()  # a part is shown slower, but the step measured no longer
    UNFIT = auto()
    NOTHING = auto()


class TimingVerdict(Frozen):
    verdict: Verdict
    ground: Ground


UNFIT = TimingVerdict("inconclusive", Ground.UNFIT)


def timing_verdict(changes: StepChanges, findings: Sequence[Finding]) -> TimingVerdict:
    """Apply the first rule that fits. `docs/findings.md` lists the rules in the same order."""
    step, device = changes.step, changes.device
    if step.is_shown:
        return TimingVerdict("regressed" if step.answer == "slower" else "improved", Ground.STEP)
    if any(phase and phase.answer == "slower" for phase in changes.phases.values()):
        return TimingVerdict("regressed", Ground.PHASE)
    # The profiler adds to whatever the host does, so what it shows there counts only if the true step bears it out.
    longer = round(step.diff) > (step.floor if changes.profiled else 0)
    on_device, on_host = _net_changes(changes, findings)
    if device.answer == "slower" and (longer or not (changes.on_cpu and changes.profiled)):
        return TimingVerdict("regressed", Ground.DEVICE)
    if changes.busy.answer == "slower" and longer:
        return TimingVerdict("regressed", Ground.COMMUNICATION)
    net, floor = on_device + on_host, step.floor if on_host and not changes.on_cpu else changes.net.floor
    has_worse = any(finding.timing in WORSE for finding in findings)
    if has_worse and net > floor and (longer or (on_device > floor and device.diff > 0)):
        return TimingVerdict("regressed", Ground.FINDING)
    if any(total.may_be_slower for total in unknown_totals(changes).values()):
        return TimingVerdict("inconclusive", Ground.UNKNOWN)
    only_under_profiler = changes.in_turns and step.answer == "same" and on_device <= floor
    if has_worse and net > floor and not only_under_profiler:
        return TimingVerdict("inconclusive", Ground.CONFLICT)
    if device.answer == "faster" or net < -floor:
        if round(step.diff) >= (-step.floor if changes.profiled else 1):
            return TimingVerdict("unchanged", Ground.NO_GAIN)
        return TimingVerdict("improved", Ground.DEVICE if device.answer == "faster" else Ground.FINDING)
    if unknown_totals(changes):
        return TimingVerdict("inconclusive", Ground.UNKNOWN)
    return TimingVerdict("unchanged", Ground.NOTHING)


def unknown_totals(changes: StepChanges) -> dict[str, Change]:
    """Return the totals whose change is in doubt and so prevents a verdict, by name."""
    phases = {phase.name.lower(): one for phase, one in changes.phases.items() if one and one.may_be_slower}
    totals = {"step": changes.step, **{name: one for name, one in phases.items() if not one.is_drift}}
    if not changes.on_cpu:  # a CPU's is only the step without its gaps
        totals["device"] = changes.device
    return {name: total for name, total in totals.items() if total.answer == "unknown"}


def _net_changes(changes: StepChanges, findings: Sequence[Finding]) -> tuple[float, float]:
    """Sum up what the confirmed findings add to the step: first those on the device, then those on the host."""
    shown = [finding for finding in findings if finding.timing in (*WORSE, *BETTER) and not finding.hidden]
    costs = [finding.cost or 0 for finding in shown if finding.kind != "idle"]
    on_host, net = _net_on_host([finding.cost or 0 for finding in shown if finding.kind == "idle"]), changes.net
    if changes.on_cpu:
        work = _net_on_host(costs)
        return (0, work + on_host) if changes.profiled else (work, on_host)
    if changes.phases:  # each finding is about the steps of its own phase
        return sum(costs), on_host
    goes_both_ways = bool(costs) and min(costs) < 0 < max(costs)
    if goes_both_ways or (net.is_shown and (changes.device.is_shown or on_host)):
        return net.diff * net.is_shown, on_host
    # Parts that are too small to be findings may cancel those that are.
    return min(max(sum(costs), min(net.low, 0)), max(net.high, 0)), on_host


def _net_on_host(costs: Sequence[float]) -> float:
    """Sum the costs, but return 0 if gains and losses differ by no more than the host usually drifts."""
    gain, loss = (sum(max(sign * cost, 0) for cost in costs) for sign in (-1, 1))
    return 0 if abs(loss - gain) < USUAL_DRIFT * min(gain, loss) else loss - gain


def overall_verdict(timing: Verdict | None, accuracy: Verdict | None) -> Verdict:
    """Combine the verdicts on timing and accuracy into the worse of the two. None means that it was not compared."""
    order: tuple[Verdict, ...] = ("regressed", "inconclusive", "improved", "unchanged")
    return next((verdict for verdict in order if verdict in (timing, accuracy)), "inconclusive")
