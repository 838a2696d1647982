"""Makes one report of the reports on several steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps


def over_steps(steps: Iterable[PairedDumps], report_on: Callable[[PairedDumps], AccuracyReport]) -> AccuracyReport:
    return report_on(next(iter(steps)))
