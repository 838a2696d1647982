"""Judges the conditions of `--fail_on`, which are called gates. A gate fails, passes, or cannot be judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from compare_backend.findings.finding import WORSE
from compare_backend.findings.memory.doubts import MemoryUnseen
from compare_backend.findings.outcome import Checked, Outcome
from compare_backend.findings.step import StepChanges
from compare_backend.findings.verdict import unknown_totals
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.statistics.totals import Basis, Change


class NotShown(Notice, frozen=True):
    """A total measured longer than the gate allows, but the evidence does not confirm that it changed."""

    total: str  # `step`, `device`, or a serving phase
    growth: float
    needs: Basis
    is_masked: bool = False  # the mean is within what the gate allows, but only because the base has slow steps


_DOUBTS = NotShown, MemoryUnseen


class Gate(Frozen):
    """One condition of `--fail_on` and its result. If data is missing or unfit, it neither passes nor fails."""

    given: str  # `step:3%`
    kind: str
    failed: bool = False
    has_data: bool = True
    unfit: Notice | None = None
    growth: float | None = None  # for a budget, the measured change as a share of the base; for `kl`, the KL
    ran_out: bool = False  # of memory, so the comparison needed more than its peak shows


def judge_gates(outcome: Outcome, gates: Sequence[str]) -> list[Gate]:
    """Judge each gate. If any rank of a job could not be compared, every gate fails."""
    unjudged = any(rank.is_gap for rank in outcome.ranks)
    judged = (_judged(outcome, given) for given in dict.fromkeys(gates))
    return [replace(gate, failed=gate.failed or unjudged) for gate in judged]


def undecided_gate(gates: Sequence[Gate]) -> Gate | None:
    """Return a gate that cannot be judged, which makes the command exit with 2.

    A gate that is merely in doubt does not count if another has failed, since a failure is an answer.
    """
    failed = any(gate.failed for gate in gates)
    return next((gate for gate in gates if gate.unfit and not (failed and isinstance(gate.unfit, _DOUBTS))), None)


def _judged(outcome: Outcome, given: str) -> Gate:
    kind, _, percent = given.partition(":")
    gate, tensors, budget = Gate(given, kind), outcome.tensors, float(percent.removesuffix("%") or 0) / 100
    if kind == "accuracy":
        has_data = bool(tensors.compared or tensors.failed or tensors.unfit or outcome.training)
        failed = outcome.inaccurate or tensors.missing > 0
        return replace(gate, failed=failed, has_data=has_data, unfit=outcome.accuracy_unfit)
    if kind in ("kl", "perplexity"):
        return _quality(gate, tensors, budget if kind == "perplexity" else float(percent))
    if kind == "memory":
        return _memory(gate, outcome, budget)
    if outcome.timed is None or outcome.timing_unfit:
        return replace(gate, has_data=outcome.timed is not None, unfit=outcome.timing_unfit)
    every = [rank.judged for rank in outcome.ranks if rank.judged] or [outcome.timed.judged]
    if kind == "slower":
        return _slower(gate, outcome, every)
    budgeted = (_budget(gate, getattr(changes, kind), budget) for changes in every)
    return max(budgeted, key=lambda one: (one.failed, one.unfit is not None, one.growth))


def _quality(gate: Gate, tensors: Checked, budget: float) -> Gate:
    """Judge a budget for the KL divergence or the perplexity of the logits."""
    quality = tensors.quality
    measured = None if quality is None else quality.kl if gate.kind == "kl" else quality.perplexity_growth
    if measured is None:
        return replace(gate, has_data=tensors.unfit is not None, unfit=tensors.unfit)
    return replace(gate, failed=measured > budget, growth=measured)


def _memory(gate: Gate, outcome: Outcome, budget: float) -> Gate:
    """Judge a budget for peak memory. Bytes are counted exactly, so a measured rise needs no confirming."""
    base, comparison = (run.peak_memory for run in outcome.runs)
    if any(one.ran_out[1] for one in (outcome.memory, outcome.snapshots) if one):
        return replace(gate, failed=True, ran_out=True)
    if not (base and comparison):
        return replace(gate, has_data=False)
    growth = max(comparison / base - 1, (outcome.memory and outcome.memory.median_rise) or -1)
    if doubt := outcome.memory and outcome.memory.doubt(budget):
        return replace(gate, unfit=doubt, growth=growth)
    return replace(gate, failed=round(growth, 12) > budget, growth=growth)


def _slower(gate: Gate, outcome: Outcome, every: Sequence[StepChanges]) -> Gate:
    """Judge the gate `slower`, which fails if a total or a finding is shown slower.

    It is undecided if a total measured longer, and the host's drift cannot explain that.
    """
    totals = (total for changes in every for total in (changes.step, changes.device))
    shown = any(total.answer == "slower" for total in totals) or any(f.timing in WORSE for f in outcome.findings)
    if shown or outcome.timing_verdict == "regressed":
        return replace(gate, failed=True)
    for changes in every:
        for name, total in unknown_totals(changes).items():
            if total.may_be_slower and not total.is_drift:
                return replace(gate, unfit=NotShown(name, total.growth, total.needs, total.is_masked))
    return gate


def _budget(gate: Gate, change: Change, budget: float) -> Gate:
    """Judge a budget such as `step:3%`. A change over the budget fails if it is shown, and is otherwise undecided."""
    gate = replace(gate, growth=change.growth)
    if round(change.growth, 12) <= budget:
        # A lone slow step of the base can pull the mean within the budget while the usual step is shown to exceed it.
        if change.may_be_slower and change.low > budget * change.base:
            return replace(gate, unfit=NotShown(gate.kind, change.growth, change.needs, is_masked=True))
        return gate
    if change.is_rise_shown if budget * change.base < change.floor else change.answer == "slower":
        return replace(gate, failed=True)
    return replace(gate, unfit=NotShown(gate.kind, change.growth, change.needs))
