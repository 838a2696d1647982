"""The Summary sheet's waterfall chart, which shows how the parts of the step add up to its change.

Excel draws it as stacked bars, of which the first is invisible and lifts the second into place.
"""

from __future__ import annotations

from collections.abc import Sequence

from xlsxwriter import Workbook
from xlsxwriter.chart import Chart
from xlsxwriter.worksheet import Worksheet

from compare_backend.model.sheet import Tone
from compare_backend.report.document.parts import Row
from compare_backend.report.palette import BLUE, GREEN, GREY, RED
from compare_backend.report.words.figures import short_name
from compare_backend.report.workbook.cells import write_text
from compare_backend.report.workbook.charts.common import (
    GRID,
    axis,
    new_chart,
)

_COLOURS = {Tone.WORSE: RED, Tone.BETTER: GREEN}


def waterfall(workbook: Workbook, sheet: Worksheet, column: int, step: Row, rows: Sequence[Row]) -> Chart:
    """Make the chart from the step's row and its parts. Its numbers go into three hidden columns from `column` on."""
    level, last = (number or 0.0 for number in step.numbers[:2])
    bars = [("Base", 0.0, level, BLUE)]
    for row in rows:
        diff = row.numbers[2] or 0.0
        bars.append((short_name(row.name, 30), level + min(diff, 0), abs(diff), _COLOURS.get(row.tone, GREY)))
        level += diff
    bars.append(("Comparison", 0.0, last, BLUE))
    for place, (name, lift, length, _) in enumerate(bars):
        write_text(sheet, place, column, name)
        sheet.write_row(place, column + 1, [lift, length])
    sheet.set_column(column, column + 2, None, None, {"hidden": True})
    names, lifts, lengths = ([sheet.name, 0, column + offset, len(bars) - 1, column + offset] for offset in range(3))
    chart = new_chart(workbook, "How the step changed (ms; grey may be noise)", type="bar", subtype="stacked")
    chart.show_hidden_data()
    chart.add_series(
        {"categories": names, "values": lifts, "fill": {"none": True}, "border": {"none": True}, "gap": 35}
    )
    points = [{"fill": {"color": colour}} for *_, colour in bars]
    chart.add_series({"categories": names, "values": lengths, "points": points, "fill": {"color": BLUE}})
    chart.set_y_axis(axis(reverse=True, interval_unit=1))
    chart.set_x_axis(axis(major_gridlines=GRID, num_format="General", label_position="high", min=0))
    return chart
