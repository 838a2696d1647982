"""Measures text generation: for how long two runs were fed the same tokens, and the errors of their late calls.

An *outer call* is a call of the model from the user's loop, of which generation makes one for each token.
A module's calls after its first 32 are *late*. They leave only a *sketch*: 16 numbers from which the relative error
between two runs can be estimated.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.dumps.dump import ModuleCall
from compare_backend.accuracy.dumps.step_facts import LateCalls, OuterCall
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps


class Divergence(NamedTuple):
    """The point from which two runs were fed different tokens."""

    calls: int  # how many outer calls were fed the same tokens
    generated: bool  # whether the next one's come from the model, and not from another batch


class LateErrors(NamedTuple):
    """The sketched tensors that both runs have, in execution order."""

    series: list[tuple[str, str, str, str]]  # as in `LateCalls`
    places: np.ndarray  # rows of its index
    errors: np.ndarray


class Generation(NamedTuple):
    """What is known about two runs' outer calls. `shared_calls` of them were fed the same tokens."""

    shared_calls: int
    divergence: Divergence | None
    generates: bool  # else the model is called once, or on batches
    one_has_cache: bool
    late: LateErrors | None


def measure_generation(paired: PairedDumps) -> Generation | None:
    base, comparison = paired.base.step, paired.comparison.step
    if not (base and comparison):
        return None
    ours, theirs = base.facts.outer_calls, comparison.facts.outer_calls
    divergence, cached = find_divergence(paired), one_has_cache(paired)
    shared = divergence.calls if divergence else min(len(ours), len(theirs))
    late = _late_errors(paired, base.late, comparison.late, shared) if base.late and comparison.late else None
    generates = divergence.generated if divergence else any(map(_continues, ours, ours[1:]))
    return Generation(shared, divergence, generates, cached, None if cached else late)


def one_has_cache(paired: PairedDumps) -> bool:
    """Tell whether only one run has a key-value cache, and so is fed one token where the other gets the whole text."""
    calls = [dump.step.facts.outer_calls[:2] if dump.step else [] for dump in (paired.base, paired.comparison)]
    if not all(len(side) == 2 and side[0].top and all("" in call.integers for call in side) for side in calls):
        return False
    prompts, following = ({side[place].integers[""][1] for side in calls} for place in (0, 1))
    return len(prompts) == 1 and following == {1, max(prompts) + 1}


def find_divergence(paired: PairedDumps) -> Divergence | None:
    """Find the first outer call whose tokens differ.

    Return None if there is none, or if it is the very first, since such runs are not comparable at all.
    """
    if not (paired.base.step and paired.comparison.step):
        return None
    ours, theirs = paired.base.step.facts.outer_calls, paired.comparison.step.facts.outer_calls
    cached = one_has_cache(paired)
    for place, (first, second) in enumerate(zip(ours, theirs, strict=False)):
        if paired.rename(first.module) != second.module:
            return None
        if not (cached and place):
            same = all(
                first.integers[slot] == second.integers[slot] for slot in first.integers.keys() & second.integers
            )
        elif first.newest and second.newest:
            same = first.newest == second.newest
        else:  # an older recording tells only the likeliest tokens
            same = ours[place - 1].top == theirs[place - 1].top
        if not same:
            return Divergence(place, _continues(ours[place - 1], first)) if place else None
    shorter, longer = sorted((ours, theirs), key=len)
    if shorter and len(shorter) < len(longer) and _continues(longer[len(shorter) - 1], longer[len(shorter)]):
        return Divergence(len(shorter), True)
    return None


def calls_before_divergence(paired: PairedDumps) -> set[ModuleCall] | None:
    """Return the module calls made before two generated texts part, or None if they never do."""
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


def _continues(call: OuterCall, following: OuterCall) -> bool:
    """Tell whether `following` is the next step of generation: it takes one token, or one more than `call` did."""
    lengths = ((length, call.integers.get(slot, (0, 0))[1]) for slot, (_, length) in following.integers.items())
    return bool(call.top) and any(length in (1, before + 1) for length, before in lengths)


def _late_errors(paired: PairedDumps, ours: LateCalls, theirs: LateCalls, shared: int) -> LateErrors:
    """Pair the two runs' sketches by tensor and call number, and estimate each pair's relative error."""
    number_of, rename = {series[:3]: number for number, series in enumerate(theirs.series)}, paired.rename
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
    errors = np.where(unmatched, np.inf, np.where(np.isnan(errors), 0.0, errors))
    return LateErrors(theirs.series, index[rows[order]], errors)
