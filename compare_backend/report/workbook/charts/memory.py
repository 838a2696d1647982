"""PeakMemory's chart: each run's allocated memory over a typical step."""

from __future__ import annotations

from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from compare_backend.findings.outcome import Outcome
from compare_backend.report.palette import AMBER, BLUE
from compare_backend.report.sheets.peak_memory import MIB
from compare_backend.report.words.runs import run_labels
from compare_backend.report.workbook.charts.common import (
    FONT,
    GRID,
    MEMORY_ROW,
    above_header,
    axis,
    hidden_series,
    new_chart,
)

_WIDTH, _HEIGHT = 860, 240


def add_memory_chart(workbook: Workbook, worksheet: Worksheet, outcome: Outcome) -> None:
    runs = zip(run_labels(outcome), outcome.memory.sides if outcome.memory else (), (BLUE, AMBER), strict=False)
    if not (drawn := [(label, one, colour) for label, one, colour in runs if one and len(one.curve)]):
        return
    span = "the recorded history" if any(one.is_snapshot for _, one, _ in drawn) else "a step"
    chart = new_chart(workbook, f"Allocated memory over {span} (MiB)", type="scatter", subtype="straight")
    for place, (label, one, colour) in enumerate(drawn):
        series = hidden_series(workbook, MEMORY_ROW + 2 * place, one.curve.position, one.curve.allocated / MIB)
        chart.add_series(series | {"name": label, "line": {"color": colour, "width": 1.5}})
    chart.set_x_axis(axis(min=0, max=1, num_format="0%"))
    chart.set_y_axis(axis(min=0, major_gridlines=GRID, num_format="General"))
    chart.set_legend({"position": "right", "font": FONT})
    chart.show_hidden_data()
    above_header(worksheet, chart, _WIDTH, _HEIGHT)
