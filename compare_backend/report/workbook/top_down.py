"""Writes a worksheet from the top down, like a text document: paragraphs, then the lines of small tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xlsxwriter.chart import Chart
from xlsxwriter.format import Format as CellFormat
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Format, Tone
from compare_backend.report.palette import BLUE, RULE
from compare_backend.report.workbook.cells import HEADER, NUMBER_FORMATS, Styles, fitted, write_across

_LINE_HEIGHT = 16.5  # points
_BLOCKS_PER_WIDTH = 0.6  # how many "█" fit into one unit of a column's width


class Cell(NamedTuple):
    """One cell of a line. `format` and `signed` apply only if the value is a number."""

    value: str | float | None
    span: int = 1  # columns
    tone: Tone = Tone.NEUTRAL
    format: Format = Format.MILLISECONDS
    signed: bool = False


class TopDownSheet:
    """A worksheet with a cursor, `row`. Each method writes there, makes the row as tall as its text, and moves on."""

    def __init__(self, sheet: Worksheet, styles: Styles, widths: Sequence[int]) -> None:
        self.sheet, self._styles, self._widths = sheet, styles, widths
        self.row = 0
        self._top = [0.0]  # where each row so far begins, in points
        for place, width in enumerate(widths):
            sheet.set_column(place, place, width)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def header(self, before: Sequence[Cell], numbers: Sequence[str] = (), after: Sequence[Cell] = ()) -> None:
        """Begin a table. `numbers` are the titles of its columns of numbers, which are aligned to the right."""
        self.gap()
        left, right = (
            self._styles(**HEADER | {"text_wrap": False, "font_size": 10} | look)
            for look in ({"indent": 1}, {"align": "right"})
        )
        place = 0
        for cells, style in ((before, left), (map(Cell, numbers), right), (after, left)):
            for cell in cells:
                write_across(self.sheet, self.row, (place, place + cell.span - 1), str(cell.value), style)
                place += cell.span
        self.gap(18)

    def line(self, *cells: Cell, **look: Any) -> None:
        """Write one row of a table. `look` holds xlsxwriter's format properties for all its cells."""
        place, lines = 0, 1
        for cell in cells:
            if isinstance(cell.value, int | float):
                digits = NUMBER_FORMATS[cell.format]
                sign = {"num_format": f"+{digits};-{digits};{digits}"} if cell.signed else {}
                align = {"indent": 0} if place else {"indent": 1, "align": "left"}  # a first number is a label
                style = self._cell_style(cell.format, cell.tone, **look | sign | align)
                self.sheet.write_number(self.row, place, cell.value, style)
            else:
                style = self._cell_style(Format.TEXT, cell.tone, **{"indent": 1} | look)
                write_across(self.sheet, self.row, (place, place + cell.span - 1), cell.value or "", style)
                lines = max(lines, _lines(cell.value or "", sum(self._widths[place : place + cell.span]) - 3, 10))
            place += cell.span
        self.gap(13.5 * lines + 3)

    def link(self, place: int, text: str, target: str) -> None:
        """Turn a cell of the last line into a link."""
        style = self._cell_style(Format.TEXT, font_color=BLUE, underline=1, bold=True, indent=1)
        self.sheet.write_url(self.row - 1, place, target, style, " ")
        write_across(self.sheet, self.row - 1, (place, place), text, style)

    def fits(self, place: int, text: str) -> bool:
        """Whether the text fits into this column without wrapping."""
        return _lines(text, self._widths[place] - 3, 11) == 1

    def bar(self, place: int, span: int, share: float, colour: str) -> None:
        """Draw a share, from 0 to 1, as a bar of block characters in a cell of the last line."""
        length = round(share * sum(self._widths[place : place + span]) * _BLOCKS_PER_WIDTH)
        style = self._cell_style(Format.TEXT, font_color=colour, indent=1)
        self.sheet.write_string(self.row - 1, place, "█" * length, style)

    def paragraph(self, text: str, size: int = 10, padding: int = 2, tone: int = Tone.NEUTRAL, **look: Any) -> None:
        """Write text across all columns."""
        style = self._styles(Format.TEXT, tone, text_wrap=True, font_size=size, valign="vcenter", indent=1, **look)
        write_across(self.sheet, self.row, (0, len(self._widths) - 1), text, style)
        self.gap(1.35 * size * _lines(text, sum(self._widths), size) + padding)

    def chart_beside(self, chart: Chart, first_row: int, first_column: int, least_lines: int) -> None:
        """Put a chart to the right of the lines written since `first_row`. Empty lines make room if they are few."""
        while self._top[-1] - self._top[first_row] < least_lines * _LINE_HEIGHT:
            self.gap(_LINE_HEIGHT)
        width = sum(7 * width + 5 for width in self._widths[first_column:])
        chart.set_size({"width": width - 14, "height": (self._top[-1] - self._top[first_row]) * 4 / 3 - 4})
        self.sheet.insert_chart(first_row, first_column, chart, {"x_offset": 10})

    def gap(self, height: float = 7) -> None:
        """Finish the current row at this height. If nothing was written to it, it is a gap."""
        height = min(height, 400)
        self.sheet.set_row(self.row, height)
        self._top.append(self._top[-1] + height)
        self.row += 1

    def _cell_style(self, kind: Format, tone: int = Tone.NEUTRAL, **extra: Any) -> CellFormat:
        return self._styles(
            kind, tone, text_wrap=True, font_size=10, valign="vcenter", bottom=1, bottom_color=RULE, **extra
        )


def _lines(text: str, width: int, font_size: int) -> int:
    """Estimate how many lines the text wraps to, since Excel does not grow a row of merged cells to fit."""
    return max(math.ceil(len(fitted(text)) * font_size / 11.5 / width), 1)
