"""Draws the document as the Summary sheet, and adds the ledger and an index of the other sheets."""

from __future__ import annotations

from collections.abc import Sequence

from xlsxwriter import Workbook

from compare_backend.beans.figures import MS
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Format, Sheet, Tone
from compare_backend.report.document.parts import Document, FindingLine, Heading, Table
from compare_backend.report.palette import BLUE, MUTED, VERDICT_COLOURS
from compare_backend.report.words.figures import short_name
from compare_backend.report.words.runs import LEDGER_LABELS, run_labels
from compare_backend.report.workbook.cells import Styles
from compare_backend.report.workbook.links import QUESTIONS, target_of
from compare_backend.report.workbook.page import Page, Percent
from compare_backend.report.workbook.waterfall import waterfall

NAME = "Summary"
_WIDTHS = (13, 36, 15, 16, 17, 12, 16, 12, 17, 18, 22)
_GATE_TONES = {"passed": Tone.NEUTRAL, "failed": Tone.WORSE, "undecided": Tone.CAUTION}
_TOP_FINDINGS = 6
_MOST_FINDINGS = 2000
_CHART_LINES = 10


def write_summary(workbook: Workbook, styles: Styles, document: Document, outcome: Outcome) -> None:
    page = Page(workbook.add_worksheet(NAME), styles, _WIDTHS)
    fill, ink = VERDICT_COLOURS[document.colour or "unchanged"]
    page.paragraph(document.headline, 13, padding=14, bold=True, bg_color=fill, font_color=ink)
    for remark in document.remarks:
        page.paragraph(remark, 11, padding=4)
    for gate in document.gates:
        page.paragraph(gate.text, tone=_GATE_TONES[gate.state])
    page.paragraph(document.scope, font_color=MUTED)
    if document.totals:
        _totals(workbook, page, document.totals)
    findings, by_rank = document.findings, bool(outcome.ranks)
    _findings(page, outcome.sheets, "Finding", findings[:_TOP_FINDINGS], 1, by_rank)
    for table in document.tables:
        _table(page, table, 3, len(_WIDTHS) - 3 - len(table.headings))
    page.gap()
    for line in document.ranks:
        page.paragraph(line[0].upper() + line[1:])
    for warning in document.warnings:
        page.paragraph(f"Warning: {warning}", tone=Tone.CAUTION)
    page.header([("Run", 1), ("Path", 3), ("Device and steps", 5), ("Profiler options", 2)])
    for run in document.runs:
        page.line((run.label, 1), (run.path, 3), (run.about, 5), (run.options, 2))
    _ledger(page, outcome)
    _index(page, outcome)
    for names, reason in document.sheets_not_made:
        page.paragraph(f"Not made: {names}: {reason}", font_color=MUTED)
    _findings(page, outcome.sheets, "More findings", findings[_TOP_FINDINGS:_MOST_FINDINGS], _TOP_FINDINGS + 1, by_rank)
    if len(findings) > _MOST_FINDINGS:
        page.paragraph(f"The JSON report lists all {len(findings):,} findings.", font_color=MUTED)


def _totals(workbook: Workbook, page: Page, totals: Table) -> None:
    first_row = _table(page, totals, 2, 1)
    if bridge := [row for row in totals.rows if row.is_part]:
        step = totals.rows[totals.rows.index(bridge[0]) - 1]
        page.chart_beside(waterfall(workbook, page.sheet, len(_WIDTHS) + 1, step, bridge), first_row, 7, _CHART_LINES)


def _table(page: Page, table: Table, name_span: int, note_span: int) -> int:
    """Returns the row of its header."""
    page.header([(table.title, name_span)], [heading.title for heading in table.headings], [("", note_span)])
    header, has_parts = page.row - 1, any(row.is_part for row in table.rows)
    for row in table.rows:
        numbers = [*row.numbers, *[None] * len(table.headings)]
        cells = (
            (_typed(heading, number), 1, row.tone if heading.is_change else Tone.NEUTRAL)
            for heading, number in zip(table.headings, numbers, strict=False)
        )
        look = {"indent": 3} if row.is_part else {"bold": has_parts}
        note = row.note, note_span, row.tone if row.note else Tone.NEUTRAL
        page.line((short_name(row.name), name_span), *cells, note, **look)
        if row.share and not row.note:
            page.bar(name_span + len(table.headings), note_span, row.share, BLUE)
    return header


def _typed(heading: Heading, number: float | None) -> float | None:
    """A page formats a number by its type."""
    if number is None:
        return None
    if heading.format is Format.COUNT:
        return round(number)
    return Percent(number) if heading.format is Format.PERCENT else float(number)


def _findings(
    page: Page, sheets: Sequence[Sheet], title: str, lines: Sequence[FindingLine], first: int, by_rank: bool
) -> None:
    if lines:
        titles = ["Rank" if by_rank else "#", title, "Kind", "Timing", "Accuracy"]
        page.header([(title, 1) for title in titles], ["Base (ms)", "Comparison (ms)", "Diff (ms)"], [("Why", 3)])
    for number, line in enumerate(lines, first):
        finding, name, times = line.finding, short_name(line.name, 70), line.milliseconds
        page.line(
            (("all" if finding.rank is None else finding.rank) if by_rank else number, 1),
            (name, 1),
            (line.kind, 1),
            (line.timing, 1, line.timing_tone),
            (line.accuracy, 1, line.accuracy_tone),
            (times and times[0], 1),
            (times and times[1], 1),
            (times and times[1] - times[0], 1, line.timing_tone),
            (line.reason + (line.where and f" ({line.where})"), 3),
        )
        if target := finding.link and target_of(finding.link, sheets):
            place, text = (1, name) if page.fits(1, name) else (2, line.kind)  # LibreOffice does not wrap a link
            page.link(place, text, target)


def _ledger(page: Page, outcome: Outcome) -> None:
    if not (ledgers := [run.ledger for run in outcome.runs if run.ledger]):
        return
    labels = list(LEDGER_LABELS.values())
    page.header([("Ledger: all device time of the capture (ms)", 2)], ["Total", *labels[:3], "", *labels[3:]])
    for side, ledger in zip(run_labels(outcome), ledgers, strict=False):
        kinds, origins = ([(time / MS, 1) for time in part.values()] for part in (ledger.by_kind, ledger.by_origin))
        page.line(
            (side, 1), (f"{ledger.events:,} kernels and copies", 1), (ledger.total / MS, 1), *kinds, (None, 1), *origins
        )


def _index(page: Page, outcome: Outcome) -> None:
    names = [sheet.name for sheet in outcome.sheets if sheet.columns]
    page.header([("Sheet", 2), ("The question that it answers", 9)])
    for name in names:
        page.line((name, 2), (QUESTIONS.get(name), 9))
        page.link(0, name, f"internal:'{name}'!A1")
