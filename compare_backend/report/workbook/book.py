"""Puts the workbook together."""

from compare_backend.beans import efficiency
from compare_backend.findings.outcome import Outcome
from compare_backend.model.progress import Progress, unwatched
from compare_backend.report.document.parts import Document
from compare_backend.report.sheets import peak_memory, ranks, timing_vs_accuracy, training_curves
from compare_backend.report.words.runs import run_labels
from compare_backend.report.workbook.cells import Styles
from compare_backend.report.workbook.charts.accuracy import add_accuracy_charts
from compare_backend.report.workbook.charts.memory import add_memory_chart
from compare_backend.report.workbook.charts.ranks import add_ranks_chart
from compare_backend.report.workbook.charts.roofline import add_roofline_chart
from compare_backend.report.workbook.charts.training import add_training_charts
from compare_backend.report.workbook.package import QuickWorkbook
from compare_backend.report.workbook.summary import write_summary
from compare_backend.report.workbook.tables import write_table

_CHARTS_OF_ONE_RUN = {efficiency.NAME: add_roofline_chart}
_CHARTS = _CHARTS_OF_ONE_RUN | {
    timing_vs_accuracy.NAME: add_accuracy_charts,
    ranks.NAME: add_ranks_chart,
    training_curves.NAME: add_training_charts,
}
_OF_WHOLE_JOB = (ranks.NAME, peak_memory.NAME)


def workbook_bytes(document: Document, outcome: Outcome, progress: Progress = unwatched) -> bytes:
    sheets = [sheet for sheet in outcome.sheets if sheet.columns]
    cells, done = sum(len(sheet) * len(sheet.columns) for sheet in sheets), 0

    def wrote(count: int) -> None:
        nonlocal done
        done += count
        progress("Writing the workbook", 0.5 * done / max(cells, 1))  # zipping takes the other half

    workbook = QuickWorkbook()
    styles = Styles(workbook)
    write_summary(workbook, styles, document, outcome)
    for sheet in sheets:
        of_rank = (
            "" if outcome.detailed_rank is None or sheet.name in _OF_WHOLE_JOB else f", rank {outcome.detailed_rank}"
        )
        worksheet = write_table(
            workbook, styles, sheet, [run.path + of_rank for run in outcome.runs[: len(run_labels(outcome))]], wrote
        )
        if sheet.name in (_CHARTS_OF_ONE_RUN if outcome.shares else _CHARTS):
            _CHARTS[sheet.name](workbook, worksheet, sheet)
        if sheet.name == peak_memory.NAME:
            add_memory_chart(workbook, worksheet, outcome)
    content = workbook.as_bytes()
    progress("Writing the workbook", 1)
    return content
