"""Which failures count, and the order in which to report them."""

from __future__ import annotations

from compare_backend.accuracy.diagnosis.judging import Results
from compare_backend.accuracy.diagnosis.origins import Blame
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import TensorFailure
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps


def set_aside_ignored(paired: PairedDumps, results: Results, blame: Blame, options: AccuracyOptions) -> Results:
    return results


def failures_in_order(paired: PairedDumps, results: Results) -> list[TensorFailure]:
    failed = [(row, key, result) for row, (key, result) in enumerate(results.items()) if result.failed]
    failed.sort(key=lambda failure: -failure[2].severity)
    return [TensorFailure(result.name, key.call.module, result.reason, row) for row, key, result in failed]
