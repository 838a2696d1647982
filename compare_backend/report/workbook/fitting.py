"""Widths and heights at which a table's cells show whole. Excel fits neither by itself when it opens a file."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compare_backend.model.sheet import Column, Format
from compare_backend.report.workbook.cells import NUMBER_FORMATS, Cells, as_list

LINE_HEIGHT = 15
_WIDEST = {Format.LINES: 60, Format.STACK: 100, Format.TEXT: 80, Format.NAME: 90}
_MOST_LINES = 27  # Excel's limit on a row's height
_MARGIN = 3
_FILLED = 0.9  # of a line, since words wrap whole
_ROWS_MEASURED = 300


def width_of(column: Column) -> int:
    longest_word = max(map(len, column.header.split())) + _MARGIN
    if column.format not in NUMBER_FORMATS:
        sample = as_list(column.values[:: max(len(column.values) // _ROWS_MEASURED, 1)])
        lines = (line for value in set(sample) if isinstance(value, str) for line in value.split("\n"))
        lengths = sorted(len(line) + 2 * line.count("\t") for line in lines) or [0]
        # The longest details may wrap; names should not.
        longest = lengths[len(lengths) * 9 // 10 if column.format is Format.LINES else -1]
        return max(min(longest + _MARGIN + 1, _WIDEST[column.format]), longest_word)
    numbers = np.asarray(column.values)
    if numbers.dtype.kind not in "if":
        numbers = np.array([value for value in numbers.tolist() if isinstance(value, int | float)], float)
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0) * (100 if column.format is Format.PERCENT else 1)
    decimals = len(NUMBER_FORMATS[column.format].partition(".")[2])
    digits = 9 if column.format is Format.SCIENTIFIC else len(f"-{largest:,.0f}.") + decimals
    return max(min(digits + 2, 40), longest_word)


def lines_of(text: str, width: float) -> int:
    """How many lines the text takes in a column of this width."""
    return int(_lines_of_each([text], width)[0])


def _lines_of_each(texts: Sequence[str], width: float) -> np.ndarray:
    room = max(width - _MARGIN, 1)
    characters = np.frombuffer("\n".join([*texts, ""]).encode("ascii", "replace"), np.uint8)
    line_ends = np.flatnonzero(characters == ord("\n")) + 1
    lengths = np.diff(line_ends, prepend=0) - 1
    wrapped = np.where(lengths <= room, 1, np.ceil(lengths / room / _FILLED)).astype(np.int64)
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64) + 1)
    last_lines = np.searchsorted(line_ends, ends)
    return np.diff(np.cumsum(wrapped)[last_lines], prepend=0)


def row_lines(columns: Sequence[Column], widths: Sequence[int], cells: Sequence[Cells]) -> np.ndarray:
    """How many lines each row needs. Call stacks do not count: they are folded away, and would make a row a page."""
    lines = np.ones(len(cells[0].value_of), np.int64)
    for column, width, own in zip(columns, widths, cells, strict=True):
        if column.format not in (*NUMBER_FORMATS, Format.STACK):
            texts = [value if isinstance(value, str) else "" for value in own.values]
            lines = np.maximum(lines, _lines_of_each(texts, width)[own.value_of])
    return np.minimum(lines, _MOST_LINES)
