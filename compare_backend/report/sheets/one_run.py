"""Adapts the sheets to one run alone.

Such a run is compared with itself. Here the comparison's columns and the differences are removed, and rows that were
sorted by their change are sorted by their size.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.beans import api, kernels, operators
from compare_backend.beans.figures import reordered
from compare_backend.model.sheet import Column, ColumnSide, Sheet
from compare_backend.report.sheets import step_bridge, timing_vs_accuracy

_OF_TWO_RUNS = {"Answer", "Finding", "Noise(ms)", "Timing", "Only In", "Verdict", "Step(ms)"}
_OF_TENSORS = {"Cosine", "Relative Error", "Max Difference", "Accuracy", "Own Error", "Effect"}
_LARGEST_FIRST = {
    step_bridge.NAME: "Duration(ms)",
    operators.STATISTIC: "Device Duration(ms)",
    operators.MEMORY_STATISTIC: "Allocated Memory(MB)",
    api.NAME: "Self Time(ms)",
    kernels.BY_SHAPE: "Total Duration(us)",
    kernels.BY_TYPE: "Total Duration(us)",
}
_NOTES = {step_bridge.NAME: "The mean step. Every instant of it is in exactly one row."}


def sheets_of_one_run(sheets: list[Sheet]) -> list[Sheet]:
    return [_of_one_run(sheet) for sheet in sheets if sheet.columns or sheet.name != timing_vs_accuracy.NAME]


def _of_one_run(sheet: Sheet) -> Sheet:
    columns = [
        replace(column, header=column.header.removeprefix("Base "), side=None, tones=None)
        for column in sheet.columns
        if _is_of_one_run(column)
    ]
    if columns and (key := _LARGEST_FIRST.get(sheet.name)):
        order = np.argsort(-np.asarray(Sheet("", columns).column(key).values), kind="stable")
        numbered = columns[0].header in ("Order Id", "Top")
        columns = columns[:numbered] + reordered(columns[numbered:], order)
    return replace(
        sheet, columns=columns, note=_NOTES.get(sheet.name, sheet.note).replace("neither run has", "the run has no")
    )


def _is_of_one_run(column: Column) -> bool:
    compares = column.side is ColumnSide.COMPARISON or "Diff" in column.header or column.header.startswith("Comparison")
    return not compares and column.header not in _OF_TWO_RUNS | _OF_TENSORS
