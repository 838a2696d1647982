"""Removes the pairs that two healthy recordings need not agree on, before anything is measured."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy.checks.masks import MASK_DTYPES
from compare_backend.accuracy.diagnosis.notices import (
    ScalerOverflowed,
    ShardedDifferently,
    UpdateOnOneSide,
    UpdatesOfOtherSteps,
)
from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.dumps.sampling import sliced
from compare_backend.accuracy.measuring.generation import calls_before_divergence, one_has_cache
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.notice import Notice

# These help to explain an error. An older recording lacks them, and a quantised or fused module has other ones.
_EXPLANATORY = (TensorRole.PARAMETER, TensorRole.OUTPUT_GRADIENT, TensorRole.INPUT_GRADIENT, TensorRole.UPDATE)


def comparable(paired: PairedDumps) -> PairedDumps:
    """Return the dumps without such pairs, and with a notice for those that the user would miss.

    They are masks in different forms, explanatory tensors that one side lacks, updates of different steps, weights that
    are sharded differently, and the calls after two generated texts part.
    """
    base, comparison = (dump.step and dump.step.facts for dump in (paired.base, paired.comparison))
    paired = replace(paired, pairs=[pair for pair in paired.pairs if not _is_mask_in_two_forms(pair)])
    if not (base or comparison):
        return paired
    notices: list[Notice] = []
    pairs = [pair for pair in paired.pairs if pair.key.role not in _EXPLANATORY or _has_both_alike(pair)]
    notices += [ScalerOverflowed("base")] if base and base.overflowed else []
    notices += [ScalerOverflowed("comparison")] if comparison and comparison.overflowed else []
    if base and comparison:
        updated = [
            any(key.role is TensorRole.UPDATE for key in dump.records) for dump in (paired.base, paired.comparison)
        ]
        if updated[0] != updated[1] and not notices:
            notices.append(UpdateOnOneSide("base" if updated[0] else "comparison"))
        steps = [facts.step if facts.update_step is None else facts.update_step for facts in (base, comparison)]
        if all(updated) and steps[0] != steps[1]:
            notices.append(UpdatesOfOtherSteps(*steps))
            pairs = [pair for pair in pairs if pair.key.role is not TensorRole.UPDATE]
        shards = [
            {TensorRole.PARAMETER: set(facts.sharded_weights), TensorRole.UPDATE: set(facts.sharded_updates)}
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
        if one_has_cache(paired):
            pairs = [newest for pair in pairs if (newest := _newest_token(pair))]
    return replace(paired, pairs=pairs, notices=[*paired.notices, *notices])


def _newest_token(pair: Pair) -> Pair | None:
    """Cut a pair down to the newest token, where one run has a key-value cache and the other computes the whole text.

    Return None if the two tensors have no such part in common.
    """
    base, comparison = pair.base, pair.comparison
    if not (base and comparison):
        return None if pair.key.call.number or pair.key.slot else pair  # the cache itself is passed on one side
    if base.shape == comparison.shape or not pair.key.call.number:
        return pair
    lengths = zip(base.shape, comparison.shape, strict=False)
    unlike = [(axis, sides) for axis, sides in enumerate(lengths) if sides[0] != sides[1]]
    if base.sampled or comparison.sampled or len(unlike) != 1 or min(unlike[0][1]) != 1:
        return None
    axis, (ours, theirs) = unlike[0]
    base, comparison = sliced(base, axis, ours - 1, ours), sliced(comparison, axis, theirs - 1, theirs)
    return replace(pair, base=base, comparison=comparison, truth=None)


def _is_mask_in_two_forms(pair: Pair) -> bool:
    """Tell whether an attention mask is boolean on one side and additive on the other.

    Such a pair is left out. A wrong mask still shows in the attention's output.
    """
    if pair.key.role is not TensorRole.INPUT or not (pair.base and pair.comparison) or len(pair.base.shape) < 3:
        return False
    dtypes = {pair.base.dtype, pair.comparison.dtype}
    return "bool" in dtypes and not dtypes.isdisjoint(MASK_DTYPES)


def _has_both_alike(pair: Pair) -> bool:
    """Tell whether both sides have the tensor, with the same lengths of axes in any order."""
    if not (pair.base and pair.comparison):
        return False
    shapes = [sorted(size for size in record.shape if size != 1) for record in (pair.base, pair.comparison)]
    return shapes[0] == shapes[1]
