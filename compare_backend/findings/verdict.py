"""The verdict: the first rule that applies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.step import StepChanges

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive"]


class Ground(Enum):
    """What the timing's verdict rests on."""

    STEP = auto()
    PHASE = auto()
    DEVICE = auto()
    COMMUNICATION = auto()
    FINDING = auto()
    HOST_SETS_PACE = auto()  # the device has less to do, but the steps measured longer
    NOTHING = auto()


@dataclass(frozen=True)
class TimingVerdict:
    verdict: Verdict
    ground: Ground


def timing_verdict(changes: StepChanges | None, findings: Sequence[Finding]) -> TimingVerdict:
    """Without `changes`, by the findings alone."""
    timings = {finding.timing for finding in findings if not finding.hidden}
    longer = changes is not None and round(changes.step.diff) > 0
    if changes:
        if changes.step.direction != "same":
            return TimingVerdict("regressed" if longer else "improved", Ground.STEP)
        if any(phase and phase.direction == "slower" for phase in changes.phases.values()):
            return TimingVerdict("regressed", Ground.PHASE)
        if changes.device.direction == "slower":
            return TimingVerdict("regressed", Ground.DEVICE)
        if changes.busy.direction == "slower" and longer:
            return TimingVerdict("regressed", Ground.COMMUNICATION)
        if changes.device.direction == "faster":
            return _gain(Ground.DEVICE, longer)
    if timings.intersection(WORSE):
        return TimingVerdict("regressed", Ground.FINDING)
    return _gain(Ground.FINDING, longer) if timings.intersection(BETTER) else TimingVerdict("unchanged", Ground.NOTHING)


def _gain(ground: Ground, steps_measured_longer: bool) -> TimingVerdict:
    return (
        TimingVerdict("unchanged", Ground.HOST_SETS_PACE)
        if steps_measured_longer
        else TimingVerdict("improved", ground)
    )


def overall_verdict(timing: Verdict | None, accuracy: Verdict | None) -> Verdict:
    """None is a half that the runs do not hold; "inconclusive" one that is unfit to judge."""
    order: tuple[Verdict, ...] = ("regressed", "inconclusive", "improved", "unchanged")
    return next((verdict for verdict in order if verdict in (timing, accuracy)), "inconclusive")
