"""TrainingCurves' charts: one for each curve, with both runs and the step at which they part."""

from __future__ import annotations

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import ColumnSide, Sheet, Tone
from compare_backend.report.palette import AMBER, BLUE, RED
from compare_backend.report.sheets.training_curves import NON_FINITE_COLUMN
from compare_backend.report.workbook.charts.common import (
    FONT,
    GRID,
    TRAINING_ROW,
    above_header,
    axis,
    hidden_series,
    new_chart,
)
from compare_backend.report.workbook.tables import FIRST_ROW, ROWS_PER_WORKSHEET

_WIDTH, _HEIGHT = 340, 230
_LINES = {ColumnSide.BASE: {"color": BLUE, "width": 2.25}, ColumnSide.COMPARISON: {"color": AMBER, "width": 1.25}}
_LOGARITHMIC_RANGE = 1000  # the highest value over the lowest


def add_training_charts(workbook: Workbook, worksheet: Worksheet, sheet: Sheet) -> None:
    rows, keys = min(len(sheet), ROWS_PER_WORKSHEET), [column.key for column in sheet.columns]
    parting = np.flatnonzero(np.asarray(sheet.columns[0].tones) == Tone.ALARM)
    values = {
        column.header: np.concatenate([sheet.column(f"{side.value} {column.header}").values for side in ColumnSide])
        for column in sheet.columns
        if column.side is ColumnSide.BASE and column.header != NON_FINITE_COLUMN
    }
    finite = {label: both[np.isfinite(both)] for label, both in values.items() if np.isfinite(both).any()}
    for place, (label, numbers) in enumerate(finite.items()):
        chart = new_chart(workbook, label, type="scatter", subtype="straight")
        for side, line in _LINES.items():
            steps, curve = (
                [sheet.name, FIRST_ROW, column, FIRST_ROW + rows - 1, column]
                for column in (0, keys.index(f"{side.value} {label}"))
            )
            chart.add_series({"name": side.value, "categories": steps, "values": curve, "line": line})
        low, high = numbers.min(), numbers.max()
        is_logarithmic = low > 0 and high > _LOGARITHMIC_RANGE * low
        if len(parting):
            heights = np.array([low if is_logarithmic else min(low, 0), high])
            mark = hidden_series(workbook, TRAINING_ROW + 2 * place, parting.repeat(2), heights)
            chart.add_series(mark | {"name": "They part", "line": {"color": RED, "width": 1, "dash_type": "dash"}})
        scale = {"log_base": 10, "crossing": "min"} if is_logarithmic else {}
        chart.set_x_axis(axis(min=0, max=max(rows - 1, 1), num_format="General", label_position="low"))
        chart.set_y_axis(axis(major_gridlines=GRID, num_format="General", **scale))
        chart.set_legend({"position": "bottom", "font": FONT})
        chart.show_hidden_data()
        above_header(worksheet, chart, _WIDTH, _HEIGHT, column=1, left=place * (_WIDTH + 6))
