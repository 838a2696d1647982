"""Draws the document as the Summary sheet, and adds the ledger and an index of the other sheets."""

from __future__ import annotations

from collections.abc import Sequence

from xlsxwriter import Workbook

from compare_backend.beans.figures import MS
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Format, Sheet, Tone
from compare_backend.report.document.parts import Document, FindingLine, Table
from compare_backend.report.palette import BLUE, MUTED, VERDICT_COLOURS
from compare_backend.report.words.figures import short_name
from compare_backend.report.words.runs import LEDGER_LABELS, run_labels
from compare_backend.report.workbook.cells import Styles
from compare_backend.report.workbook.charts.waterfall import waterfall
from compare_backend.report.workbook.links import QUESTIONS, target_of
from compare_backend.report.workbook.top_down import Cell, TopDownSheet

NAME = "Summary"
_WIDTHS = (13, 36, 15, 16, 17, 12, 16, 12, 17, 18, 22)
_GATE_TONES = {"passed": Tone.NEUTRAL, "failed": Tone.WORSE, "undecided": Tone.CAUTION}
_TOP_FINDINGS = 6
_MOST_FINDINGS = 2000
_CHART_LINES = 10


def write_summary(workbook: Workbook, styles: Styles, document: Document, outcome: Outcome) -> None:
    writer = TopDownSheet(workbook.add_worksheet(NAME), styles, _WIDTHS)
    fill, ink = VERDICT_COLOURS[document.colour or "unchanged"]
    writer.paragraph(document.headline, 13, padding=14, bold=True, bg_color=fill, font_color=ink)
    for remark in document.remarks:
        writer.paragraph(remark, 11, padding=4)
    for gate in document.gates:
        writer.paragraph(gate.text, tone=_GATE_TONES[gate.state])
    writer.paragraph(document.scope, font_color=MUTED)
    if document.totals:
        _totals(workbook, writer, document.totals)
    findings, by_rank = document.findings, bool(outcome.ranks)
    _findings(writer, outcome.sheets, "Finding", findings[:_TOP_FINDINGS], 1, by_rank)
    for table in document.tables:
        _table(writer, table, 3, len(_WIDTHS) - 3 - len(table.headings))
    writer.gap()
    for line in document.ranks:
        writer.paragraph(line[0].upper() + line[1:])
    for warning in document.warnings:
        writer.paragraph(f"Warning: {warning}", tone=Tone.CAUTION)
    writer.header([Cell("Run"), Cell("Path", 3), Cell("Device and steps", 5), Cell("Profiler options", 2)])
    for run in document.runs:
        writer.line(Cell(run.label), Cell(run.path, 3), Cell(run.about, 5), Cell(run.options, 2))
    _ledger(writer, outcome)
    _index(writer, outcome)
    for names, reason in document.sheets_not_made:
        writer.paragraph(f"Not made: {names}: {reason}", font_color=MUTED)
    _findings(
        writer, outcome.sheets, "More findings", findings[_TOP_FINDINGS:_MOST_FINDINGS], _TOP_FINDINGS + 1, by_rank
    )
    if len(findings) > _MOST_FINDINGS:
        writer.paragraph(f"The JSON report lists all {len(findings):,} findings.", font_color=MUTED)


def _totals(workbook: Workbook, writer: TopDownSheet, totals: Table) -> None:
    first_row = _table(writer, totals, 2, 1)
    if bridge := [row for row in totals.rows if row.is_part]:
        step = totals.rows[totals.rows.index(bridge[0]) - 1]
        writer.chart_beside(
            waterfall(workbook, writer.sheet, len(_WIDTHS) + 1, step, bridge), first_row, 7, _CHART_LINES
        )


def _table(writer: TopDownSheet, table: Table, name_span: int, note_span: int) -> int:
    """Write a table of the document, and return the row of its header. The spans are counts of columns."""
    writer.header([Cell(table.title, name_span)], [heading.title for heading in table.headings], [Cell("", note_span)])
    header, has_parts = writer.row - 1, any(row.is_part for row in table.rows)
    for row in table.rows:
        cells = (
            Cell(number, 1, row.tone if heading.is_change else Tone.NEUTRAL, heading.format, heading.is_change)
            for heading, number in table.cells(row)
        )
        look = {"indent": 3} if row.is_part else {"bold": has_parts}
        note = Cell(row.note, note_span, row.tone if row.note else Tone.NEUTRAL)
        writer.line(Cell(short_name(row.name), name_span), *cells, note, **look)
        if row.share and not row.note:
            writer.bar(name_span + len(table.headings), note_span, row.share, BLUE)
    return header


def _findings(
    writer: TopDownSheet, sheets: Sequence[Sheet], title: str, lines: Sequence[FindingLine], first: int, by_rank: bool
) -> None:
    """List findings, each linked to its row in another sheet. They are numbered from `first`, or show their rank."""
    if lines:
        titles = [Cell(text) for text in ("Rank" if by_rank else "#", title, "Kind", "Timing", "Accuracy")]
        writer.header(titles, ["Base (ms)", "Comparison (ms)", "Diff (ms)"], [Cell("Why", 3)])
    for number, line in enumerate(lines, first):
        finding, name, times = line.finding, short_name(line.name, 70), line.milliseconds
        writer.line(
            Cell(("all" if finding.rank is None else finding.rank) if by_rank else number, format=Format.COUNT),
            Cell(name),
            Cell(line.kind),
            Cell(line.timing, tone=line.timing_tone),
            Cell(line.accuracy, tone=line.accuracy_tone),
            Cell(times and times[0]),
            Cell(times and times[1]),
            Cell(times and times[1] - times[0], tone=line.timing_tone, signed=True),
            Cell(line.reason + (line.where and f" ({line.where})"), 3),
        )
        if target := finding.link and target_of(finding.link, sheets):
            place, text = (1, name) if writer.fits(1, name) else (2, line.kind)  # LibreOffice does not wrap a link
            writer.link(place, text, target)


def _ledger(writer: TopDownSheet, outcome: Outcome) -> None:
    """Show each capture's whole device time, split once by kind of work and once by what launched it."""
    if not (ledgers := [run.ledger for run in outcome.runs if run.ledger]):
        return
    labels = list(LEDGER_LABELS.values())
    writer.header([Cell("Ledger: all device time of the capture (ms)", 2)], ["Total", *labels[:3], "", *labels[3:]])
    for side, ledger in zip(run_labels(outcome), ledgers, strict=False):
        kinds, origins = ([Cell(time / MS) for time in part.values()] for part in (ledger.by_kind, ledger.by_origin))
        events = Cell(f"{ledger.events:,} kernels and copies")
        writer.line(Cell(side), events, Cell(ledger.total / MS), *kinds, Cell(None), *origins)


def _index(writer: TopDownSheet, outcome: Outcome) -> None:
    writer.header([Cell("Sheet", 2), Cell("The question that it answers", 9)])
    for name in (sheet.name for sheet in outcome.sheets if sheet.columns):
        writer.line(Cell(name, 2), Cell(QUESTIONS.get(name), 9))
        writer.link(0, name, f"internal:'{name}'!A1")
