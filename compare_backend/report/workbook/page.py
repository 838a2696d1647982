"""A worksheet that is written from the top down, like a page, with rows as tall as their text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Format, Tone
from compare_backend.report.palette import BLUE, RULE
from compare_backend.report.workbook.cells import HEADER, Styles, fitted, write_across

LINE_HEIGHT = 16.5
_BLOCKS_PER_WIDTH = 0.6
Cell = tuple[Any, ...]  # a value, how many columns it spans, and optionally a tone


class Percent(float):
    """A share, from 0 to 1."""


class Page:
    def __init__(self, sheet: Worksheet, styles: Styles, widths: Sequence[int]) -> None:
        self.sheet, self._styles, self._widths = sheet, styles, widths
        self.row = 0
        self._top = [0.0]  # of each row so far, in points
        for place, width in enumerate(widths):
            sheet.set_column(place, place, width)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def header(self, before: list[Cell], numbers: Sequence[str] = (), after: Sequence[Cell] = ()) -> None:
        self.gap()
        place = 0
        for title, span, *align in [*before, *((title, 1, "right") for title in numbers), *after]:
            look = {
                "text_wrap": False,
                "font_size": 10,
                "align": align[0] if align else "left",
                "indent": int(not align),
            }
            write_across(self.sheet, self.row, (place, place + span - 1), title, self._styles(**HEADER | look))
            place += span
        self.gap(18)

    def line(self, *cells: Cell, **look: Any) -> None:
        place, lines = 0, 1
        for value, span, *tone in cells:
            if isinstance(value, int | float):
                kind = (
                    Format.COUNT
                    if isinstance(value, int)
                    else Format.PERCENT
                    if isinstance(value, Percent)
                    else Format.MILLISECONDS
                )
                align = {"align": "right"} if place else {"align": "left", "indent": 1}
                self.sheet.write_number(
                    self.row, place, value, self._cell_style(kind, *tone, **look | align | {"indent": int(not place)})
                )
            else:
                style = self._cell_style(Format.TEXT, *tone, **{"indent": 1} | look)
                write_across(self.sheet, self.row, (place, place + span - 1), value or "", style)
                lines = max(lines, _lines(value or "", sum(self._widths[place : place + span]) - 3, 10))
            place += span
        self.gap(13.5 * lines + 3)

    def link(self, place: int, text: str, target: str) -> None:
        """Turns a cell of the last line into a link."""
        style = self._cell_style(Format.TEXT, font_color=BLUE, underline=1, bold=True, indent=1)
        self.sheet.write_url(self.row - 1, place, target, style, " ")
        write_across(self.sheet, self.row - 1, (place, place), text, style)

    def fits(self, place: int, text: str) -> bool:
        return _lines(text, self._widths[place] - 3, 11) == 1

    def bar(self, place: int, span: int, share: float, colour: str) -> None:
        """Draws a share into a cell of the last line."""
        length = round(share * sum(self._widths[place : place + span]) * _BLOCKS_PER_WIDTH)
        self.sheet.write_string(
            self.row - 1, place, "█" * length, self._cell_style(Format.TEXT, font_color=colour, indent=1)
        )

    def paragraph(self, text: str, size: int = 10, padding: int = 2, tone: int = Tone.NEUTRAL, **look: Any) -> None:
        style = self._styles(Format.TEXT, tone, text_wrap=True, font_size=size, valign="vcenter", indent=1, **look)
        write_across(self.sheet, self.row, (0, len(self._widths) - 1), text, style)
        self.gap(1.35 * size * _lines(text, sum(self._widths), size) + padding)

    def chart_beside(self, chart: Chart, first_row: int, first_column: int, least_lines: int) -> None:
        """To the right of the lines written since `first_row`."""
        while self._top[-1] - self._top[first_row] < least_lines * LINE_HEIGHT:
            self.gap(LINE_HEIGHT)
        width = sum(7 * width + 5 for width in self._widths[first_column:])
        chart.set_size({"width": width - 14, "height": (self._top[-1] - self._top[first_row]) * 4 / 3 - 4})
        self.sheet.insert_chart(first_row, first_column, chart, {"x_offset": 10})

    def gap(self, height: float = 7) -> None:
        """Finishes the current row at this height."""
        height = min(height, 400)
        self.sheet.set_row(self.row, height)
        self._top.append(self._top[-1] + height)
        self.row += 1

    def _cell_style(self, kind: Format, tone: int = Tone.NEUTRAL, **extra: Any) -> Any:
        return self._styles(
            kind, tone, text_wrap=True, font_size=10, valign="vcenter", bottom=1, bottom_color=RULE, **extra
        )


def _lines(text: str, width: int, font_size: int) -> int:
    """Excel does not grow a merged row to fit, so its height is estimated."""
    return max(math.ceil(len(fitted(text)) * font_size / 11.5 / width), 1)
