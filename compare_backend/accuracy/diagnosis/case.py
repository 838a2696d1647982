"""One comparison of two models' tensors as it is being worked out. Each part of the diagnosis amends it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from compare_backend.accuracy.checks.comparison import Status, TensorComparison
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.precision import EXACT, Precision, coarsest
from compare_backend.accuracy.diagnosis.origins import Blame
from compare_backend.accuracy.dumps.dump import Key, Role
from compare_backend.accuracy.dumps.step_facts import OwnError, StepFacts
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.notice import Notice

Results = dict[Key, TensorComparison]
_HALF = coarsest("bfloat16")


@dataclass
class Case:
    paired: PairedDumps
    options: AccuracyOptions
    pairs: dict[Key, Pair]  # the model's, in execution order
    examined: Results  # measured, before any limit on the error
    results: Results = field(default_factory=dict)
    blame: Blame = field(default_factory=Blame)
    own: dict[Key, OwnError] = field(default_factory=dict)  # from isolation
    effects: dict[str, float] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    highlights: list[Notice] = field(default_factory=list)
    unfit: Notice | None = None

    @cached_property
    def facts(self) -> tuple[StepFacts, StepFacts]:
        base, comparison = self.paired.base.step, self.paired.comparison.step
        return base.facts if base else StepFacts(), comparison.facts if comparison else StepFacts()

    @property
    def both_recorded(self) -> bool:
        return bool(self.paired.base.step and self.paired.comparison.step)

    @cached_property
    def precision(self) -> Precision:
        """The coarsest format that either side computes in. FP8 only ever stores, so it loosens no other tensor."""
        crossing = (row for key, row in self.examined.items() if key.role in (Role.INPUT, Role.OUTPUT) and row.judged)
        dtypes = {dtype for row in crossing for dtype in row.dtypes}
        return max((precision for precision in map(coarsest, dtypes) if precision <= _HALF), default=EXACT)

    @property
    def by_default(self) -> bool:
        """Limits that the user set are not relaxed."""
        options = self.options
        return not options.verify_mode and options.max_relative_error is None and options.cosine_threshold is None

    def fail(self, key: Key, reason: str) -> None:
        self.results[key] = replace(self.results[key], status=Status.FAIL, reason=reason)

    def excuse(self, key: Key, reason: str, status: Status = Status.PASS) -> None:
        self.results[key] = replace(self.results[key], status=status, reason=reason, limit=None)

    def fails_only_by_size(self, key: Key) -> bool:
        return self.by_default and self.results[key].failed and self.examined[key].passed

    def add_failure(self, key: Key, reason: str, error: float | None) -> None:
        """A row for something that no stored pair of tensors shows."""
        kind = op_type(key.call.module, self.paired.classes.get(key.call.module, ""))
        self.pairs[key] = Pair(key, key, None, None, None)
        self.results[key] = self.examined[key] = TensorComparison(
            name=key.name, op_type=kind, status=Status.FAIL, reason=reason, relative_error=error
        )
