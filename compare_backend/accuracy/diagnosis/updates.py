"""Judges each parameter's update by the gradient that the optimizer had, and names the setting that differs."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.checks.comparison import Status, percent
from compare_backend.accuracy.checks.metrics import norm, share
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.notices import SettingsDiffer
from compare_backend.accuracy.diagnosis.origins import GROWTH, Origin
from compare_backend.accuracy.dumps.dump import Key, Role, lineage
from compare_backend.accuracy.dumps.step_facts import ParameterGroup, Setting
from compare_backend.accuracy.limits import IN_GRADIENTS
from compare_backend.accuracy.tensors import Tensor, widen

_AGREEING = 0.05  # Adam's first step is the gradient's sign, so only elements whose gradients agree can be judged
_GROWTH = 10.0


class _Sample(NamedTuple):
    """The same elements of one parameter, on one side."""

    update: np.ndarray
    weight: np.ndarray
    gradient: np.ndarray
    dtype: str


def judge_updates(case: Case) -> None:
    keys = [key for key in case.examined if key.role is Role.UPDATE]
    case.results |= {key: case.examined[key] for key in keys}
    groups = [{name: group for group in facts.groups for name in group.parameters} for facts in case.facts]
    wrong: dict[str, list[tuple[Key, float]]] = defaultdict(list)  # by cause
    samples, idle_settings = {}, []
    for key in keys:
        if (sides := _samples(case, key)) is None:
            case.excuse(key, "its weights or gradients are not stored alike", Status.NOT_COMPARED)
            continue
        samples[key], base_key = sides, case.pairs[key].base_key
        ours, theirs = groups[0].get(base_key.name if base_key else ""), groups[1].get(key.name)
        numbers, choices = _differences(ours, theirs) if ours and theirs else ([], [])
        if bool(ours) != bool(theirs) and all(groups):
            choices = [f"The optimizer lacks it in the {'comparison' if ours else 'base'}"]
        error, limit = _own_error(*sides, orthogonalises=bool(theirs and "ns_steps" in theirs.settings))
        limit = limit if case.options.max_relative_error is None else case.options.max_relative_error
        differs = bool(case.examined[key].max_difference)
        if error > limit or (numbers and differs):
            size = error if error > limit else 0.0  # else the gradient's error hides it
            wrong["; ".join([*numbers, *choices] if error > limit else numbers)].append((key, size))
            case.fail(key, f"it is off by {percent(size)}" if size else "the optimizer's settings differ")
        elif differs and (gradient := case.results.get(key._replace(role=Role.GRADIENT))) and gradient.failed:
            case.fail(key, "it follows a gradient that is wrong")
        elif case.by_default or not case.results[key].failed:
            case.excuse(key, "as its gradient and rounding explain" if differs else "identical")
            idle_settings += numbers
    for cause, found in wrong.items():
        _name_origins(case, cause, found, len(keys))
    case.warnings += map(SettingsDiffer, dict.fromkeys(idle_settings) if not wrong else ())
    if samples and not any(row.failed for row in case.results.values()):
        _judge_applied_gradients(case, samples)


def _samples(case: Case, key: Key) -> tuple[_Sample, _Sample] | None:
    pair, sides = case.pairs[key], []
    for dump, own_key, record in (
        (case.paired.base, pair.base_key, pair.base),
        (case.paired.comparison, key, pair.comparison),
    ):
        if not (dump.step and own_key and record and record.load) or own_key.name not in dump.step.updated_weights:
            return None
        weight, gradient = dump.step.updated_weights[own_key.name], dump.step.applied_gradients.get(own_key.name)
        update = _flat(record.load())
        sides.append(
            _Sample(update, _flat(weight), _flat(gradient) if gradient else np.zeros_like(update), weight.dtype)
        )
    base, comparison = sides
    if len({len(values) for side in sides for values in side[:3]}) > 1:
        return None
    unrelated = norm(comparison.weight - base.weight) > norm(base.weight) / 2  # as when one side is transposed
    return None if unrelated else (base, comparison)


def _flat(tensor: Tensor) -> np.ndarray:
    return widen(tensor.values().reshape(-1))


def _own_error(base: _Sample, comparison: _Sample, orthogonalises: bool) -> tuple[float, float]:
    """The update's error beyond the weights' rounding, and the limit that the gradient's and weight's errors earn."""
    precision = coarsest(base.dtype, comparison.dtype)
    if np.isfinite(base.update).all() and not np.isfinite(comparison.update).all():
        return math.inf if np.isfinite(comparison.gradient).all() else 0.0, precision.rounding
    with np.errstate(invalid="ignore"):
        apart = np.abs(comparison.gradient - base.gradient)
        kept = (apart <= _AGREEING * np.abs(base.gradient)) & np.isfinite(base.update)
        rounding = 2 * precision.epsilon * np.abs(base.weight) + precision.smallest_step
        beyond = np.maximum(np.abs(comparison.update - base.update) - rounding, 0.0)[kept]
        by_element = apart[kept] / np.maximum(np.abs(base.gradient[kept]), np.finfo(float).tiny)
        given = max(
            share(norm(np.nan_to_num(apart, nan=np.inf)), norm(np.nan_to_num(base.gradient))),
            math.sqrt(np.mean(by_element**2)) if kept.any() else 0.0,
            share(norm(comparison.weight - base.weight), norm(base.weight)),
        )
    floor = 5 * coarsest("bfloat16").rounding if orthogonalises and given else precision.rounding  # Muon, in bfloat16
    scale = max(norm(base.update[kept]), norm(comparison.update[kept])) if kept.any() else 0.0
    return share(norm(beyond), scale) if kept.any() else 0.0, max(floor, _GROWTH * given)


def _differences(base: ParameterGroup, comparison: ParameterGroup) -> tuple[list[str], list[str]]:
    """Numbers, which always matter in the end; and choices, which may only be two ways to the same update."""
    numbers: list[str] = []
    choices = []
    if base.optimizer != comparison.optimizer:
        choices.append(f"The optimizer is {comparison.optimizer}, against {base.optimizer} in the base")
    for name in (name for name in base.settings if name in comparison.settings):
        ours, theirs = base.settings[name], comparison.settings[name]
        if _shown(ours) != _shown(theirs):
            sentence = f"The optimizer's {name} is {_shown(theirs)}, against {_shown(ours)} in the base"
            (choices if isinstance(ours, bool) else numbers).append(sentence)
    return numbers, choices


def _shown(setting: Setting) -> str:
    if isinstance(setting, list):
        return f"({', '.join(map(_shown, setting))})"
    return f"{setting:.5g}" if isinstance(setting, float) else str(setting)


def _name_origins(case: Case, cause: str, found: list[tuple[Key, float]], parameters: int) -> None:
    """One optimizer that is wrong for many modules is one fault, of the module around them all."""
    by_module: dict[str, list[tuple[Key, float]]] = defaultdict(list)
    for key, error in found:
        by_module[key.call.module].append((key, error))
    if len(by_module) > 1 and (cause or len(found) > parameters / 4):
        by_module = {max(set.intersection(*({*lineage(module)} for module in by_module)), key=len): found}
    for module, errors in by_module.items():
        key, worst = max(errors, key=lambda item: item[1])
        if len(errors) == 1:
            reason = f"The update of its {key.slot} " + (f"is off by {percent(worst)}" if worst else "differs")
        else:
            how = f"are off by up to {percent(worst)}" if worst else "differ"
            reason = f"The updates of {len(errors)} of its parameters {how}"
        case.blame.add(
            module, Origin(key, 0.0, True, reason + ("" if cause else ", which the gradients do not explain"), cause)
        )


def _judge_applied_gradients(case: Case, samples: dict[Key, tuple[_Sample, _Sample]]) -> None:
    """Between backward and the optimizer, gradients are unscaled, averaged over ranks and clipped."""
    base, comparison = (np.concatenate([sides[side].gradient for sides in samples.values()]) for side in (0, 1))
    rows = [row for key, row in case.results.items() if key.role is Role.GRADIENT and row.base_norm]
    if not rows or not (np.isfinite(base).all() and np.isfinite(comparison).all()) or not base.any():
        return
    sent = share(
        math.hypot(*(row.severity * (row.base_norm or 0) for row in rows)),
        math.hypot(*(row.base_norm or 0 for row in rows)),
    )
    limit = case.options.max_relative_error
    limit = max(IN_GRADIENTS * case.precision.rounding, GROWTH * sent) if limit is None else limit
    error, factor = share(norm(comparison - base), norm(base)), norm(comparison) / norm(base)
    only_scaled = norm(comparison - factor * base) <= limit * norm(comparison)
    if error > limit and (only_scaled or case.facts[1].ranks == 1):  # else another rank's gradients may be wrong
        key = max(samples, key=lambda key: norm(samples[key][1].gradient - samples[key][0].gradient))
        how = f"{factor:.3g} times the base's" if only_scaled else f"off by {percent(error)}"
        reason = f"The optimizer is given gradients that are {how}, although backward's agree"
        case.fail(key, f"the optimizer's gradients are {how}")
        case.blame.add("", Origin(key, 0.0, True, f"{reason}: check clipping, unscaling and averaging"))
