"""Native Excel charts, drawn from the cells that they stand beside."""

from __future__ import annotations

from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Sheet
from compare_backend.report.palette import AMBER, BLUE, GREY, HEADER_FILL, MUTED, RED, RULE
from compare_backend.report.sheets.timing_vs_accuracy import ERROR_COLUMN
from compare_backend.report.workbook.tables import FIRST_ROW, HEADER_ROW, ROWS_PER_WORKSHEET

_SPLIT_COLOURS = (BLUE, AMBER, GREY)
FONT = {"size": 9, "color": MUTED}
GRID = {"visible": True, "line": {"color": HEADER_FILL}}
WIDTH, _HEIGHT = 1100, 200
_LABELLED_MODULES = 60


def add_error_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet, width: int) -> bool:
    """Whether there was anything to draw."""
    errors = np.asarray(sheet.column(ERROR_COLUMN).values)[:ROWS_PER_WORKSHEET]
    if not np.isfinite(errors).any():
        return False
    chart = new_chart(
        workbook, "Relative error of each module's output, in execution order (red: origin)", type="column"
    )
    colours = {"origin": RED, "inherited": AMBER}
    points = [{"fill": {"color": colours.get(verdict, BLUE)}} for verdict in sheet.column("Accuracy").values]
    rows = int(np.flatnonzero(np.isfinite(errors))[-1]) + 1  # the optimizer comes last, and has no tensors
    chart.add_series(_series(sheet, ERROR_COLUMN, BLUE, rows) | {"points": points[:rows], "gap": 40})
    labels = (
        {"num_font": FONT | {"size": 7, "rotation": -45}} if rows <= _LABELLED_MODULES else {"label_position": "none"}
    )
    chart.set_x_axis(axis(major_tick_mark="none", interval_unit=1) | labels)
    chart.set_y_axis(axis(major_gridlines=GRID, num_format="0%" if np.nanmax(errors) >= 0.05 else "0.0E+00", min=0))
    chart.set_plotarea(
        {
            "layout": {
                "x": 66 / width,
                "y": 0.15,
                "width": 0.99 - 66 / width,
                "height": 0.5 if rows <= _LABELLED_MODULES else 0.78,
            }
        }
    )
    above_header(worksheet, chart, width)
    return True


def add_ranks_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    if not np.isfinite(sheet.column("Diff Compute(ms)").values).any():
        return
    chart = new_chart(workbook, "Change in step time by rank (ms)", type="column", subtype="stacked")
    for part, colour in zip(("Compute", "Exposed Communication", "Idle"), _SPLIT_COLOURS, strict=True):
        chart.add_series(_series(sheet, f"Diff {part}(ms)", colour, len(sheet)) | {"name": part, "gap": 60})
    chart.set_legend({"position": "right", "font": FONT})
    chart.set_x_axis(axis(label_position="low"))
    chart.set_y_axis(axis(major_gridlines=GRID, num_format="General"))
    above_header(worksheet, chart)


def _series(sheet: Sheet, key: str, colour: str, rows: int) -> dict[str, Any]:
    place = [column.key for column in sheet.columns].index(key)
    last = HEADER_ROW + rows
    return {
        "categories": [sheet.name, FIRST_ROW, 0, last, 0],
        "values": [sheet.name, FIRST_ROW, place, last, place],
        "categories_data": np.asarray(sheet.columns[0].values)[:rows].tolist(),  # for viewers that do not recalculate
        "values_data": np.nan_to_num(np.asarray(sheet.columns[place].values)[:rows]).tolist(),
        "fill": {"color": colour},
    }


def above_header(
    worksheet: Worksheet, chart: Chart, width: int = WIDTH, height: int = _HEIGHT, column: int = 1, left: int = 0
) -> None:
    """In row 2, where filtering the table cannot hide it."""
    worksheet.set_row_pixels(1, height + 28)
    chart.set_size({"width": width, "height": height})
    worksheet.insert_chart(1, column, chart, {"x_offset": left + 2, "y_offset": 22, "object_position": 3})


def new_chart(workbook: Workbook, title: str, **kind: str) -> Chart:
    chart = workbook.add_chart(kind)
    chart.set_title({"name": title, "name_font": FONT | {"size": 10, "bold": True}})
    chart.set_chartarea({"border": {"color": RULE}})
    chart.set_legend({"none": True})
    return chart


def axis(**settings: Any) -> dict[str, Any]:
    return {"num_font": FONT, "line": {"color": RULE}, "major_gridlines": {"visible": False}} | settings
