"""Judges how the optimizer moved each parameter, given its gradient, and names any setting that differs."""

from __future__ import annotations

import math
from collections import defaultdict

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import Status
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.faults import (
    NotInOptimizer,
    Off,
    SettingDiffers,
    WrongAppliedGradients,
    WrongUpdates,
)
from compare_backend.accuracy.diagnosis.notices import OptimizerSettingsDiffer
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, excused, failed
from compare_backend.accuracy.dumps.dump import Key, TensorRole, lineage
from compare_backend.accuracy.dumps.step_facts import ParameterGroup, Setting
from compare_backend.accuracy.measuring.measurements import Measurements, Rows
from compare_backend.accuracy.measuring.updates import UpdateError
from compare_backend.model.notice import Notice

Causes = tuple[Notice, ...]


def judge_updates(measured: Measurements, earlier: Rows) -> Diagnosis:
    """Judge the updates and find their origins. `earlier` holds the results of the forward and backward passes."""
    rows = {key: row for key, row in measured.rows.items() if key.role is TensorRole.UPDATE}
    groups = [{name: group for group in facts.groups for name in group.parameters} for facts in measured.facts]
    wrong: dict[Causes, list[tuple[Key, float]]] = defaultdict(list)
    idle_settings: list[Notice] = []
    for key, row in rows.items():
        if (update := measured.updates.errors.get(key)) is None:
            rows[key] = excused(row, Remark.UPDATE_UNLIKE, Status.NOT_COMPARED)
            continue
        ours, theirs = groups[0].get(measured.base_keys[key].name), groups[1].get(key.name)
        numbers, choices = _differences(ours, theirs) if ours and theirs else ([], [])
        if bool(ours) != bool(theirs) and all(groups):
            choices = [NotInOptimizer("comparison" if ours else "base")]
        gradient = earlier.get(key._replace(role=TensorRole.GRADIENT))
        if update.error > _limit(measured, update, theirs):
            wrong[(*numbers, *choices)].append((key, update.error))
            rows[key] = failed(row, Remark.UPDATE_WRONG)
        elif numbers and row.max_difference:  # the gradient's error hides its size
            wrong[tuple(numbers)].append((key, 0.0))
            rows[key] = failed(row, Remark.UPDATE_SETTINGS)
        elif row.max_difference and gradient is not None and gradient.failed:
            rows[key] = failed(row, Remark.UPDATE_INHERITED)
        elif measured.options.by_default or not row.failed:
            rows[key] = excused(row, Remark.UPDATE_EXPLAINED if row.max_difference else Remark.IDENTICAL)
            idle_settings += numbers
    found = Diagnosis(rows, warnings=() if wrong else tuple(map(OptimizerSettingsDiffer, dict.fromkeys(idle_settings))))
    for causes, errors in wrong.items():
        found |= Diagnosis(origins=_origins(causes, errors, len(rows)))
    return found if (Diagnosis(earlier) | found).any_failed else found | _applied_gradients(measured, earlier)


def _limit(measured: Measurements, update: UpdateError, group: ParameterGroup | None) -> float:
    if measured.options.max_relative_error is not None:
        return measured.options.max_relative_error
    in_bfloat16 = group is not None and "ns_steps" in group.settings and update.given  # Muon orthogonalises in it
    floor = limits.ACCUMULATED * coarsest("bfloat16").rounding if in_bfloat16 else update.precision.rounding
    return max(floor, limits.UPDATE_GROWTH * update.given)


def _differences(base: ParameterGroup, comparison: ParameterGroup) -> tuple[list[Notice], list[Notice]]:
    """Return the optimizer's numeric settings that differ, and its class and switches that do.

    A number always matters in the end. A switch such as `fused` may only be another way to the same update.
    """
    numbers: list[Notice] = []
    choices: list[Notice] = []
    if base.optimizer != comparison.optimizer:
        choices.append(SettingDiffers("", base.optimizer, comparison.optimizer))
    for name in (name for name in base.settings if name in comparison.settings):
        ours, theirs = base.settings[name], comparison.settings[name]
        if _shown(ours) != _shown(theirs):
            (choices if isinstance(ours, bool) else numbers).append(SettingDiffers(name, _shown(ours), _shown(theirs)))
    return numbers, choices


def _shown(setting: Setting) -> str:
    """Format a setting to five digits. Two settings count as equal if they format alike."""
    if isinstance(setting, list):
        return f"({', '.join(map(_shown, setting))})"
    return f"{setting:.5g}" if isinstance(setting, float) else str(setting)


def _origins(causes: Causes, wrong: list[tuple[Key, float]], parameters: int) -> dict[str, Origin]:
    """Make an origin of each module with a wrong update, or just one, of their common parent, if they share a cause."""
    by_module: dict[str, list[tuple[Key, float]]] = defaultdict(list)
    for key, error in wrong:
        by_module[key.call.module].append((key, error))
    if len(by_module) > 1 and (causes or len(wrong) > parameters / 4):
        by_module = {max(set.intersection(*({*lineage(module)} for module in by_module)), key=len): wrong}
    origins = {}
    for module, errors in by_module.items():
        key, worst = max(errors, key=lambda item: item[1])
        origins[module] = Origin(key, WrongUpdates(len(errors), key.slot, worst, bool(causes)), causes)
    return origins


def _applied_gradients(measured: Measurements, earlier: Rows) -> Diagnosis:
    """Blame the model's root if gradients that agreed after the backward pass differ when the optimizer gets them.

    In between they are unscaled, averaged over ranks and clipped.
    """
    applied = measured.updates.applied
    rows = [row for key, row in earlier.items() if key.role is TensorRole.GRADIENT and row.base_norm]
    if not rows or applied is None:
        return Diagnosis()
    sent = share(
        math.hypot(*((row.relative_error or 0.0) * (row.base_norm or 0.0) for row in rows)),
        math.hypot(*(row.base_norm or 0.0 for row in rows)),
    )
    limit = measured.options.max_relative_error
    limit = max(limits.IN_GRADIENTS * measured.precision.rounding, limits.GROWTH * sent) if limit is None else limit
    only_scaled = applied.error_once_scaled <= limit
    if applied.error <= limit or not (only_scaled or measured.facts[1].ranks == 1):  # another rank's may be wrong
        return Diagnosis()
    key, fault = (
        applied.worst,
        WrongAppliedGradients(Off(applied.error, factor=applied.factor if only_scaled else None)),
    )
    return Diagnosis({key: failed(measured.rows[key], Remark.APPLIED_GRADIENTS)}, {"": Origin(key, fault)})
