"""Judges compiled code by the errors that `record()` measured between it and the same code run eagerly."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import median

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.faults import Miscompiled, Off
from compare_backend.accuracy.diagnosis.notices import BaseMiscompiled, CompiledUnchecked
from compare_backend.accuracy.diagnosis.own_errors import beyond, error_of
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, added_failure, place_of
from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.dumps.step_facts import CompiledCheck, OwnError
from compare_backend.accuracy.measuring.measurements import Measurements, key_of
from compare_backend.model.notice import Notice


def judge_compiled(measured: Measurements) -> Diagnosis:
    """Make each miscompiled module of the comparison an origin, unless the base's is about as wrong."""
    base, comparison = (facts.compiled for facts in measured.facts)
    in_base = {measured.rename(module): figures for module, (figures, _) in _wrong(measured, base).items()}
    warnings: list[Notice] = [CompiledUnchecked("base", base.unchecked)] if base and base.unchecked else []
    warnings += [CompiledUnchecked("comparison", comparison.unchecked)] if comparison and comparison.unchecked else []
    warnings += [BaseMiscompiled(module) for module in in_base][:1]
    rows, origins = {}, {}
    for module, (figures, off) in _wrong(measured, comparison).items():
        if module in in_base and math.isclose(error_of(in_base[module]), error_of(figures), rel_tol=0.5):
            continue  # no worse than the base's, and the warning says so
        eager = key_of(figures)
        key = eager._replace(call=eager.call._replace(operator="compiled"))
        rows[key] = added_failure(measured, key, Remark.COMPILED, figures.error)
        origins[module] = Origin(key, Miscompiled(place_of(eager, module), off))
    return Diagnosis(rows, origins, warnings=tuple(warnings))


def _wrong(measured: Measurements, check: CompiledCheck | None) -> dict[str, tuple[OwnError, Off]]:
    """Return each compiled module's first wrong tensor. The limits are wide, since one region may be a whole model."""
    errors = check.errors if check else []
    sizes = [figures.size for figures in errors if figures.role == TensorRole.GRADIENT.value]
    small = limits.SMALL_GRADIENT * median(sizes or [0.0])
    drift: dict[str, float] = defaultdict(float)
    wrong: dict[str, tuple[OwnError, Off]] = {}
    for figures in sorted(errors, key=lambda figures: not TensorRole(figures.role).forward):
        role, rounding = TensorRole(figures.role), max(measured.precision, coarsest(*figures.dtypes)).rounding
        if role.forward:
            limit, gain = limits.ACCUMULATED * rounding, limits.COMPILED_GAIN * rounding
            drift[figures.owner] = max(drift[figures.owner], error_of(figures))
        else:
            limit = max(limits.IN_GRADIENTS * rounding, limits.CORNER_FLIPS * math.sqrt(drift[figures.owner]))
            gain = math.inf
        if role is TensorRole.GRADIENT and 0 < figures.size < small:  # it may be zero but for rounding
            limit *= small / figures.size
        if measured.options.max_relative_error is not None:
            limit, gain = measured.options.max_relative_error, math.inf
        if off := beyond(figures, limit, gain):
            wrong.setdefault(figures.owner, (figures, off))
    return wrong
