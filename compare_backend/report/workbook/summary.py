"""Summary: the whole answer on one screen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xlsxwriter import Workbook

from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.reasons import short_name
from compare_backend.findings.timing_vs_accuracy import ACCURACY_TONES, TIMING_TONES
from compare_backend.model.sheet import Format, Side, Tone
from compare_backend.report.palette import BLUE, MUTED, RULE, SIDE_FILLS, VERDICT_COLOURS
from compare_backend.report.wording import (
    LEDGER_LABELS,
    device_of,
    options_of,
    scope_sentence,
    sheets_not_made,
    verdict_sentence,
)
from compare_backend.report.workbook.cells import HEADER, Styles, fitted, write_across
from compare_backend.report.workbook.charts import changes_chart, split_chart
from compare_backend.report.workbook.tables import place_of

NAME = "Summary"
_WIDTHS = (12, 40, 14, 10, 14, 11, 15, 12, 17, 18, 22)
_LAST = len(_WIDTHS) - 1
_TOP_FINDINGS = 6
_MOST_FINDINGS = 2000
_CHART_ROWS = 9
_LINE = 15
_SPLIT = {"Compute": "compute", "Exposed comm.": "exposed_communication", "Idle": "idle"}

Cell = tuple[Any, ...]  # a value, how many columns it spans, and optionally a tone


class Summary:
    """Written from the top down."""

    def __init__(self, workbook: Workbook, styles: Styles, outcome: Outcome) -> None:
        self._workbook, self._styles, self._outcome = workbook, styles, outcome
        self._sheet = workbook.add_worksheet(NAME)
        self._row = 0
        self._rows_by_value: dict[tuple[str, str], dict[object, int]] = {}

    def write(self) -> None:
        sheet, outcome = self._sheet, self._outcome
        for place, width in enumerate(_WIDTHS):
            sheet.set_column(place, place, width)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        fill, ink = VERDICT_COLOURS[outcome.verdict]
        self._paragraph(verdict_sentence(outcome), 13, padding=14, bold=True, bg_color=fill, font_color=ink, indent=1)
        self._paragraph(scope_sentence(outcome), 10, font_color=MUTED, indent=1)
        top, rest = outcome.findings[:_TOP_FINDINGS], outcome.findings[_TOP_FINDINGS:_MOST_FINDINGS]
        first_finding = self._findings("Finding", top, 1)
        first_run = self._runs()
        self._charts(first_run, first_finding, top)
        self._ledger()
        self._gap()
        for warning in outcome.warnings:
            self._paragraph(f"Warning: {warning}", 10, tone=Tone.CAUTION)
        for note in sheets_not_made(outcome):
            self._paragraph(f"Note: {note}", 10, font_color=MUTED)
        self._findings("More findings", rest, _TOP_FINDINGS + 1)
        if len(outcome.findings) > _MOST_FINDINGS:
            self._paragraph(f"The JSON report lists all {len(outcome.findings):,} findings.", 10, font_color=MUTED)

    def _findings(self, title: str, findings: Sequence[Finding], first_number: int) -> int:
        if not findings:
            return -1
        first = "Rank" if self._outcome.ranks else "#"
        self._header(
            [(first, 1), (title, 1), ("Kind", 1), ("Timing", 1), ("Accuracy", 1)],
            ["Base (ms)", "Comparison (ms)", "Diff (ms)"],
            [("Why", 3)],
        )
        start = self._row
        for number, finding in enumerate(findings, first_number):
            tone, name = TIMING_TONES.get(finding.timing, Tone.NEUTRAL), short_name(finding.name, 70)
            rank = "all" if finding.rank is None else finding.rank
            self._line(
                (rank if self._outcome.ranks else number, 1),
                (name, 1),
                (finding.kind.replace("_", " "), 1),
                (finding.timing, 1, tone),
                (finding.accuracy, 1, ACCURACY_TONES.get(finding.accuracy, Tone.NEUTRAL)),
                (finding.base_ms, 1),
                (finding.comparison_ms, 1),
                (finding.diff_ms, 1, tone),
                (finding.reason, 3),
            )
            if target := self._target(finding._link):
                style = self._cell_style(Format.TEXT, font_color=BLUE, underline=1, bold=True)
                self._sheet.write_url(self._row - 1, 1, target, style, " ")
                write_across(self._sheet, self._row - 1, (1, 1), name, style)
        return start

    def _runs(self) -> int:
        self._header(
            [("Run", 1), ("Path", 1), ("Device", 2)], ["Steps", *_SPLIT, "Step time (ms)"], [("Profiler options", 2)]
        )
        for side, run in zip(Side, self._outcome.runs, strict=True):
            split = [(getattr(run.split, part, None), 1) for part in (*_SPLIT.values(), "total")]
            self._line(
                (side, 1), (run.path, 1), (device_of(run), 2), (run.steps or None, 1), *split, (options_of(run), 2)
            )
        return self._row - 2

    def _charts(self, first_run: int, first_finding: int, findings: Sequence[Finding]) -> None:
        charts = []
        if all(run.split for run in self._outcome.runs):
            parts = [(name, [NAME, first_run, place, first_run + 1, place]) for place, name in enumerate(_SPLIT, 5)]
            charts.append(split_chart(self._workbook, [NAME, first_run, 0, first_run + 1, 0], parts))
        if any(finding.diff_ms for finding in findings):
            last = first_finding + len(findings) - 1
            names, diffs = ([NAME, first_finding, place, last, place] for place in (1, 7))
            charts.append(changes_chart(self._workbook, names, diffs, [finding.diff_ms or 0 for finding in findings]))
        if charts:
            self._gap()
        for chart, (first, stop) in zip(charts, ((0, 5), (5, _LAST + 1)), strict=False):
            chart.set_size(
                {"width": sum(7 * width + 5 for width in _WIDTHS[first:stop]) - 8, "height": 20 * _CHART_ROWS - 2}
            )
            self._sheet.insert_chart(self._row, first, chart)
        for _ in range(_CHART_ROWS * bool(charts)):
            self._gap(_LINE)

    def _ledger(self) -> None:
        ledgers = [run.ledger for run in self._outcome.runs if run.ledger]
        if not ledgers:
            return
        labels = list(LEDGER_LABELS.values())
        self._header([("Ledger: all device time of the capture (ms)", 2)], ["Total", *labels[:3], "", *labels[3:]], [])
        for side, ledger in zip(Side, ledgers, strict=True):
            kinds, origins = (
                [(time / 1e6, 1) for time in part.values()] for part in (ledger.by_kind, ledger.by_origin)
            )
            self._line(
                (side, 1),
                (f"{ledger.events:,} kernels and copies", 1),
                (ledger.total / 1e6, 1),
                *kinds,
                (None, 1),
                *origins,
            )

    def _header(self, before: list[Cell], numbers: list[str], after: list[Cell]) -> None:
        self._gap()
        place = 0
        for title, span, *align in [*before, *((title, 1, "right") for title in numbers), *after]:
            look = HEADER | {
                "text_wrap": False,
                "font_size": 10,
                "align": align[0] if align else "left",
                "indent": int(not align and place > 5),
            }
            write_across(self._sheet, self._row, (place, place + span - 1), title, self._styles(**look))
            place += span
        self._gap(18)

    def _line(self, *cells: Cell) -> None:
        place, lines = 0, 1
        for value, span, *tone in cells:
            if isinstance(value, Side):
                style = self._cell_style(Format.NAME, bg_color=SIDE_FILLS[value])
                write_across(self._sheet, self._row, (place, place), value.value, style)
            elif isinstance(value, int | float):
                kind = Format.COUNT if isinstance(value, int) else Format.MILLISECONDS
                self._sheet.write_number(
                    self._row, place, value, self._cell_style(kind, *tone, align="right" if place else "left")
                )
            else:
                style = self._cell_style(Format.TEXT, *tone, indent=int(place > 5))
                write_across(self._sheet, self._row, (place, place + span - 1), value or "", style)
                lines = max(lines, _lines(value or "", sum(_WIDTHS[place : place + span]) - 2, 10))
            place += span
        self._gap(13.5 * lines + 3)

    def _cell_style(self, kind: Format, tone: int = Tone.NEUTRAL, **extra: Any) -> Any:
        return self._styles(
            kind, tone, text_wrap=True, font_size=10, valign="vcenter", bottom=1, bottom_color=RULE, **extra
        )

    def _paragraph(self, text: str, size: int, padding: int = 2, tone: int = 0, **look: Any) -> None:
        style = self._styles(Format.TEXT, tone, text_wrap=True, font_size=size, valign="vcenter", **look)
        write_across(self._sheet, self._row, (0, _LAST), text, style)
        self._gap(1.35 * size * _lines(text, sum(_WIDTHS), size) + padding)

    def _gap(self, height: float = 7) -> None:
        """Finish the current row at this height."""
        self._sheet.set_row(self._row, min(height, 400))
        self._row += 1

    def _target(self, link: Link | None) -> str | None:
        table = next(
            (sheet for sheet in self._outcome.sheets if link and sheet.name == link.sheet and sheet.columns), None
        )
        if link is None or table is None:
            return None
        if (link.sheet, link.column) not in self._rows_by_value:
            values = table.column(link.column).values
            self._rows_by_value[link.sheet, link.column] = {values[row]: row for row in reversed(range(len(table)))}
        row = self._rows_by_value[link.sheet, link.column].get(link.value)
        if row is None:
            return None
        worksheet, place = place_of(table, row)
        return f"internal:'{worksheet}'!A{place + 1}"


def _lines(text: str, width: int, font_size: int) -> int:
    """Excel does not grow a merged row to fit, so its height is estimated."""
    return max(math.ceil(len(fitted(text)) * font_size / 12 / width), 1)
