"""Makes one report of the reports on several steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from compare_backend.accuracy.notices import DumpStepsCompared, SomeTensors
from compare_backend.accuracy.outcome import AccuracyReport, TensorFailure
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.model.notice import Notice


def over_steps(steps: Iterable[PairedDumps], report_on: Callable[[PairedDumps], AccuracyReport]) -> AccuracyReport:
    """The counts are of all steps. Sheets and modules are those of the first step that is not in order."""
    numbers: list[int] = []
    brief: list[AccuracyReport] = []  # without their sheets, which are large
    shown, place = None, 0
    for paired in steps:
        report = report_on(paired)
        if paired.step is None:
            return report
        if shown is None or _gravity(report) > _gravity(shown):
            shown, place = report, len(numbers)
        numbers.append(paired.step)
        brief.append(replace(report, sheets=[], modules=[]))
    assert shown is not None
    if len(numbers) == 1:
        return shown

    rows = {name: row for row, name in enumerate(shown.sheets[0].columns[0].values)}
    failures = [
        _in_step(failure, number, failure.row if report is brief[place] else rows.get(failure.name, 0))
        for number, report in zip(numbers, brief, strict=True)
        for failure in report.failures
    ]
    failing = tuple(number for number, report in zip(numbers, brief, strict=True) if report.failures)
    summary = DumpStepsCompared(tuple(numbers), failing, numbers[place])
    warnings: dict[object, Notice] = {}
    for notice in (notice for report in (shown, *brief) for notice in report.warnings):
        warnings.setdefault(notice.circumstance if isinstance(notice, SomeTensors) else notice, notice)
    return replace(
        shown,
        compared=sum(report.compared for report in brief),
        failures=failures,
        one_sided=sum(report.one_sided for report in brief),
        missing=sum(report.missing for report in brief),
        warnings=[*warnings.values()],
        highlights=(summary, *shown.highlights),
    )


def _gravity(report: AccuracyReport) -> tuple[bool, bool]:
    wrong = bool(report.failures or report.unfit)
    return wrong, wrong or bool(report.missing) or not report.compared


def _in_step(failure: TensorFailure, number: int, row: int) -> TensorFailure:
    return replace(failure, name=f"{failure.name} in step {number}", row=row)
