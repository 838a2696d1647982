"""Collects the warnings of a tensor comparison: what was left out, allowed for, or could not be judged."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import ComparedBy, Status, TensorComparison
from compare_backend.accuracy.checks.hidden_errors import SHORTEST_ROW
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.dumps.dump import Key, TensorRole
from compare_backend.accuracy.ignoring import unused_patterns
from compare_backend.accuracy.notices import (
    Circumstance,
    NoTensorsCompared,
    NothingFinite,
    OnlyStatistics,
    SomeTensors,
    UnusedTensorPattern,
    UnusedTolerances,
)
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.model.notice import Notice

_OF_STATUS = {
    Status.ONLY_BASE: Circumstance.ONLY_BASE,
    Status.ONLY_COMPARISON: Circumstance.ONLY_COMPARISON,
    Status.NOT_COMPARED: Circumstance.NOT_COMPARED,
}


def unfit(results: Mapping[Key, TensorComparison]) -> Notice | None:
    """Return a notice if so many tensors are NaN or Inf on both sides that a pass would mean nothing.

    One such tensor with a NaN is enough. Tensors that are all Inf may be masks or bounds, so they count only if they
    are at least half of the floats. If any tensor fails, that failure stands and there is no notice.
    """
    rows = results.values()
    void = [row for row in rows if row.nothing_finite and row.status is Status.NOT_COMPARED]
    nan = [row for row in void if row.has_nan]
    floats = sum(row.passed and not row.of_integers for row in rows)
    if not void or any(row.failed for row in rows) or (not nan and len(void) < floats):
        return None
    return NothingFinite(len(void), len(rows), (nan or void)[0].name)


def caveats(paired: PairedDumps, results: Mapping[Key, TensorComparison], options: AccuracyOptions) -> Iterator[Notice]:
    """Yield the warnings from reading and pairing, then one for each circumstance that some tensors share."""
    for dump in filter(None, (paired.base, paired.comparison, paired.golden)):
        yield from dump.warnings
    yield from paired.notices
    yield from (UnusedTensorPattern("ignore", pattern) for pattern in unused_patterns(paired, options))
    rows = results.values()
    if not any(row.judged or row.nothing_finite for row in rows):
        yield NoTensorsCompared(all_ignored=any(row.status is Status.IGNORED for row in rows))

    groups, settled = defaultdict(list), any(row.failed and row.evidence is not ComparedBy.SAMPLE for row in rows)
    base_names = {pair.key: pair.base_key.name for pair in paired.pairs if pair.base_key and not pair.comparison}
    for key, row in results.items():
        for circumstance in _circumstances(row, paired.golden is not None, options):
            if circumstance is Circumstance.SAMPLED and not _sample_could_mislead(key, row, settled, options):
                continue
            groups[circumstance].append((base_names.get(key, row.name), row))
    for circumstance in (circumstance for circumstance in Circumstance if circumstance in groups):
        name, row = groups[circumstance][0]
        cause = row.reason if circumstance is Circumstance.NOT_COMPARED else ""
        if circumstance is Circumstance.NARROWER:
            cause = coarsest(*row.dtypes).name
        match = row.likeliest_match if row.one_sided else ""
        yield SomeTensors(circumstance, len(groups[circumstance]), len(rows), name, cause, match)
    if any(row.evidence is ComparedBy.STATISTICS for row in rows):
        yield OnlyStatistics()
    if unused := options.unused_settings():
        yield UnusedTolerances(tuple(unused), options.verify_mode)


def _sample_could_mislead(key: Key, row: TensorComparison, settled: bool, options: AccuracyOptions) -> bool:
    """Tell whether comparing the whole tensor, instead of its sample, might have changed the verdict.

    A sample estimates the relative error well, but can miss a single element or row. `settled` says that another
    tensor, which is stored whole, already fails.
    """
    if settled or key.role in (TensorRole.PARAMETER, TensorRole.UPDATE):  # these only explain what other tensors show
        return False
    if options.verify_mode:
        return row.passed
    # The model's output has nothing after it in which a row that was skipped would show.
    is_last = key.role is TensorRole.OUTPUT and not key.call.module
    skips_rows = row.count < math.prod((row.base_shape or ())[:-1]) * SHORTEST_ROW
    near_limit = bool(row.limit) and 1 / limits.SAMPLING_DOUBT < row.severity / (row.limit or 1) < limits.SAMPLING_DOUBT
    return near_limit or (row.passed and is_last and skips_rows)


def _circumstances(row: TensorComparison, with_golden: bool, options: AccuracyOptions) -> Iterator[Circumstance]:
    yield from row.allowances
    if row.status in _OF_STATUS:
        yield _OF_STATUS[row.status]
    if not row.judged:
        return
    if row.evidence is ComparedBy.SAMPLE:
        yield Circumstance.SAMPLED
    if options.verify_mode and row.evidence in (ComparedBy.STATISTICS, ComparedBy.CHECKSUM):
        yield Circumstance.UNVERIFIED
    if with_golden and row.three_way is None and row.relative_error is not None:
        yield Circumstance.NO_GOLDEN
