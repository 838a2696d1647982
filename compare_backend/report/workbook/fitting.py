"""Widths and heights at which a table's cells show whole. Excel fits neither by itself when it opens a file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compare_backend.model.sheet import Column, Format, Values
from compare_backend.report.workbook.cells import NUMBER_FORMATS

LINE_HEIGHT = 15
_WIDEST = {Format.LINES: 60, Format.STACK: 100, Format.TEXT: 80, Format.NAME: 90}
_MOST_LINES = 27  # Excel's limit on a row's height
_MARGIN = 3
_FILLED = 0.9  # of a line, since words wrap whole
_ROWS_MEASURED = 300


def width_of(column: Column) -> int:
    longest_word = max(map(len, column.header.split())) + _MARGIN
    if column.format not in NUMBER_FORMATS:
        sample = _listed(column.values[:: max(len(column.values) // _ROWS_MEASURED, 1)])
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
    room = max(width - _MARGIN, 1)
    if len(text) <= room:
        return text.count("\n") + 1
    return sum([1 if length <= room else math.ceil(length / room / _FILLED) for length in map(len, text.split("\n"))])


def row_lines(columns: Sequence[Column], widths: Sequence[int], rows: slice) -> np.ndarray:
    """Call stacks are folded away, and would make every row a page."""
    lines = np.ones(rows.stop - rows.start, np.int64)
    for column, width in zip(columns, widths, strict=True):
        if column.format not in (*NUMBER_FORMATS, Format.STACK):
            values = _listed(column.values[rows])
            needs = {value: lines_of(value, width) if isinstance(value, str) else 1 for value in set(values)}
            if max(needs.values(), default=1) > 1:
                lines = np.maximum(lines, np.fromiter(map(needs.__getitem__, values), np.int64, len(values)))
    return np.minimum(lines, _MOST_LINES)


def _listed(values: Values) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
