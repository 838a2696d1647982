"""The Ranks sheet's chart: how much of each rank's change is compute, communication and idle time."""

from __future__ import annotations

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Sheet
from compare_backend.report.palette import AMBER, BLUE, GREY
from compare_backend.report.workbook.charts.common import (
    FONT,
    GRID,
    above_header,
    axis,
    column_series,
    new_chart,
)

_SPLIT_COLOURS = (BLUE, AMBER, GREY)


def add_ranks_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    if not np.isfinite(sheet.column("Diff Compute(ms)").values).any():
        return
    chart = new_chart(workbook, "Change in step time by rank (ms)", type="column", subtype="stacked")
    for part, colour in zip(("Compute", "Exposed Communication", "Idle"), _SPLIT_COLOURS, strict=True):
        chart.add_series(column_series(sheet, f"Diff {part}(ms)", colour, len(sheet)) | {"name": part, "gap": 60})
    chart.set_legend({"position": "right", "font": FONT})
    chart.set_x_axis(axis(label_position="low"))
    chart.set_y_axis(axis(major_gridlines=GRID, num_format="General"))
    above_header(worksheet, chart)
