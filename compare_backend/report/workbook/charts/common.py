"""What the workbook's charts share: their look, their place on a sheet, and the cells that hold their numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Sheet
from compare_backend.report.palette import HEADER_FILL, MUTED, RULE
from compare_backend.report.workbook.tables import FIRST_ROW, HEADER_ROW

FONT = {"size": 9, "color": MUTED}
GRID = {"visible": True, "line": {"color": HEADER_FILL}}
WIDTH, _HEIGHT = 1100, 200  # pixels
# Numbers that no table shows lie in hidden columns of the Summary sheet. Each chart has its own rows there.
ROOFLINE_ROW, EFFECT_ROW, MEMORY_ROW, TRAINING_ROW = 0, 8, 10, 14
_FIRST_COLUMN = 30


def new_chart(workbook: Workbook, title: str, **kind: str) -> Chart:
    chart = workbook.add_chart(kind)
    chart.set_title({"name": title, "name_font": FONT | {"size": 10, "bold": True}})
    chart.set_chartarea({"border": {"color": RULE}})
    chart.set_legend({"none": True})
    return chart


def above_header(
    worksheet: Worksheet, chart: Chart, width: int = WIDTH, height: int = _HEIGHT, column: int = 1, left: int = 0
) -> None:
    """Place a chart in row 2, above the table's header, where a filter cannot hide it."""
    worksheet.set_row_pixels(1, height + 28)
    chart.set_size({"width": width, "height": height})
    worksheet.insert_chart(1, column, chart, {"x_offset": left + 2, "y_offset": 22, "object_position": 3})


def column_series(sheet: Sheet, key: str, colour: str, rows: int) -> dict[str, Any]:
    """Describe a series that plots the first `rows` of a sheet's column against its first column."""
    place = [column.key for column in sheet.columns].index(key)
    last = HEADER_ROW + rows
    return {
        "categories": [sheet.name, FIRST_ROW, 0, last, 0],
        "values": [sheet.name, FIRST_ROW, place, last, place],
        "categories_data": np.asarray(sheet.columns[0].values)[:rows].tolist(),  # for viewers that do not recalculate
        "values_data": np.nan_to_num(np.asarray(sheet.columns[place].values)[:rows]).tolist(),
        "fill": {"color": colour},
    }


def hidden_series(workbook: Workbook, row: int, *figures: np.ndarray) -> dict[str, Any]:
    """Write x and y values into two hidden rows of the Summary sheet, and describe a series that plots them."""
    host, series = workbook.worksheets()[0], {}
    last = _FIRST_COLUMN + len(figures[0]) - 1
    host.set_column(_FIRST_COLUMN, last, None, None, {"hidden": True})
    for offset, (role, values) in enumerate(zip(("categories", "values"), figures, strict=True)):
        host.write_row(row + offset, _FIRST_COLUMN, values.tolist())
        series[role] = [host.name, row + offset, _FIRST_COLUMN, row + offset, last]
    return series


def marker(colour: str, shape: int = 0) -> dict[str, Any]:
    return {"type": ("circle", "diamond")[shape], "size": 6, "fill": {"color": colour}, "border": {"color": MUTED}}


def axis(**settings: Any) -> dict[str, Any]:
    return {"num_font": FONT, "line": {"color": RULE}, "major_gridlines": {"visible": False}} | settings


def log_axis(title: str, values: Sequence[float] | np.ndarray, number_format: str) -> dict[str, Any]:
    """Settings for a logarithmic axis that covers the values with whole powers of ten."""
    low, high = decade(min(values)), 10 * decade(max(values) * 0.999)
    settings = {"log_base": 10, "min": low, "max": max(high, 10 * low), "crossing": "min", "major_gridlines": GRID}
    return axis(name=title, name_font=FONT, num_format=number_format, **settings)


def decade(value: float) -> float:
    """Round down to a power of ten."""
    return float(10 ** np.floor(np.log10(value)))
