"""Judges what compiled code really produced, which `record()` held against the same code run eagerly."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import median

from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.gradients import describe_gradient
from compare_backend.accuracy.diagnosis.modules import describe_forward
from compare_backend.accuracy.diagnosis.notices import BaseMiscompiled, CompiledUnchecked
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.diagnosis.own_errors import how_wrong, key_of, size_of
from compare_backend.accuracy.dumps.dump import Role
from compare_backend.accuracy.dumps.step_facts import CompiledCheck, OwnError
from compare_backend.accuracy.limits import ACCUMULATED, IN_GRADIENTS

_GAIN_SHARE = 0.2  # of the limit: rounding has no direction, so a wrong scale shows much earlier
_FLIPS = 3.0  # a share e of inputs crossing a ReLU's corner puts its gradient off by about the root of e


def judge_compiled(case: Case) -> None:
    ours, theirs = (_wrong(case, facts.compiled) for facts in case.facts)
    ours = {case.paired.rename(module): figures for module, figures in ours.items()}
    base, comparison = (facts.compiled for facts in case.facts)
    case.warnings += [CompiledUnchecked("base", base.unchecked)] if base and base.unchecked else []
    case.warnings += (
        [CompiledUnchecked("comparison", comparison.unchecked)] if comparison and comparison.unchecked else []
    )
    case.warnings += [BaseMiscompiled(module) for module in ours][:1]
    for module, figures in theirs.items():
        if module in ours and math.isclose(size_of(ours[module]), size_of(figures), rel_tol=0.5):
            continue  # no worse than the base's, and the warning says so
        key = key_of(figures)
        subject = (describe_forward if key.role.forward else describe_gradient)(key, module)
        how = how_wrong(figures)
        key = key._replace(call=key.call._replace(operator="compiled"))
        case.add_failure(key, f"compiled, it {how} from the eager result", figures.error)
        origin = Origin(key, 0.0, True, f"{subject} {how} from the eager result", "Its compiled code is wrong")
        case.blame.add(module, origin)


def _wrong(case: Case, check: CompiledCheck | None) -> dict[str, OwnError]:
    """Each compiled module's first wrong tensor. A region may hold a whole model, whose rounding builds up."""
    errors = check.errors if check else []
    sizes = [figures.size for figures in errors if figures.role == Role.GRADIENT.value]
    drift: dict[str, float] = defaultdict(float)
    wrong: dict[str, OwnError] = {}
    for figures in sorted(errors, key=lambda figures: not Role(figures.role).forward):
        role, error = Role(figures.role), size_of(figures)
        rounding = max(case.precision, coarsest(*figures.dtypes)).rounding
        if role.forward:
            limit, drift[figures.owner] = ACCUMULATED * rounding, max(drift[figures.owner], error)
            error = max(error, abs(figures.gain) / _GAIN_SHARE)
        else:
            limit = max(IN_GRADIENTS * rounding, _FLIPS * math.sqrt(drift[figures.owner]))
        if role is Role.GRADIENT and 0 < figures.size < median(sizes) / 10:  # it may be zero but for rounding
            limit *= median(sizes) / 10 / figures.size
        if case.options.max_relative_error is not None:
            error, limit = size_of(figures), case.options.max_relative_error
        if error > limit:
            wrong.setdefault(figures.owner, figures)
    return wrong
