"""`--fail_on`: conditions that fail a CI job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compare_backend.findings.outcome import Outcome
from compare_backend.model.notice import Notice
from compare_backend.statistics.totals import Change


@dataclass(frozen=True)
class Gate:
    """A gate that lacks data, or whose data is unfit, has neither passed nor failed."""

    given: str  # `step:3%`
    kind: str
    failed: bool = False
    has_data: bool = True
    unfit: Notice | None = None
    growth: float | None = None  # for a budget, the measured change as a share of the base
    within_noise: bool = False
    drift_could_explain: bool = False


def judge_gates(outcome: Outcome, gates: Sequence[str]) -> list[Gate]:
    """A rank that was not compared fails every gate."""
    unjudged = any(rank.is_gap for rank in outcome.ranks)
    judged = (_judged(outcome, given) for given in dict.fromkeys(gates))
    return [replace(gate, failed=gate.failed or unjudged) for gate in judged]


def _judged(outcome: Outcome, given: str) -> Gate:
    kind, _, percent = given.partition(":")
    gate, tensors, budget = Gate(given, kind), outcome.tensors, float(percent.removesuffix("%") or 0) / 100
    if kind == "accuracy":
        has_data = bool(tensors.compared or tensors.failed or tensors.unfit)
        return replace(gate, failed=outcome.inaccurate or tensors.missing > 0, has_data=has_data, unfit=tensors.unfit)
    if kind == "memory":
        base, comparison = (run.peak_memory for run in outcome.runs)
        if not (base and comparison):
            return replace(gate, has_data=False)
        return replace(gate, failed=comparison > base * (1 + budget), growth=comparison / base - 1)
    if outcome.timed is None or outcome.timing_unfit:
        return replace(gate, has_data=outcome.timed is not None, unfit=outcome.timing_unfit)
    if kind == "slower":
        return replace(gate, failed=outcome.slower)
    every = [rank.judged for rank in outcome.ranks if rank.judged] or [outcome.timed.judged]
    budgeted = (_budget(gate, getattr(changes, kind), budget) for changes in every)
    return max(budgeted, key=lambda one: (one.failed, one.growth))


def _budget(gate: Gate, change: Change, budget: float) -> Gate:
    growth = change.diff / max(change.base, 1)
    return replace(
        gate,
        failed=growth > budget and change.diff > change.scatter,
        growth=growth,
        within_noise=growth > budget and change.diff <= change.scatter,
        drift_could_explain=change.direction == "same",
    )
