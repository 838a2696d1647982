"""Leaves out what two recordings hold but cannot be expected to share."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy.checks.masks import MASK_DTYPES
from compare_backend.accuracy.diagnosis.generation import calls_before_divergence
from compare_backend.accuracy.diagnosis.notices import ScalerOverflowed, ShardedDifferently, UpdateOnOneSide
from compare_backend.accuracy.dumps.dump import Role
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.notice import Notice

# These help to explain an error. An older recording lacks them, and a quantised or fused module has other ones.
_EXPLANATORY = (Role.PARAMETER, Role.OUTPUT_GRADIENT, Role.INPUT_GRADIENT, Role.UPDATE)


def comparable(paired: PairedDumps) -> PairedDumps:
    base, comparison = (dump.step and dump.step.facts for dump in (paired.base, paired.comparison))
    paired = replace(paired, pairs=[pair for pair in paired.pairs if not _is_mask_in_two_forms(pair)])
    if not (base or comparison):
        return paired
    notices: list[Notice] = []
    pairs = [pair for pair in paired.pairs if pair.key.role not in _EXPLANATORY or _has_both_alike(pair)]
    notices += [ScalerOverflowed("base")] if base and base.overflowed else []
    notices += [ScalerOverflowed("comparison")] if comparison and comparison.overflowed else []
    if base and comparison:
        updated = [any(key.role is Role.UPDATE for key in dump.records) for dump in (paired.base, paired.comparison)]
        if updated[0] != updated[1] and not notices:
            notices.append(UpdateOnOneSide("base" if updated[0] else "comparison"))
        shards = [
            {Role.PARAMETER: set(facts.sharded_weights), Role.UPDATE: set(facts.sharded_updates)}
            for facts in (base, comparison)
        ]

        def other_parts(pair: Pair) -> bool:
            sharded = [
                key and key.name in side.get(key.role, ())
                for key, side in zip((pair.base_key, pair.key), shards, strict=True)
            ]
            return any(sharded) and not (all(sharded) and base.ranks == comparison.ranks)

        if apart := [pair for pair in paired.pairs if pair.base and pair.comparison and other_parts(pair)]:
            notices.append(ShardedDifferently(len(apart)))
            pairs = [pair for pair in pairs if not other_parts(pair)]
        if (calls := calls_before_divergence(paired)) is not None:
            pairs = [pair for pair in pairs if pair.key.role.of_parameter or pair.key.call in calls]
    return replace(paired, pairs=pairs, notices=[*paired.notices, *notices])


def _is_mask_in_two_forms(pair: Pair) -> bool:
    """One attention kernel takes booleans and another numbers to add. A wrong mask still shows in what it gives."""
    if pair.key.role is not Role.INPUT or not (pair.base and pair.comparison) or len(pair.base.shape) < 3:
        return False
    dtypes = {pair.base.dtype, pair.comparison.dtype}
    return "bool" in dtypes and not dtypes.isdisjoint(MASK_DTYPES)


def _has_both_alike(pair: Pair) -> bool:
    if not (pair.base and pair.comparison):
        return False
    shapes = [sorted(size for size in record.shape if size != 1) for record in (pair.base, pair.comparison)]
    return shapes[0] == shapes[1]
