"""Measures every pair of tensors in two dumps, allowing for harmless differences in how they were saved.

Those are leading axes of 1, a padded vocabulary, a transposed weight, padding tokens, and half precision that was saved
as float32. `--verify_mode` allows for none of them. Limits on the error are applied later, by the judge.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace
from os.path import commonprefix

import numpy as np

from compare_backend.accuracy.checks.comparison import Status, TensorComparison, examine, gate_alone
from compare_backend.accuracy.checks.narrower import in_own_format
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.padding import laid_over, padding_mask, without_padding
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.checks.vocabulary import padded_axis, padding_wins, vocabulary_sizes
from compare_backend.accuracy.dumps.dump import Dump, Key, Record, TensorRole, lineage
from compare_backend.accuracy.dumps.sampling import sliced
from compare_backend.accuracy.notices import Circumstance, PairedByStructure
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.likeliest import likeliest_matches
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.accuracy.tensors import as_tensor, without_leading_ones
from compare_backend.model.progress import Progress

_MASK = re.compile(r"(?:^|[./:])attention_mask$")
_WEIGHT = re.compile(r"(?:^|[./_])(weight|bias)(?:$|[._])")
_LARGEST_TRANSPOSED = 1 << 28  # elements; it is held in memory
_UNRELATED = 0.5  # a cosine
_REMARKS = {
    Circumstance.LEADING_AXES: "leading axes of 1 aside",
    Circumstance.TRANSPOSED: "with one side transposed",
    Circumstance.NARROWER: "saved in a wider dtype",
    Circumstance.PADDING: "padding aside",
    Circumstance.SCALED: "with its scales",
    Circumstance.PADDED_VOCABULARY: "the vocabulary's padding aside",
}


def examine_all(paired: PairedDumps, options: AccuracyOptions, progress: Progress) -> dict[Key, TensorComparison]:
    """Return each pair's figures in execution order, with the likeliest match for a tensor that has no partner."""
    examiner, matches = _Examiner(paired, options), likeliest_matches(paired.pairs)
    sizes = [math.prod(pair.base.shape) if pair.base and pair.comparison else 0 for pair in paired.pairs]
    levels = _levels_of_nesting(paired)
    results, done, total = {}, 0, sum(sizes) or 1
    for pair, size in zip(paired.pairs, sizes, strict=True):
        progress("Comparing tensors", done / total)
        result = examiner.examine(pair)
        if result.passed and result.nothing_finite:
            result = replace(result, status=Status.NOT_COMPARED, reason="nothing is finite on either side")
        if result.one_sided and pair.key.call.module in levels and not pair.key.role.of_parameter:
            reason = f"a level of nesting that is {result.status.value}; the modules inside it are compared"
            result = replace(result, status=Status.NOT_COMPARED, reason=reason)
        elif match := matches.get(pair.key):
            result = replace(result, likeliest_match=match, reason=f"{result.reason}; likeliest match: {match}")
        results[pair.key] = replace(result, op_type=_op_type(pair, paired))
        done += size
    progress("Comparing tensors", 1.0)
    return results


def _levels_of_nesting(paired: PairedDumps) -> set[str]:
    """Return the modules that only one side has, but whose submodules are paired.

    A port may nest its layers differently from the original. The tensors of such a container do not count as missing.
    """
    if not any(isinstance(notice, PairedByStructure) for notice in paired.notices):
        return set()
    both = (pair for pair in paired.pairs if pair.base and pair.comparison and pair.key.role.forward)
    names = {key.call.module for pair in both for key in (pair.key, pair.base_key) if key}
    return {above for name in names for above in lineage(name)} - names


def _op_type(pair: Pair, paired: PairedDumps) -> str:
    """Tell the kind of operation from the comparison's module name or, if that says nothing, from the base's."""
    module, original = pair.key.call.module, (pair.base_key or pair.key).call.module
    kind = op_type(module, paired.classes.get(module, ""))
    return op_type(original, paired.base.classes.get(original, "")) if kind == "other" and original != module else kind


class _Examiner:
    """Measures one pair after another, and remembers the latest attention mask and the coarsest dtype so far."""

    def __init__(self, paired: PairedDumps, options: AccuracyOptions) -> None:
        self._paired, self._options = paired, options
        self._masks = {
            pair.key: padding_mask(pair.base, pair.comparison)
            for pair in paired.pairs
            if _MASK.search(pair.key.name) and (record := pair.base or pair.comparison) and len(record.shape) in (1, 2)
        }
        self._vocabularies = vocabulary_sizes(paired.pairs)
        self._latest_mask: Key | None = None
        self._rounded_in = ""  # the comparison's coarsest dtype so far

    def examine(self, pair: Pair) -> TensorComparison:
        """Measure a pair, trying each allowance for its layout that applies. Pairs must come in execution order."""
        if pair.key in self._masks:
            self._latest_mask = pair.key
        base, comparison, truth = pair.base, pair.comparison, pair.truth
        if comparison and not _is_plain(self._paired.comparison, pair.key):
            self._rounded_in = max(self._rounded_in, comparison.dtype, key=coarsest)
        if self._options.verify_mode or not (base and comparison):
            return examine(pair.key.name, base, comparison, self._options, truth)
        allowed = [Circumstance.SCALED] if base.scaled or comparison.scaled else []

        def measured() -> TensorComparison:
            return examine(pair.key.name, base, comparison, self._options, truth, self._rounded_in)

        if base.shape != comparison.shape and _same_layout(base, comparison):
            allowed.append(Circumstance.LEADING_AXES)
        sizes = () if pair.key.role is TensorRole.INPUT and not pair.key.call.module else self._vocabularies
        if (axis := padded_axis(base.shape, comparison.shape, sizes)) is not None:
            size = min(base.shape[axis], comparison.shape[axis])
            if not all(record.load and not record.sampled for record in (base, comparison)):
                reason = "one side pads the vocabulary, which only whole tensors can be compared without"
                return replace(measured(), status=Status.NOT_COMPARED, reason=reason)
            if pair.key.role is TensorRole.OUTPUT and axis and (wins := padding_wins(base, comparison)):
                return replace(measured(), reason=f"the vocabulary's padding has the largest logit in {wins} rows")
            base, comparison, truth = sliced(base, axis, 0, size), sliced(comparison, axis, 0, size), None
            allowed.append(Circumstance.PADDED_VOCABULARY)
        shape = max(base.shape, comparison.shape, key=len)
        base, comparison, truth = _shaped(base, shape), _shaped(comparison, shape), truth and _shaped(truth, shape)
        result = measured()

        if self._may_be_transposed(pair) and not (result.cosine or 0) > _UNRELATED and result.max_difference != 0:
            if base.sampled or comparison.sampled or math.prod(shape) > _LARGEST_TRANSPOSED:
                if base.shape != comparison.shape or abs(result.cosine or 0) < _UNRELATED:
                    reason = "one side seems to be transposed, which a sample cannot show"
                    return replace(result, status=Status.NOT_COMPARED, reason=reason)
            elif (turned := _transposed(base)) is not None:
                attempt = examine(pair.key.name, turned, comparison, self._options)
                if base.shape != comparison.shape or (attempt.cosine or 0) > _UNRELATED:
                    base, truth, result = turned, None, attempt
                    allowed.append(Circumstance.TRANSPOSED)

        if (result.max_difference or result.unmatched_non_finite) and (real := self._real(pair, shape)) is not None:
            base, comparison = without_padding(base, real), without_padding(comparison, real)
            truth = without_padding(truth, real) if truth and truth.shape == shape else truth
            result = measured()
            only_zeros = not (result.base_norm or result.comparison_norm)
            result = replace(result, nothing_finite=only_zeros and (result.has_nan or result.has_inf))
            allowed.append(Circumstance.PADDING)

        if result.max_difference and gate_alone(result, self._options).failed:
            dtypes = base.dtype, comparison.dtype
            base = in_own_format(base) if _is_plain(self._paired.base, pair.base_key) else base
            comparison = in_own_format(comparison) if _is_plain(self._paired.comparison, pair.key) else comparison
            if dtypes != (base.dtype, comparison.dtype):
                result = measured()
                allowed.append(Circumstance.NARROWER)
        return _noting(result, pair, allowed) if allowed else result

    def _may_be_transposed(self, pair: Pair) -> bool:
        """Tell whether the sides' classes may store this matrix in opposite ways, as GPT-2's Conv1D and Linear do."""
        if not (pair.key.role.of_parameter and pair.base_key and pair.base and pair.comparison):
            return False
        kinds = self._paired.base.classes.get(pair.base_key.call.module), self._paired.classes.get(pair.key.call.module)
        return kinds[0] != kinds[1] and len(pair.base.shape) == 2 and pair.base.shape[::-1] == pair.comparison.shape

    def _real(self, pair: Pair, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return a mask that is true for the tensor's real tokens and false for padding, or None if no mask applies.

        In a recorded model the latest attention mask applies. In plain files it is the mask with the most similar name.
        """
        name = pair.key.name
        if not self._masks or pair.key.role.of_parameter or _WEIGHT.search(name) or _MASK.search(name):
            return None
        if self._paired.tree:
            key = self._latest_mask
        else:
            key = max(self._masks, key=lambda key: len(commonprefix([key.name, name])))  # noqa: RUF071
        mask = self._masks[key] if key else None
        return None if mask is None else laid_over(mask, shape)


def _is_plain(dump: Dump, key: Key | None) -> bool:
    """Tell whether a tensor comes from a plain file, whose author may have widened its dtype to save it.

    A recording keeps each dtype, so there a float32 tensor with bfloat16 values was rounded by the model itself.
    """
    return dump.tree is None or key in dump.from_loose_files


def _same_layout(first: Record, second: Record) -> bool:
    return without_leading_ones(first.shape) == without_leading_ones(second.shape)


def _shaped(record: Record, shape: tuple[int, ...]) -> Record:
    """Give the record `shape`, if its own differs from that only by leading axes of 1."""
    if record.shape == shape or without_leading_ones(record.shape) != without_leading_ones(shape):
        return record
    if (load := record.load) is None or record.sampled:
        return replace(record, shape=shape)
    return replace(record, shape=shape, load=lambda: replace(load(), shape=shape))


def _transposed(record: Record) -> Record | None:
    if not record.load:
        return replace(record, shape=record.shape[::-1])
    tensor = record.load()
    return None if tensor.problem else Record.of(as_tensor(tensor.values().T))


def _noting(result: TensorComparison, pair: Pair, allowed: list[Circumstance]) -> TensorComparison:
    """Add the allowances that were made to the result's reason, and put the stored shapes back."""
    return replace(
        result,
        base_shape=pair.base.shape if pair.base else None,
        comparison_shape=pair.comparison.shape if pair.comparison else None,
        allowances=(*result.allowances, *allowed),
        reason=", ".join([result.reason, *map(_REMARKS.__getitem__, allowed)]),
    )
