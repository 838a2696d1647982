"""Where a finding's row is in the workbook, and which question each sheet answers."""

from __future__ import annotations

from collections.abc import Sequence

from compare_backend.beans import communication, efficiency, kernels, module_statistic, operators
from compare_backend.findings.finding import Link
from compare_backend.model.notice import Notice
from compare_backend.model.sheet import Sheet
from compare_backend.report.sheets import idle_time, timing_vs_accuracy
from compare_backend.report.words import say
from compare_backend.report.workbook.tables import place_of
from compare_backend.trees.modules import NO_MODULE_NAME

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
_COLUMNS = {
    "modules": (timing_vs_accuracy.NAME, ["Module"]),
    "outside_modules": (module_statistic.NAME, ["Module Name"]),
    "operators": (operators.STATISTIC, ["Operator Name"]),
    "workloads": (efficiency.NAME, ["Comparison Operator", "Operator"]),
    "kernels": (kernels.BY_SHAPE, ["Kernel"]),
    "collectives": (communication.NAME, ["Comparison Communication OP Name", "Base Communication OP Name"]),
    "idle": (idle_time.NAME, [idle_time.FINDING]),
    "tensors": ("AccuracyCompare", []),
}


class Targets:
    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self._sheets = {sheet.name: sheet for sheet in sheets if sheet.columns}
        self._rows: dict[str, dict[object, int]] = {}

    def of(self, link: Link) -> str | None:
        name, columns = _COLUMNS[link.table]
        if (sheet := self._sheets.get(name)) is None:
            return None
        if name not in self._rows:
            values = [sheet.column(column).values for column in columns]
            self._rows[name] = {cells[row]: row for cells in values for row in reversed(range(len(sheet)))}
        wanted = NO_MODULE_NAME if link.table == "outside_modules" else link.row
        wanted = say(wanted) if isinstance(wanted, Notice) else wanted
        row = wanted if isinstance(wanted, int) else self._rows[name].get(wanted)
        if row is None:
            return None
        worksheet, place = place_of(sheet, row)
        return f"internal:'{worksheet}'!A{place + 1}"
