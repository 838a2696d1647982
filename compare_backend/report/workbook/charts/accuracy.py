"""TimingVsAccuracy's charts: each module's error, and its effect on the output against the time that it saves."""

from __future__ import annotations

from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Sheet
from compare_backend.report.palette import AMBER, BLUE, RED
from compare_backend.report.sheets.timing_vs_accuracy import EFFECT_COLUMN, ERROR_COLUMN
from compare_backend.report.words.figures import short_name
from compare_backend.report.workbook.charts.common import (
    EFFECT_ROW,
    FONT,
    GRID,
    WIDTH,
    above_header,
    axis,
    column_series,
    hidden_series,
    log_axis,
    marker,
    new_chart,
)
from compare_backend.report.workbook.tables import ROWS_PER_WORKSHEET

_LABELLED_MODULES = 60  # with more bars than this, their names would overlap
_LABELLED_POINTS, _MOST_POINTS = 3, 1000
_EFFECT_WIDTH = 460


def add_accuracy_charts(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    """Add the chart of errors and the chart of effects, side by side if there are data for both."""
    chart = _effect_chart(workbook, sheet)
    width = WIDTH - _EFFECT_WIDTH if chart else WIDTH
    has_errors = _add_error_chart(workbook, worksheet, sheet, width)
    if chart:
        above_header(worksheet, chart, _EFFECT_WIDTH, left=(width + 8) * has_errors)


def _add_error_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet, width: int) -> bool:
    """Add a bar for each module's relative error, and return whether there was any to draw."""
    errors = np.asarray(sheet.column(ERROR_COLUMN).values)[:ROWS_PER_WORKSHEET]
    if not np.isfinite(errors).any():
        return False
    chart = new_chart(
        workbook, "Relative error of each module's output, in execution order (red: origin)", type="column"
    )
    colours = {"origin": RED, "inherited": AMBER}
    points = [{"fill": {"color": colours.get(verdict, BLUE)}} for verdict in sheet.column("Accuracy").values]
    rows = int(np.flatnonzero(np.isfinite(errors))[-1]) + 1  # the optimizer comes last, and has no tensors
    chart.add_series(column_series(sheet, ERROR_COLUMN, BLUE, rows) | {"points": points[:rows], "gap": 40})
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


def _effect_chart(workbook: Workbook, sheet: Sheet) -> Chart | None:
    effect, saved = np.asarray(sheet.column(EFFECT_COLUMN).values), -np.asarray(sheet.column("Diff(ms)").values)
    rows = np.flatnonzero((effect > 0) & np.isfinite(effect + saved))
    if not len(rows := rows[np.argsort(-effect[rows], kind="stable")][:_MOST_POINTS]):
        return None
    chart = new_chart(workbook, "Each module's effect on the output against the time it saves", type="scatter")
    names = sheet.column("Module").values
    labels: list[dict[str, Any]] = [{"delete": True}] * len(rows)
    for point in _with_room(saved[rows], np.log10(effect[rows])):
        labels[point] = {"value": short_name(names[rows[point]], 32).lstrip("=")}  # `=` would make it a formula
    chart.add_series(
        hidden_series(workbook, EFFECT_ROW, saved[rows], effect[rows])
        | {"marker": marker(BLUE)}
        | {"data_labels": {"value": True, "custom": labels, "position": "right", "font": FONT | {"size": 7}}}
    )
    chart.set_x_axis(axis(name="Time saved (ms a step)", name_font=FONT, num_format="General"))
    chart.set_y_axis(log_axis("Effect", effect[rows], "0E+00") | {"label_position": "low"})
    chart.show_hidden_data()
    return chart


def _with_room(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Choose which of the first points get a label, so that no label covers another."""
    wide, high = np.ptp(x) / 3, max(np.ptp(y), 1) / 8
    chosen: list[int] = []
    for point in range(min(_LABELLED_POINTS, len(x))):
        if all(abs(x[point] - x[other]) > wide or abs(y[point] - y[other]) > high for other in chosen):
            chosen.append(point)
    return chosen
