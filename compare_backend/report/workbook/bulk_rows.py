"""Writes the rows of a table as XML, a column at a time.

Through xlsxwriter's public methods, the 337,000 cells of the owlv2 pair take over six times as long as with this
file and `package.py`, which more than doubles the whole comparison. This makes only the `<row>` elements, and relies on
a few of xlsxwriter's private names to slot them in, which is why its major version is pinned. The tests read every cell
back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import orjson
from xlsxwriter.format import Format as CellFormat
from xlsxwriter.utility import xl_col_to_name
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.columns import group
from compare_backend.model.text import printable
from compare_backend.report.workbook.cells import Cells, fitted, is_markup
from compare_backend.report.workbook.fitting import LINE_HEIGHT


class TableWorksheet(Worksheet):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[str] = []
        self._extent = 0, 0

    def add_rows(
        self,
        first: int,
        columns: Sequence[Cells],
        lines: np.ndarray,
        levels: np.ndarray,
        headings: np.ndarray,
        heading: CellFormat,
    ) -> None:
        """Rows from `first` on, counted from 0, below everything written the usual way."""
        looks, example = group(lines, headings, levels)
        tags = [_row_attributes(lines[row], levels[row], heading if headings[row] else None) for row in example]
        rows = [f'<row r="{number}"{tags[look]}>' for number, look in enumerate(looks.tolist(), first + 1)]
        cells = [part for column in columns for part in (self._openings(column), self._contents(column))]
        self._blocks.append("</row>".join(map("".join, zip(rows, *cells, strict=True))) + "</row>")
        self._extent = first + len(levels) - 1, len(columns) - 1
        self.outline_row_level: int = max(self.outline_row_level, int(levels.max()))

    def _openings(self, column: Cells) -> list[str]:
        tags = [f'<c s="{style._get_xf_index()}"' for style in column.formats]
        return np.array(tags, object)[column.format_of].tolist()

    def _contents(self, column: Cells) -> list[str]:
        """Cells carry no address, which the format allows, so equal values are spelt alike."""
        values = column.values
        if isinstance(values, np.ndarray):
            spelt = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1]  # ten times repr's speed
            contents = np.array(f"><v>{spelt.replace(',', '</v></c>,><v>')}</v></c>".split(","), object)
            odd = np.flatnonzero(~np.isfinite(values))
            contents[odd] = list(map(self._content, values[odd].tolist()))
        else:
            contents = np.array(list(map(self._content, values)), object)
        return contents[column.value_of].tolist()

    def _content(self, value: Any) -> str:
        if value is None or value != value or value == "":
            return "/>"
        if not isinstance(value, str) and math.isfinite(value):
            return f"><v>{value}</v></c>"
        text = fitted(value) if isinstance(value, str) else "INF" if value > 0 else "-INF"
        if is_markup(text):
            return f' t="inlineStr"><is><t>{escape(printable(text))}</t></is></c>'
        return f' t="s"><v>{self.str_table._get_shared_string_index(text)}</v></c>'

    def _write_dimension(self) -> None:
        last_row, last_column = max(self._extent[0], self.dim_rowmax), max(self._extent[1], self.dim_colmax)
        self.fh.write(f'<dimension ref="A1:{xl_col_to_name(last_column)}{last_row + 1}"/>')

    def _write_rows(self) -> None:
        super()._write_rows()
        self.fh.writelines(self._blocks)
        self._blocks.clear()


def _row_attributes(lines: int, level: int, fill: CellFormat | None) -> str:
    filled = f' s="{fill._get_xf_index()}" customFormat="1"' if fill else ""
    outline = f' outlineLevel="{level}"' if level else ""
    return f'{filled} ht="{lines * LINE_HEIGHT}" customHeight="1"{outline}'
