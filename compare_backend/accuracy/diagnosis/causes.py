"""Explains an origin by what differs about the module besides its code: weights, train or eval mode, random numbers."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import TensorComparison, gate
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.faults import Differs, DrawsRandomNumbers, InTrainingMode, Off, WeightDiffers
from compare_backend.accuracy.diagnosis.notices import DifferentDraws, HarmlessWeights, ModesDiffer, SideName
from compare_backend.accuracy.diagnosis.own_errors import error_of
from compare_backend.accuracy.diagnosis.quantisation import quantised_weights
from compare_backend.accuracy.diagnosis.result import (
    Diagnosis,
    Origin,
    Remark,
    excused,
    fails_only_by_size,
    how_off,
    place_of,
)
from compare_backend.accuracy.dumps.dump import Key, TensorRole, lineage
from compare_backend.accuracy.measuring.measurements import Measurements
from compare_backend.model.notice import Notice

_SIDES: tuple[SideName, SideName] = ("base", "comparison")
_WITHOUT_MODES = re.compile(  # classes that compute the same in training and in eval mode
    r"(Linear|Conv\w*|Embedding\w*|(Layer|RMS|Group)Norm|Quantize|QFunctional|Identity|Pool\dd"
    r"|LU|ReLU6|Activation|Tanh|Sigmoid|Softmax|Mish|swish)$"
)

Outputs = dict[str, list[Key]]


def with_causes(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Add the known causes to the origins, and add the origins that only such a cause reveals."""
    outputs = defaultdict(list)
    for key, row in found.rows.items():
        if key.role is TensorRole.OUTPUT and row.judged:
            outputs[key.call.module].append(key)
    found = _with_weights(measured, found, outputs) if any(measured.recorded) else found
    return _with_modes(measured, found, outputs) if all(measured.recorded) else found


def _with_weights(measured: Measurements, found: Diagnosis, outputs: Outputs) -> Diagnosis:
    """Judge each weight, and blame one that differs for its module's error.

    A weight that differs without showing in any output passes with a warning: a port may store it in another way, and a
    counter feeds no output.
    """
    origins, rows, harmless, quantised = dict(found.origins), {}, [], quantised_weights(measured)
    for key in (key for key in measured.rows if key.role is TensorRole.PARAMETER and key not in quantised):
        rows[key] = row = _gated_weight(measured, measured.rows[key])
        if not row.failed:
            continue
        blamed = False
        for sharer in measured.facts[1].holders.get(key.name, [key.call.module]):
            module = next((name for name in reversed(lineage(sharer)) if name in outputs), "")
            name = key.slot if sharer == module else key.name.removeprefix(f"{module}.")
            cause = WeightDiffers(name, Off(None, row.reason) if row.of_integers else how_off(row))
            if (origin := origins.get(module)) and origin.key.role.forward:
                origins[module], blamed = replace(origin, causes=origin.causes or (cause,)), True
            elif _is_carried(measured, found, key, row, module, outputs.get(module, [])):
                origins[module], blamed = Origin(key, cause), True
        if not blamed and (
            fails_only_by_size(measured, rows, key) or (measured.options.by_default and row.of_integers)
        ):
            rows[key] = excused(row, Remark.HARMLESS_WEIGHT)
            harmless.append(key.name)
    warnings = (HarmlessWeights(len(harmless), harmless[0]),) if harmless and not origins else ()
    return replace(found, origins=origins) | Diagnosis(rows, warnings=warnings)


def _with_modes(measured: Measurements, found: Diagnosis, outputs: Outputs) -> Diagnosis:
    """Blame a wrong module's training mode or random draws, if they differ between the runs.

    If both runs drew random numbers there, but different ones, the module is no origin and the runs cannot be judged.
    """
    (base, comparison), rename, origins = measured.facts, measured.rename, dict(found.origins)
    draws = {rename(name): state for name, state in base.draws.items()}, comparison.draws
    drawing = [{around for name in side for around in lineage(name)} for side in draws]
    # A layer that was swapped into an eval model is in training mode, as every new module is. Most never look at that.
    modal = {name for name in outputs if not _WITHOUT_MODES.search(measured.classes.get(name, ""))}
    modal = (modal - measured.quantised.keys()) | draws[0].keys() | draws[1].keys()
    training = modal & {*map(rename, base.training)}, modal & set(comparison.training)
    unlike = []
    for module, keys in outputs.items():
        origin = origins.get(module)
        origin = origin if origin and origin.key.role.forward else None
        in_training, drew = [module in side for side in training], [module in side for side in draws]
        if all(module in side for side in drawing) and any(drew):
            same_dtypes = all(len(set(found.rows[key].dtypes)) == 1 for key in keys)
            if origin and not origin.causes and not (draws[0].get(module) == draws[1].get(module) and same_dtypes):
                unlike.append(module)
                del origins[module]
            continue
        wrong = next((key for key in keys if found.rows[key].failed and key not in measured.own), None)
        if origin is None and any(drew) and wrong:  # an earlier fault hid it
            origin = Origin(wrong, Differs(place_of(wrong, module), how_off(found.rows[wrong])))
        if origin and not origin.causes and in_training[0] != in_training[1]:
            origins[module] = replace(origin, causes=(InTrainingMode(_SIDES[in_training.index(True)]),))
        elif origin and not origin.causes and any(drew):
            origins[module] = replace(origin, causes=(DrawsRandomNumbers(_SIDES[drew.index(True)]),))
    warnings: list[Notice] = []
    for side, name in enumerate(_SIDES):
        alone = [module for module in outputs if module in training[side] and module not in training[1 - side]]
        if alone and not any(module in origins for module in alone):
            warnings.append(ModesDiffer(name, len(alone), min(alone, key=len)))
    unfit = DifferentDraws(unlike[0]) if unlike and not origins else None
    return replace(found, origins=origins) | Diagnosis(warnings=tuple(warnings), unfit=unfit)


def _gated_weight(measured: Measurements, row: TensorComparison) -> TensorComparison:
    """Judge a weight by a tighter limit than an activation, since it has been rounded once at most."""
    precision = coarsest(*row.dtypes)
    if (row.max_difference or 0.0) <= precision.smallest_step and measured.options.by_default:
        return row
    return gate(row, min(precision.rounding, max(precision.epsilon, limits.REORDERED)), measured.options)


def _is_carried(
    measured: Measurements, found: Diagnosis, key: Key, weight: TensorComparison, module: str, outputs: list[Key]
) -> bool:
    """Tell whether a weight's error shows in its module's output, although the error made no jump there.

    Both sides must use the same class, since another class may mean something else by a weight of that name.
    """
    base_key = measured.base_keys.get(key)
    base_class = base_key and measured.base_classes.get(base_key.call.module)
    if base_class != measured.classes.get(key.call.module) or weight.of_integers:
        return False
    own = [error_of(figures) for at, figures in measured.own.items() if figures.owner == module and at.role.forward]
    if own:
        return max(own) >= limits.LEAST_CARRIED * min(weight.severity, 1.0)
    rows = map(found.rows.__getitem__, outputs)
    return any(row.failed or row.severity >= limits.LEAST_CARRIED * weight.severity for row in rows)
