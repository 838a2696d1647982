"""Generation: the first token that differs, and a fault that shows only after the calls that are stored."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.checks.comparison import percent
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.notices import DifferentInputs, TokenDiffers, TokensAgree
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.dumps.dump import ROOT_KEY, Call, Key, Role
from compare_backend.accuracy.dumps.step_facts import LateCalls, OuterCall
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps

_GROWTH = 4.0  # over the same tensor's earlier calls, and over what came just before; a sketch is off by about a fifth
_JUST_BEFORE = 8  # tensors


class Divergence(NamedTuple):
    calls: int  # how many outer calls were fed the same tokens
    generated: bool  # whether the next one's come from the model, and not from another batch


def find_divergence(paired: PairedDumps) -> Divergence | None:
    """Runs whose very first inputs differ have none: they are not comparable at all."""
    if not (paired.base.step and paired.comparison.step):
        return None
    ours, theirs = paired.base.step.facts.outer_calls, paired.comparison.step.facts.outer_calls
    for place, (first, second) in enumerate(zip(ours, theirs, strict=False)):
        if paired.rename(first.module) != second.module:
            return None
        if any(first.integers[slot] != second.integers[slot] for slot in first.integers.keys() & second.integers):
            return Divergence(place, _continues(ours[place - 1], first)) if place else None
    shorter, longer = sorted((ours, theirs), key=len)
    if shorter and len(shorter) < len(longer) and _continues(longer[len(shorter) - 1], longer[len(shorter)]):
        return Divergence(len(shorter), True)
    return None


def calls_before_divergence(paired: PairedDumps) -> set[Call] | None:
    """After it the two runs continue different texts."""
    divergence = find_divergence(paired)
    if not (divergence and divergence.generated and paired.base.tree and paired.comparison.tree):
        return None
    trees = paired.rename.tree(paired.base.tree), paired.comparison.tree
    outer = [
        [tree] if len(dump.step.facts.outer_calls) == 1 else tree.children
        for tree, dump in zip(trees, (paired.base, paired.comparison), strict=True)
        if dump.step
    ]
    return {node.call for nodes in outer for top in nodes[: divergence.calls] for node, _ in top.walk()}


def judge_generation(case: Case, routing_modules: set[str]) -> None:
    if not case.both_recorded:
        return
    ours, theirs = (facts.outer_calls for facts in case.facts)
    divergence = find_divergence(case.paired)
    shared = divergence.calls if divergence else min(len(ours), len(theirs))
    late_error = _judge_late_calls(case, shared, routing_modules)
    if divergence and not divergence.generated:
        if not case.blame.origins:
            case.unfit = DifferentInputs(Key(Call(theirs[shared].module, shared), Role.INPUT).name)
        return
    if not any(map(_continues, ours, ours[1:])) and not divergence:
        return
    total, number = (sum(bool(call.top) for call in calls) for calls in (ours, ours[:shared]))
    tops = zip(ours[shared - 1].top, theirs[shared - 1].top, strict=False)
    likeliest = next(((first, second) for first, second in tops if first != second), None)
    if not divergence and not likeliest:
        case.highlights.append(TokensAgree(number))
        return
    rounded = late_error or any(row.max_difference for key, row in case.results.items() if key.role is Role.OUTPUT)
    if not rounded and not likeliest and shared < min(len(ours), len(theirs)):  # the sampler chose otherwise
        case.unfit = DifferentInputs(f"generated token {number}")
    by_rounding = bool(rounded) and not any(row.failed for row in case.results.values())
    case.highlights.append(TokenDiffers(number, total, likeliest, by_rounding))


def _continues(call: OuterCall, following: OuterCall) -> bool:
    """After logits, the model is given one token, or one more than before."""
    lengths = ((length, call.integers.get(slot, (0, 0))[1]) for slot, (_, length) in following.integers.items())
    return bool(call.top) and any(length in (1, before + 1) for length, before in lengths)


def _judge_late_calls(case: Case, shared: int, routing_modules: set[str]) -> bool:
    """Names the first late tensor whose error jumps. Returns whether any differs at all."""
    ours, theirs = (dump.step and dump.step.late for dump in (case.paired.base, case.paired.comparison))
    if not (ours and theirs) or case.blame.differing_inputs:
        return False
    index, errors = _late_errors(case, ours, theirs, shared)
    history: dict[tuple[str, str, str], float] = defaultdict(float)
    for key, row in case.results.items():
        series = key.call.module, key.role.value, key.slot
        history[series] = max(history[series], row.severity)
    usual = np.array([history[series[:3]] for series in theirs.series])
    limit = case.options.max_relative_error
    limit = case.precision.rounding if limit is None else limit
    for place in np.flatnonzero(errors > np.maximum(limit, _GROWTH * usual[index[:, 0]])):
        before = float(errors[max(place - _JUST_BEFORE, 0) : place].max(initial=0.0))
        module, role, slot, owner = theirs.series[index[place, 0]]
        if errors[place] <= _GROWTH * before or case.options.ignores(owner):
            continue
        if owner in routing_modules and before:  # a sketch cannot tell a fault from a choice that rounding flipped
            break
        key, error = Key(Call(module, int(index[place, 1])), Role(role), slot), float(errors[place])
        wrong = f"is off by about {percent(error)}" if np.isfinite(error) else "has a NaN or Inf"
        case.add_failure(key, f"by a sketch of its values, it {wrong}", error if np.isfinite(error) else None)
        subject = "Its output" if key.role is Role.OUTPUT else f"What its own code passes to {module or ROOT_KEY}"
        reason = f"{subject} {wrong} in call {key.call.number + 1}, and agrees in the calls before"
        case.blame.origins.setdefault(owner, Origin(key, before, True, reason))
        break
    return bool(errors.any())


def _late_errors(case: Case, ours: LateCalls, theirs: LateCalls, shared: int) -> tuple[np.ndarray, np.ndarray]:
    """The comparison's index rows that the base has too, in execution order, and each one's relative error."""
    number_of, rename = {series[:3]: number for number, series in enumerate(theirs.series)}, case.paired.rename
    renumbered = np.array([number_of.get((rename(module), role, slot), -1) for module, role, slot, _ in ours.series])
    same_series = np.array([number_of[series[:3]] for series in theirs.series])
    base_index, index = ours.index.values(), theirs.index.values()
    identities = [
        (series[rows[:, 0]].astype(np.int64) << 32) + rows[:, 1]
        for series, rows in ((renumbered, base_index), (same_series, index))
    ]
    _, base_rows, rows = np.intersect1d(*identities, return_indices=True)
    order = np.argsort(rows)
    order = order[index[rows[order], 2] < shared]
    base, comparison = ours.sketches.values()[base_rows[order]], theirs.sketches.values()[rows[order]]
    with np.errstate(all="ignore"):
        errors = np.linalg.norm(comparison - base, axis=1) / np.linalg.norm(base, axis=1)
    unmatched = np.isfinite(base).all(axis=1) != np.isfinite(comparison).all(axis=1)
    return index[rows[order]], np.where(unmatched, np.inf, np.where(np.isnan(errors), 0.0, errors))
