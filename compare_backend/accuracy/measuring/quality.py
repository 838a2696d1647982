"""Measures what a change does to a model's predictions: KL divergence, top-1 agreement and perplexity."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import numpy as np

from compare_backend.accuracy.checks.logits import token_rows
from compare_backend.accuracy.checks.vocabulary import padded_axis, vocabulary_sizes
from compare_backend.accuracy.dumps.dump import Record, TensorRole
from compare_backend.accuracy.dumps.step_facts import Isolation, LogitSums
from compare_backend.accuracy.measuring.generation import find_divergence
from compare_backend.accuracy.outcome import Quality
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.tensors import Tensor, is_integer

Logits = tuple[Tensor, Tensor, Iterable[int]]  # the base's, the comparison's, and each position's next token or -1
_NAMED_LOGITS = re.compile(r"(?<!router_)logits$")
_LARGEST_EXPONENT = 700.0


def measure_quality(paired: PairedDumps, isolation: Isolation | None) -> Quality | None:
    """Compute the figures from the sums that isolation made, or else from stored logits. Return None without logits."""
    stored = _recorded(paired) if paired.base.step and paired.comparison.step else _saved(paired)
    sums = isolation.logits if isolation and isolation.logits else sum_logits(stored)
    if not sums.positions:
        return None

    def perplexity(loss: float | None) -> float | None:
        if not sums.predicted or sums.base_loss is None:
            return None
        return math.inf if loss is None else math.exp(min(loss / sums.predicted, _LARGEST_EXPONENT))

    kl = math.inf if sums.divergence is None else max(sums.divergence, 0.0) / sums.positions
    perplexities = perplexity(sums.base_loss), perplexity(sums.comparison_loss)
    return Quality(kl, sums.agreeing / sums.positions, *perplexities, sums.positions)


@np.errstate(all="ignore")
def sum_logits(logits: Iterable[Logits]) -> LogitSums:
    """Add up KL divergence, agreement and both runs' losses over all positions.

    A padded vocabulary is cut to the other side's. Positions where the base has a NaN are left out.
    """
    sums, totals = LogitSums(), np.zeros(3)
    for base, comparison, targets in logits:
        width = min(base.shape[-1], comparison.shape[-1])
        rows = (chain.from_iterable(token_rows(side)) for side in (base, comparison))
        for ours, theirs, target in zip(*rows, chain(targets, repeat(-1)), strict=False):
            first, second = _log_softmax(ours[:width]), _log_softmax(theirs[:width])
            if np.isnan(first).any():
                continue
            chances = np.exp(first)
            totals[0] += np.sum(chances * (first - second), where=chances > 0)
            sums.positions += 1
            sums.agreeing += int(first.argmax() == second.argmax())
            if 0 <= target < width:
                totals[1:] -= first[target], second[target]
                sums.predicted += 1
    sums.divergence, sums.base_loss, sums.comparison_loss = (x if math.isfinite(x) else None for x in totals.tolist())
    return sums


def _recorded(paired: PairedDumps) -> Iterator[Logits]:
    """Yield the logits that two recordings kept, for the calls that were fed the same tokens."""
    base, comparison, divergence = paired.base.step, paired.comparison.step, find_divergence(paired)
    assert base and comparison
    padded = vocabulary_sizes(paired.pairs)
    for place, call in enumerate(base.facts.outer_calls[: divergence and divergence.calls]):
        first, second = base.logits.get(str(place)), comparison.logits.get(str(place))
        if first and second and (first.shape == second.shape or padded_axis(first.shape, second.shape, padded) == 1):
            yield first, second, call.targets


def _saved(paired: PairedDumps) -> Iterator[Logits]:
    """Yield the pairs in plain files whose names end in "logits"."""
    padded = vocabulary_sizes(paired.pairs)
    for pair in paired.pairs:
        if pair.key.role is TensorRole.OUTPUT and _NAMED_LOGITS.search(pair.key.name):
            first, second = _whole(pair.base), _whole(pair.comparison)
            if not (first and second) or first.size // first.shape[-1] != second.size // second.shape[-1]:
                continue
            if first.shape[-1] == second.shape[-1] or padded_axis(first.shape[-1:], second.shape[-1:], padded) == 0:
                yield first, second, ()


def _whole(record: Record | None) -> Tensor | None:
    if not (record and record.load and record.shape) or record.sampled or record.problem or record.shape[-1] < 2:
        return None
    return None if is_integer(record.dtype) or record.dtype.startswith("complex") else record.load()


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
