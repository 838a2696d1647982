"""Charts of one figure against another. Their numbers are derived, so they lie in hidden cells of the first sheet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.beans import efficiency
from compare_backend.model.sheet import ColumnSide, Sheet
from compare_backend.report.palette import AMBER, BLUE, MUTED
from compare_backend.report.sheets.timing_vs_accuracy import EFFECT_COLUMN
from compare_backend.report.words.figures import short_name
from compare_backend.report.workbook.charts import FONT, GRID, WIDTH, above_header, add_error_chart, axis, new_chart

_FIRST_COLUMN = 30
_ROOFLINE_ROW, _EFFECT_ROW = 0, 8
_MOST_POINTS = 1000
_ROOFLINE_POINTS = 60  # a side, the costliest
_WORTH_A_POINT = 0.01  # of the costliest; a tiny call would only stretch the axes
_LABELLED = 3
_ROOFLINE_HEIGHT, _EFFECT_WIDTH = 270, 460


def add_roofline_chart(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    """The roof of each run is that of its costliest matrix operator's element type."""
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
        row, name = _ROOFLINE_ROW + 4 * place, side.value if side else "Calls"
        x, y = 1e3 * tflops[rows] / gbps[rows], tflops[rows]
        chart.add_series(hidden_series(workbook, row, x, y) | {"name": name, "marker": _marker(colour, place)})
        every.append((x, y))
        top, slope = peak[rows[0]], bandwidth[rows[0]] / 1e3
        if np.isfinite(top) or np.isfinite(slope):
            knee = [top / slope] if np.isfinite(top / slope) else []
            along = np.array([_decade(min([*x, *knee]) / 1.5), *knee, 10 * _decade(max([*x, *knee]))])
            roof = np.fmin(top, along * slope)
            line = {"name": f"{name} peak" if side else "Peak", "line": {"color": colour, "width": 1.25}}
            chart.add_series(hidden_series(workbook, row + 2, along, roof) | line | {"marker": {"type": "none"}})
            every.append((along, roof))
    if chart:
        for set_axis, title, values in zip(
            (chart.set_x_axis, chart.set_y_axis), ("FLOP per byte", "TFLOP/s"), zip(*every, strict=True), strict=True
        ):
            set_axis(_log_axis(title, np.concatenate(values), "General"))
        chart.set_legend({"position": "right", "font": FONT})
        chart.show_hidden_data()
        above_header(worksheet, chart, 720, _ROOFLINE_HEIGHT, column=2)


def add_accuracy_charts(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    """Side by side, where there are both."""
    chart = _effect_chart(workbook, sheet)
    width = WIDTH - _EFFECT_WIDTH if chart else WIDTH
    has_errors = add_error_chart(workbook, worksheet, sheet, width)
    if chart:
        above_header(worksheet, chart, _EFFECT_WIDTH, left=(width + 8) * has_errors)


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
        hidden_series(workbook, _EFFECT_ROW, saved[rows], effect[rows])
        | {"marker": _marker(BLUE)}
        | {"data_labels": {"value": True, "custom": labels, "position": "right", "font": FONT | {"size": 7}}}
    )
    chart.set_x_axis(axis(name="Time saved (ms a step)", name_font=FONT, num_format="General"))
    chart.set_y_axis(_log_axis("Effect", effect[rows], "0E+00") | {"label_position": "low"})
    chart.show_hidden_data()
    return chart


def _with_room(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Those of the first points whose labels would not cover each other."""
    wide, high = np.ptp(x) / 3, max(np.ptp(y), 1) / 8
    chosen: list[int] = []
    for point in range(min(_LABELLED, len(x))):
        if all(abs(x[point] - x[other]) > wide or abs(y[point] - y[other]) > high for other in chosen):
            chosen.append(point)
    return chosen


def hidden_series(workbook: Workbook, row: int, *figures: np.ndarray) -> dict[str, Any]:
    host, series = workbook.worksheets()[0], {}
    last = _FIRST_COLUMN + len(figures[0]) - 1
    host.set_column(_FIRST_COLUMN, last, None, None, {"hidden": True})
    for offset, (role, values) in enumerate(zip(("categories", "values"), figures, strict=True)):
        host.write_row(row + offset, _FIRST_COLUMN, values.tolist())
        series[role] = [host.name, row + offset, _FIRST_COLUMN, row + offset, last]
    return series


def _marker(colour: str, shape: int = 0) -> dict[str, Any]:
    return {"type": ("circle", "diamond")[shape], "size": 6, "fill": {"color": colour}, "border": {"color": MUTED}}


def _decade(value: float) -> float:
    return float(10 ** np.floor(np.log10(value)))


def _log_axis(title: str, values: Sequence[float] | np.ndarray, number_format: str) -> dict[str, Any]:
    low, high = _decade(min(values)), 10 * _decade(max(values) * 0.999)
    settings = {"log_base": 10, "min": low, "max": max(high, 10 * low), "crossing": "min", "major_gridlines": GRID}
    return axis(name=title, name_font=FONT, num_format=number_format, **settings)
