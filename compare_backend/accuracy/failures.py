"""The order in which to report the tensors that fail."""

from __future__ import annotations

from collections.abc import Mapping

from compare_backend.accuracy.checks.comparison import TensorComparison
from compare_backend.accuracy.discovery import natural_order
from compare_backend.accuracy.dumps.dump import Key
from compare_backend.accuracy.outcome import TensorFailure
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps


def failures_in_order(paired: PairedDumps, results: Mapping[Key, TensorComparison]) -> list[TensorFailure]:
    """Worst first. Plain files name no origin, so there the first divergence leads."""
    failed = [(row, key, result) for row, (key, result) in enumerate(results.items()) if result.failed]
    first = None
    if paired.tree is None:
        names = [result.name for result in results.values() if result.judged]
        by_name = names == sorted(names, key=natural_order)  # then only their numbers tell of an order
        first = next((row for row, _, result in failed if not by_name or any(map(str.isdigit, result.name))), None)
    failed.sort(key=lambda failure: (failure[0] != first, -failure[2].severity))
    return [TensorFailure(result.name, key.call.module, result.reason, row) for row, key, result in failed]
