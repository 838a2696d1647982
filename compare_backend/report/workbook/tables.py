"""One `Sheet` -> one worksheet, or several if it has more rows than Excel allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.columns import Interner, used_ids
from compare_backend.model.sheet import Column, ColumnSide, Format, Sheet, Tone, Values
from compare_backend.report.palette import HEADER_FILL, HEADING_FILL, MUTED, SIDE_FILLS
from compare_backend.report.workbook.bulk_rows import TableWorksheet
from compare_backend.report.workbook.cells import (
    HEADER,
    NUMBER_FORMATS,
    Cells,
    Styles,
    as_list,
    write_across,
    write_text,
)
from compare_backend.report.workbook.fitting import lines_of, row_lines, width_of

HEADER_ROW, FIRST_ROW = 2, 3
ROWS_PER_WORKSHEET = 1_048_576 - FIRST_ROW
_DEEPEST_OUTLINE = 7
_WIDEST_FROZEN = 110
_ROWS_AT_ONCE = 5000


def place_of(sheet: Sheet, row: int) -> tuple[str, int]:
    """The worksheet that holds a table's row, and the row there, counted from 0."""
    part, offset = divmod(row, ROWS_PER_WORKSHEET)
    return f"{sheet.name} ({part + 1})" if part else sheet.name, FIRST_ROW + offset


def write_table(
    workbook: Workbook, styles: Styles, sheet: Sheet, paths: Sequence[str], wrote: Callable[[int], None]
) -> Worksheet:
    """Returns the first worksheet. `wrote` is told each number of cells done."""
    worksheets, widths = [], list(map(width_of, sheet.columns))
    headings = np.zeros(len(sheet), bool) if sheet.headings is None else np.asarray(sheet.headings)
    levels = np.zeros(len(sheet), int) if sheet.outline is None else np.minimum(sheet.outline, _DEEPEST_OUTLINE)
    for start in range(0, max(len(sheet), 1), ROWS_PER_WORKSHEET):
        stop = min(start + ROWS_PER_WORKSHEET, len(sheet))
        worksheets.append(worksheet := workbook.add_worksheet(place_of(sheet, start)[0], TableWorksheet))
        continued = f"Continues on {place_of(sheet, stop)[0]}." if stop < len(sheet) else ""
        _write_head(worksheet, styles, sheet, widths, paths, " ".join(filter(None, [sheet.note, continued])))
        _lay_out(worksheet, sheet, widths, stop - start)
        for first in range(start, stop, _ROWS_AT_ONCE):
            rows = slice(first, min(first + _ROWS_AT_ONCE, stop))
            cells = [_cells(styles, column, rows, headings[rows]) for column in sheet.columns]
            heading = styles(bg_color=HEADING_FILL)
            worksheet.add_rows(
                place_of(sheet, first)[1],
                cells,
                row_lines(sheet.columns, widths, cells),
                levels[rows],
                headings[rows],
                heading,
            )
            wrote((rows.stop - first) * len(cells))
    return worksheets[0]


def _write_head(
    worksheet: Worksheet, styles: Styles, sheet: Sheet, widths: list[int], paths: Sequence[str], note: str
) -> None:
    sides = [column.side for column in sheet.columns]
    if not any(sides):
        sides = [list(ColumnSide)[place * len(paths) // len(sides)] for place in range(len(sides))]
    first, lines, unnamed = 0, 1, dict(zip(ColumnSide, paths, strict=False))
    for side, columns in groupby(sides):
        last = first + len(list(columns)) - 1
        if side:
            text = f"{side.value} Profiling: {unnamed.pop(side)}" if side in unnamed else side.value
            banner = styles(bold=True, bg_color=SIDE_FILLS[side], valign="vcenter", font_size=9, text_wrap=True)
            text = text if len(paths) > 1 else paths[0]
            write_across(worksheet, 0, (first, last), text, banner)
            lines = max(lines, lines_of(text, sum(widths[first : last + 1])))
        first = last + 1
    worksheet.set_row(0, 12 * lines + 8)
    if note:
        write_text(worksheet, 1, 0, note, styles(italic=True, font_color=MUTED))
    for place, column in enumerate(sheet.columns):
        fill = SIDE_FILLS[column.side] if column.side else HEADER_FILL
        alignment = {"align": "right"} if column.format in NUMBER_FORMATS else {"indent": 1}
        style = styles(**HEADER | alignment | {"bg_color": fill, "valign": "top"})
        write_text(worksheet, HEADER_ROW, place, column.header, style)


def _lay_out(worksheet: Worksheet, sheet: Sheet, widths: list[int], rows: int) -> None:
    for place, (column, width) in enumerate(zip(sheet.columns, widths, strict=True)):
        worksheet.set_column(
            place, place, width, None, {"level": 1, "hidden": True} if column.format is Format.STACK else {}
        )
    lines = max(
        math.ceil((len(column.header) + 3) / width) for column, width in zip(sheet.columns, widths, strict=True)
    )
    worksheet.set_row(HEADER_ROW, 15 * lines + 15)
    # What is frozen must leave room on the screen for the rest.
    worksheet.freeze_panes(FIRST_ROW, int((np.cumsum(widths[: sheet.frozen_columns]) <= _WIDEST_FROZEN).sum()))
    worksheet.autofilter(HEADER_ROW, 0, HEADER_ROW + rows, len(widths) - 1)
    worksheet.set_landscape()
    worksheet.fit_to_pages(1, 0)
    worksheet.repeat_rows(HEADER_ROW)
    if sheet.outline is not None:
        worksheet.outline_settings(symbols_below=False)


def _cells(styles: Styles, column: Column, rows: slice, headings: np.ndarray) -> Cells:
    values, value_of = _distinct(column.values[rows])
    tones = 0 if column.tones is None else np.asarray(column.tones[rows], np.int64)
    # A tab shows as nothing in a cell, so the depth that it stands for becomes an indent.
    indents = np.array([value.count("\t") for value in values])[value_of] if column.header == "Index" else 0
    shape = _DEEPEST_OUTLINE + 1, 2, len(Tone)
    look = np.ravel_multi_index((indents, headings, tones), shape, "clip")
    looks = used_ids(look)
    formats, is_text = [], column.format not in NUMBER_FORMATS
    for indent, heads, tone in np.transpose(np.unravel_index(looks, shape)).tolist():
        heading = {"bold": column.format not in (Format.LINES, Format.STACK), "bg_color": HEADING_FILL} if heads else {}
        formats.append(styles(column.format, tone, indent=indent + is_text, text_wrap=is_text, **heading))
    return Cells(values, value_of, formats, np.searchsorted(looks, look))


def _distinct(values: Values) -> tuple[Values, np.ndarray]:
    """The distinct values, and each row's place among them. Only plain numbers stay an array."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "if":
        return np.unique(values, return_inverse=True)
    distinct: Interner[Any] = Interner()
    places = distinct.ids(as_list(values))
    return distinct.values(), places
