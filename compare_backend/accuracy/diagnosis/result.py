"""Defines `Diagnosis`, which each stage of the judge returns, and the helpers with which stages change a row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from enum import Enum

from compare_backend.accuracy.checks.comparison import ComparedBy, Status, TensorComparison, stands_out
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.diagnosis.faults import Off, Place, Story
from compare_backend.accuracy.dumps.dump import Key
from compare_backend.accuracy.measuring.measurements import Measurements, Rows
from compare_backend.accuracy.outcome import QuantisedOutput
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice


class Remark(str, Enum):
    """Why a row's result is not what its error and limit alone would give. The column Reason shows it."""

    BUILT_UP = "rounding that built up gradually"
    ZERO = "zero on both sides, apart from rounding"
    AFTER_FLIP = "it follows a routing choice that rounding flipped"
    FLIPPED = "rounding flipped a routing choice"
    HARMLESS_WEIGHT = "it differs, but its module's output does not show that"
    DRIFTED = "as the weights' drift in earlier steps explains"
    OWN_ERROR = "its own error, on the base's inputs, is beyond the limit"
    COMPILED = "compiled, it differs from the eager result"
    SKETCH = "a sketch of its values differs"
    WITHIN_FORMAT = "as its quantisation explains"
    BEYOND_FORMAT = "beyond what its quantisation should cost"
    CODES = "it is stored as codes"
    FROZEN = "a quantised weight has no gradient"
    QUANTISED = "it follows quantised layers"
    OVER_BUDGET = "quantisation costs this output more than is allowed"
    IDENTICAL = "identical"
    UPDATE_EXPLAINED = "as its gradient and rounding explain"
    UPDATE_UNLIKE = "its weights or gradients are not stored alike"
    UPDATE_WRONG = "its gradient does not explain it"
    UPDATE_SETTINGS = "the optimizer's settings differ"
    UPDATE_INHERITED = "it follows a gradient that is wrong"
    APPLIED_GRADIENTS = "the optimizer's gradients differ"


class Origin(Frozen):
    """Why one module is where an error begins: its first fault, the known causes of that, and any later faults."""

    key: Key  # the tensor that shows the error
    fault: Notice
    causes: tuple[Notice, ...] = ()
    also: tuple[Notice, ...] = ()

    @property
    def story(self) -> Story:
        return Story(self.fault, self.causes, self.also)


class Diagnosis(Frozen):
    """What the judge has found so far. It is never changed in place; `|` merges two into a new one."""

    rows: Rows = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)  # by module; each one's first
    undecided: frozenset[str] = frozenset()  # wrong modules, of which the dump does not say what ran before
    flipped: tuple[str, ...] = ()  # routers in which rounding flipped a choice
    warnings: tuple[Notice, ...] = ()
    highlights: tuple[Notice, ...] = ()
    unfit: Notice | None = None
    quantised: QuantisedOutput | None = None

    def __or__(self, more: Diagnosis) -> Diagnosis:
        """Merge in a later stage's findings. Its rows win, and a module's second origin is added to its first."""
        origins = dict(self.origins)
        for module, origin in more.origins.items():
            if (earlier := origins.setdefault(module, origin)) is not origin:
                origins[module] = replace(earlier, also=(*earlier.also, *(origin.causes or [origin.fault])))
        return Diagnosis(
            {**self.rows, **more.rows},
            origins,
            self.undecided | more.undecided,
            tuple(dict.fromkeys(self.flipped + more.flipped)),
            self.warnings + more.warnings,
            self.highlights + more.highlights,
            more.unfit or self.unfit,
            more.quantised or self.quantised,
        )

    def without_origins(self, modules: Iterable[str]) -> Diagnosis:
        gone = set(modules)
        return replace(self, origins={name: origin for name, origin in self.origins.items() if name not in gone})

    @property
    def any_failed(self) -> bool:
        return any(row.failed for row in self.rows.values())


def fails_only_by_size(measured: Measurements, rows: Rows, key: Key) -> bool:
    """Tell whether a tensor fails only a default limit on its error.

    Only such a failure can be excused: not a NaN, another shape, or a limit that the user set.
    """
    return measured.options.by_default and rows[key].failed and measured.rows[key].passed


def failed(row: TensorComparison, remark: Remark) -> TensorComparison:
    return replace(row, status=Status.FAIL, reason=remark.value)


def excused(row: TensorComparison, remark: Remark, status: Status = Status.PASS) -> TensorComparison:
    return replace(row, status=status, reason=remark.value, limit=None)


def added_failure(measured: Measurements, key: Key, remark: Remark, error: float | None) -> TensorComparison:
    """Make a failing row for a tensor that is not stored, such as a compiled result or a late call's."""
    kind = op_type(key.call.module, measured.classes.get(key.call.module, ""))
    return failed(TensorComparison(name=key.name, op_type=kind, relative_error=error), remark)


def place_of(key: Key, owner: str) -> Place:
    return Place(owner, key.role.value, key.call.module, key.name, key.call.operator, key.call.number)


def how_off(row: TensorComparison) -> Off:
    """Describe a failed row by the figure for which it fails: the whole error, one row's, or the ordinary elements'."""
    if (
        not 0 < row.severity < math.inf
        or row.evidence not in (ComparedBy.VALUES, ComparedBy.SAMPLE)
        or row.limit is None
    ):
        return Off(None, row.reason)
    if (row.relative_error or 0.0) <= row.limit < (row.ordinary_error or 0.0):
        return Off(row.ordinary_error, beside_huge=True)
    if row.worst_row and stands_out(row.worst_row, row.relative_error or 0.0, row.limit):
        return Off(row.worst_row.error, row=str(row.worst_row))
    return Off(row.relative_error, factor=row.sole_factor)
