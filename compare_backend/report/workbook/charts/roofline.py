"""OperatorEfficiency's roofline chart: how near each matrix operator comes to the limits of the hardware."""

from __future__ import annotations

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from compare_backend.beans import efficiency
from compare_backend.model.sheet import ColumnSide, Sheet
from compare_backend.report.palette import AMBER, BLUE
from compare_backend.report.workbook.charts.common import (
    FONT,
    ROOFLINE_ROW,
    above_header,
    decade,
    hidden_series,
    log_axis,
    marker,
    new_chart,
)

_ROOFLINE_POINTS = 60  # of each run, the costliest operators
_WORTH_A_POINT = 0.01  # of the costliest operator's time; a tiny call would only stretch the axes
_ROOFLINE_HEIGHT = 270


def add_roofline_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    """Plot each operator's TFLOP/s against its FLOP per byte, under a line for the hardware's limit.

    The limit depends on the element type, so each run's line is for the type of its costliest matrix operator.
    """
    chart, every = None, []
    sides = list(ColumnSide) if any(column.side for column in sheet.columns) else [None]
    for place, (side, colour) in enumerate(zip(sides, (BLUE, AMBER), strict=False)):
        headers = efficiency.TOTAL, efficiency.TFLOPS, efficiency.GBPS, efficiency.PEAK_TFLOPS, efficiency.PEAK_GBPS
        time, tflops, gbps, peak, bandwidth = (
            np.asarray(sheet.column(f"{side.value} {header}" if side else header).values) for header in headers
        )
        rows = np.argsort(-time, kind="stable")
        if not len(rows := rows[np.isfinite(tflops * gbps)[rows]][:_ROOFLINE_POINTS]):
            continue
        rows = rows[time[rows] >= _WORTH_A_POINT * time[rows[0]]]
        chart = chart or new_chart(workbook, "Roofline of matrix operators (lines: the peaks)", type="scatter")
        row, name = ROOFLINE_ROW + 4 * place, side.value if side else "Calls"
        x, y = 1e3 * tflops[rows] / gbps[rows], tflops[rows]
        chart.add_series(hidden_series(workbook, row, x, y) | {"name": name, "marker": marker(colour, place)})
        every.append((x, y))
        top, slope = peak[rows[0]], bandwidth[rows[0]] / 1e3
        if np.isfinite(top) or np.isfinite(slope):
            knee = [top / slope] if np.isfinite(top / slope) else []
            along = np.array([decade(min([*x, *knee]) / 1.5), *knee, 10 * decade(max([*x, *knee]))])
            roof = np.fmin(top, along * slope)
            line = {"name": f"{name} peak" if side else "Peak", "line": {"color": colour, "width": 1.25}}
            chart.add_series(hidden_series(workbook, row + 2, along, roof) | line | {"marker": {"type": "none"}})
            every.append((along, roof))
    if chart:
        for set_axis, title, values in zip(
            (chart.set_x_axis, chart.set_y_axis), ("FLOP per byte", "TFLOP/s"), zip(*every, strict=True), strict=True
        ):
            set_axis(log_axis(title, np.concatenate(values), "General"))
        chart.set_legend({"position": "right", "font": FONT})
        chart.show_hidden_data()
        above_header(worksheet, chart, 720, _ROOFLINE_HEIGHT, column=2)
