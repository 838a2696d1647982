"""Adds to a finding on a collective whether the waiting for other ranks changed, or the transfer itself."""

from __future__ import annotations

from dataclasses import replace
from math import isnan

from compare_backend.findings.finding import Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.reasons import IncludesWaiting
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.profiles.building.collectives import CollectiveSplit, StepSplits


class WaitingAndTransfer(Notice, frozen=True):
    """How a collective's time divides into waiting and transfer in each run."""

    splits: tuple[CollectiveSplit, CollectiveSplit]


def with_splits(outcome: Outcome, splits: Both[StepSplits]) -> Outcome:
    """Put the splits into the outcome and its findings. In a job this is done again once every rank has been read."""

    def explained(finding: Finding) -> Finding:
        base, comparison = (own.get((str(finding.subject), finding.serving)) for own in splits)
        if not (base and comparison) or (isnan(base.wait + comparison.wait) and isnan(base.size + comparison.size)):
            return finding
        reasons = (
            WaitingAndTransfer((base, comparison)) if isinstance(one, IncludesWaiting | WaitingAndTransfer) else one
            for one in finding.reasons
        )
        return replace(finding, reasons=tuple(reasons))

    return replace(
        outcome,
        runs=both(lambda side: replace(outcome.runs[side], collectives=splits[side])),
        findings=[explained(one) if one.kind == "communication" else one for one in outcome.findings],
    )


def changes_of(finding: Finding) -> tuple[float, float]:
    """Return the change in a collective's waiting and in its transfer. They are NaN if unknown."""
    for reason in finding.reasons:
        if isinstance(reason, WaitingAndTransfer):
            base, comparison = reason.splits
            return comparison.wait - base.wait, comparison.transfer - base.transfer
    return float("nan"), float("nan")
