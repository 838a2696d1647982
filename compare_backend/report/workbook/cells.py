"""Cell formats, and ways to write text that Excel cannot mistake for a formula or markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.format import Format as CellFormat
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.frozen import Frozen
from compare_backend.model.sheet import Format, Tone, Values
from compare_backend.report.palette import HEADER_FILL, INK, RULE, TONE_COLOURS

MAX_CELL_LENGTH = 32_767
CUT_MARK = " ... [cut]"
NUMBER_FORMATS = {
    Format.COUNT: "#,##0",
    Format.DECIMAL: "#,##0.00",
    Format.MILLISECONDS: "#,##0.000",
    Format.PRECISE: "0.000000",
    Format.SCIENTIFIC: "0.00E+00",
    Format.PERCENT: "0.00%",
}
HEADER = {
    "bold": True,
    "bg_color": HEADER_FILL,
    "text_wrap": True,
    "valign": "vcenter",
    "bottom": 1,
    "bottom_color": RULE,
}


class Cells(Frozen):
    """One column's part of some rows. Most values recur, so each distinct one is measured and spelt only once."""

    values: Values  # the distinct ones
    value_of: np.ndarray
    formats: Sequence[CellFormat]
    format_of: np.ndarray


class Styles:
    """Returns the cell format for a kind of value and a tone, and adds each distinct one to the workbook only once."""

    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self._made: dict[tuple[tuple[str, Any], ...], CellFormat] = {}

    def __call__(self, kind: Format = Format.TEXT, tone: int = Tone.NEUTRAL, /, **extra: Any) -> CellFormat:
        properties: dict[str, Any] = {"font_color": INK, "align": "left", "valign": "top", "bold": kind is Format.NAME}
        if kind in NUMBER_FORMATS:
            properties |= {"num_format": NUMBER_FORMATS[kind], "align": "right"}
        properties |= extra
        if tone:
            properties["bg_color"], properties["font_color"] = TONE_COLOURS[tone]
            properties["bold"] |= bool(tone == Tone.ALARM)
        key = tuple(sorted(properties.items()))
        if key not in self._made:
            self._made[key] = self._workbook.add_format(properties)
        return self._made[key]


def as_list(values: Values) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def fitted(text: str) -> str:
    """Cut text to what a cell can hold, which Excel counts in UTF-16 units."""
    if text.isascii() and len(text) <= MAX_CELL_LENGTH:
        return text
    units = text.encode("utf-16-le", errors="replace")
    if len(units) <= 2 * MAX_CELL_LENGTH:
        return units.decode("utf-16-le")
    return units[: 2 * (MAX_CELL_LENGTH - len(CUT_MARK))].decode("utf-16-le", errors="ignore") + CUT_MARK


def is_markup(text: str) -> bool:
    """Whether some versions of xlsxwriter would take this for its own rich-text XML and store it unescaped."""
    return text.startswith("<r>") and text.endswith("</r>")


def write_text(sheet: Worksheet, row: int, column: int, text: str, style: CellFormat | None = None) -> None:
    text = fitted(text)
    if is_markup(text):
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], *([style] if style else []))
    else:
        sheet.write_string(row, column, text, style)


def write_across(sheet: Worksheet, row: int, columns: tuple[int, int], text: str, style: CellFormat) -> None:
    """Write text into one cell that is merged from the first of `columns` to the last."""
    if columns[1] > columns[0]:
        sheet.merge_range(row, columns[0], row, columns[1], "", style)
    if text:
        write_text(sheet, row, columns[0], text, style)
    else:
        sheet.write_blank(row, columns[0], None, style)
