"""Judges text generation: finds the first token that differs, and a fault that begins only in a late call."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from compare_backend.accuracy import limits
from compare_backend.accuracy.diagnosis.faults import LateJump, Off
from compare_backend.accuracy.diagnosis.notices import DifferentInputs, TokenDiffers, TokensAgree, TokensPartLate
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, added_failure, place_of
from compare_backend.accuracy.dumps.dump import Key, ModuleCall, TensorRole
from compare_backend.accuracy.dumps.step_facts import STORED_CALLS
from compare_backend.accuracy.measuring.generation import Generation, LateErrors
from compare_backend.accuracy.measuring.measurements import Measurements, Rows
from compare_backend.model.notice import Notice

_JUST_BEFORE = 8  # tensors


def judge_generation(measured: Measurements, found: Diagnosis) -> Diagnosis:
    generation = measured.generation
    if generation is None:
        return Diagnosis()
    late = (
        _late_fault(measured, found.rows, generation.late) if generation.late and not found.quantised else Diagnosis()
    )
    if generation.generates:
        return late | _tokens(measured, generation, found | late)
    if generation.divergence and not (found.origins or late.origins):
        module = measured.facts[1].outer_calls[generation.shared_calls].module
        return Diagnosis(unfit=DifferentInputs(Key(ModuleCall(module, generation.shared_calls), TensorRole.INPUT).name))
    return late


def _tokens(measured: Measurements, generation: Generation, found: Diagnosis) -> Diagnosis:
    """Report whether the generated tokens agree and, if not, where they part and whether rounding explains it."""
    (ours, theirs), shared = (facts.outer_calls for facts in measured.facts), generation.shared_calls
    total, number = (sum(bool(call.top) for call in calls) for calls in (ours, ours[:shared]))
    tops = zip(ours[shared - 1].top, theirs[shared - 1].top, strict=False)
    likeliest = next(((first, second) for first, second in tops if first != second), None)
    if not generation.divergence and not likeliest:
        return Diagnosis(highlights=(TokensAgree(number),))
    rounded = any(row.max_difference for key, row in found.rows.items() if key.role is TensorRole.OUTPUT)
    rounded |= bool(generation.late and generation.late.errors.any())
    unfit: Notice | None = None
    if not rounded and not likeliest and shared < min(len(ours), len(theirs)):  # the sampler chose otherwise
        unfit = DifferentInputs(f"generated token {number}")
    elif generation.one_has_cache and shared > STORED_CALLS and not found.any_failed:
        unfit = TokensPartLate(number)
    by_rounding = rounded and not found.any_failed and not unfit
    return Diagnosis(highlights=(TokenDiffers(number, total, likeliest, by_rounding),), unfit=unfit)


def _late_fault(measured: Measurements, rows: Rows, late: LateErrors) -> Diagnosis:
    """Find the first late tensor whose error jumps, over both its own earlier calls and the tensors just before it.

    After a module's first `STORED_CALLS` calls only a sketch of each tensor is stored, so the errors are estimates.
    """
    history: dict[tuple[str, str, str], float] = defaultdict(float)
    for key, row in rows.items():
        series = key.call.module, key.role.value, key.slot
        history[series] = max(history[series], row.severity)
    usual = np.array([history[series[:3]] for series in late.series])
    errors, limit = late.errors, measured.options.max_relative_error
    limit = measured.precision.rounding if limit is None else limit
    for place in np.flatnonzero(errors > np.maximum(limit, limits.LATE_GROWTH * usual[late.places[:, 0]])):
        before = float(errors[max(place - _JUST_BEFORE, 0) : place].max(initial=0.0))
        module, role, slot, owner = late.series[late.places[place, 0]]
        if errors[place] <= limits.LATE_GROWTH * before or measured.options.ignores(owner):
            continue
        if owner in measured.modules_with_routing and before:
            break  # a sketch cannot tell a fault from a choice that rounding flipped
        key = Key(ModuleCall(module, int(late.places[place, 1])), TensorRole(role), slot)
        off = Off(float(errors[place])) if np.isfinite(errors[place]) else Off(None, "a NaN or Inf")
        row = added_failure(measured, key, Remark.SKETCH, off.error)
        return Diagnosis({key: row}, {owner: Origin(key, LateJump(place_of(key, owner), off))})
    return Diagnosis()
