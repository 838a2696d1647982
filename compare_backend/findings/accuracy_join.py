"""Matches the modules whose tensors were checked with the modules of the traces, by their dotted names.

That lets one finding say both that a module got slower and that an error begins in it.
"""

from __future__ import annotations

from collections.abc import Iterable

from compare_backend.accuracy.outcome import AccuracyReport, ModuleAccuracy
from compare_backend.findings.finding import Accuracy
from compare_backend.model.frozen import Frozen
from compare_backend.profiles.pairing.module_pairs import ModulePairs

_WORST_FIRST: tuple[Accuracy, ...] = ("origin", "inherited", "ok", "unknown")


class AccuracyJoin(Frozen):
    """The accuracy of each module pair of the traces, by its row; and the checked modules that match none."""

    by_row: dict[int, ModuleAccuracy]
    unjoined: list[ModuleAccuracy]

    def verdict(self, rows: Iterable[int]) -> Accuracy:
        """Return the worst accuracy among these module pairs."""
        verdicts = (self.by_row[row].verdict for row in rows if row in self.by_row)
        return min(verdicts, key=_WORST_FIRST.index, default="unknown")


def join_accuracy(pairs: ModulePairs | None, report: AccuracyReport | None) -> AccuracyJoin:
    modules = report.modules if report else []
    by_name = {module.base_name: module for module in modules}, {module.name: module for module in modules}
    by_row = {}
    if pairs is not None and modules:
        for row, names in enumerate(zip(*pairs.dotted, strict=True)):
            side = int(names[1] is not None)
            if (name := names[side]) is not None and name in by_name[side]:
                by_row[row] = by_name[side][name]
    joined = set(map(id, by_row.values()))
    return AccuracyJoin(by_row, [module for module in modules if id(module) not in joined])
