"""Where a finding's row is in the workbook, and which question each sheet answers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compare_backend.beans import communication, efficiency, kernels, module_statistic, operators
from compare_backend.findings.finding import Link
from compare_backend.model.notice import Notice
from compare_backend.model.sheet import Sheet
from compare_backend.report.sheets import idle_time, timing_vs_accuracy
from compare_backend.report.words import say
from compare_backend.report.workbook.tables import place_of

QUESTIONS = {
    "Ranks": "Which rank causes a delay, and which only wait?",
    "StepBridge": "What makes up the step, and its change?",
    "TimingVsAccuracy": "What does each module cost, and is its output right?",
    "IdleTime": "What did the device wait for, and where?",
    "OperatorEfficiency": "Which shapes are slow, and how far from the hardware's limit?",
    "OverallMetrics": "How does the time split into kinds of work?",
    "CommunicationCompare": "What does each kind of collective cost?",
    "ModuleCompareStatistic": "Which operators and kernels does each module run?",
    "ModuleCompare": "What did each single call of a module do?",
    "OperatorCompareStatistic": "How much device time does each operator take?",
    "OperatorCompare": "What did each single call of an operator launch?",
    "PeakMemory": "What is alive when memory peaks, and who allocated it?",
    "MemoryCompareStatistic": "How much does each operator allocate?",
    "MemoryCompare": "What did each single call allocate?",
    "ApiCompare": "Where does the host spend its time?",
    "KernelCompare": "What does each kernel take, shape by shape?",
    "KernelTypeCompare": "What does each family of kernels take?",
    "TrainingCurves": "At which step do the two trainings part?",
    "AccuracyCompare": "Which tensors differ, and by how much?",
    "AccuracyByOpType": "Which kinds of operator lose accuracy?",
}
# For each table of a link: its sheet, and the columns that may hold its row's name and then each further value.
_COLUMNS = {
    "modules": (timing_vs_accuracy.NAME, [["Module"]]),
    "outside_modules": (module_statistic.NAME, [["Module Name"], ["Operator Name", "Comparison Operator Name"]]),
    "operators": (operators.STATISTIC, [["Operator Name"]]),
    "workloads": (efficiency.NAME, [["Operator", "Comparison Operator"], ["Input Shape"], ["Input Type"]]),
    "kernels": (kernels.BY_SHAPE, [["Kernel"], ["Input Shape"]]),
    "collectives": (communication.NAME, [["Base Communication OP Name", "Comparison Communication OP Name"]]),
    "idle": (idle_time.NAME, [[idle_time.FINDING]]),
    "tensors": ("AccuracyCompare", []),
}


def target_of(link: Link, sheets: Sequence[Sheet]) -> str | None:
    """Return the address of the row that a finding links to, or None if its sheet was not made."""
    name, keys = _COLUMNS[link.table]
    sheet = next((sheet for sheet in sheets if sheet.name == name and sheet.columns), None)
    row = link.row if isinstance(link.row, int) else sheet and _row_of(link, sheet, keys)
    if sheet is None or not isinstance(row, int):
        return None
    worksheet, place = place_of(sheet, row)
    return f"internal:'{worksheet}'!A{place + 1}"


def _row_of(link: Link, sheet: Sheet, keys: Sequence[Sequence[str]]) -> int | None:
    """Find the first row with the link's name. Among several, its further values, such as shapes, decide."""
    rows: Sequence[int] | None = None
    for columns, wanted in zip(
        keys, [say(link.row) if isinstance(link.row, Notice) else link.row, *link.further], strict=False
    ):
        holds = np.any([np.asarray(sheet.column(column).values, object) == wanted for column in columns], axis=0)
        if not (found := np.flatnonzero(holds).tolist() if rows is None else [row for row in rows if holds[row]]):
            break
        rows = found
    return rows[0] if rows else None
