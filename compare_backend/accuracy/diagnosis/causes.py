"""What is known to differ about a module besides its code: its weights, its mode, and the random numbers it drew."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from compare_backend.accuracy.checks.comparison import TensorComparison, gate, percent
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.notices import DifferentDraws, HarmlessWeights, ModesDiffer, Side
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.diagnosis.own_errors import size_of
from compare_backend.accuracy.dumps.dump import Key, Role, lineage
from compare_backend.accuracy.limits import REORDERED

_SIDES: tuple[Side, Side] = ("base", "comparison")
_LEAST_CARRIED = 0.25  # of a weight's error, that its module's output must show for the weight to be blamed


def explain_by_weights(case: Case, weights: list[Key]) -> None:
    """Weights may differ harmlessly: a port can store them another way, and a counter feeds no output."""
    origins, outputs, harmless = case.blame.origins, _outputs(case), []
    for key in weights:
        case.results[key] = result = _gated_weight(case, case.examined[key])
        if not result.failed:
            continue
        blamed = False
        for holder in case.facts[1].holders.get(key.name, [key.call.module]):
            module = next((name for name in reversed(lineage(holder)) if name in outputs), "")
            name = key.slot if holder == module else key.name.removeprefix(f"{module}.")
            sized = result.relative_error is not None and 0 < result.severity < float("inf") and not result.of_integers
            cause = f"Its {name} differs" + (f" by {percent(result.severity)}" if sized else "")
            if (origin := origins.get(module)) and origin.key.role.forward:
                origins[module], blamed = replace(origin, cause=origin.cause or cause), True
            elif _is_carried(case, key, module, outputs[module]):
                origins[module], blamed = Origin(key, 0.0, True, cause), True
        if not blamed and case.fails_only_by_size(key) | (case.by_default and result.of_integers):
            case.excuse(key, "it differs, but its module's output does not show that")
            harmless.append(key.name)
    if harmless and not origins:
        case.warnings.append(HarmlessWeights(len(harmless), harmless[0]))


def explain_by_modes(case: Case) -> None:
    rename, origins, outputs = case.paired.rename, case.blame.origins, _outputs(case)
    training = {*map(rename, case.facts[0].training)}, set(case.facts[1].training)
    draws = {rename(name): state for name, state in case.facts[0].draws.items()}, case.facts[1].draws
    drawing = [{around for name in side for around in lineage(name)} for side in draws]
    unlike = []
    for module, keys in outputs.items():
        origin = origins.get(module)
        origin = origin if origin and origin.key.role.forward else None
        in_training = [module in side for side in training]
        if all(module in side for side in drawing) and any(module in side for side in draws):
            same_dtypes = all(len(set(case.results[key].dtypes)) == 1 for key in keys)
            if origin and not origin.cause and not (draws[0].get(module) == draws[1].get(module) and same_dtypes):
                unlike.append(module)
                del origins[module]
            continue
        drew = [module in side for side in draws]
        wrong = next((key for key in keys if case.results[key].failed and key not in case.own), None)
        if origin is None and any(drew) and wrong:  # an earlier fault hid it
            origin = Origin(wrong, 0.0, True, f"Its output is off by {percent(case.results[wrong].severity)}")
        if origin and not origin.cause and (any(drew) or in_training[0] != in_training[1]):
            side = in_training.index(True) if in_training[0] != in_training[1] else drew.index(True)
            fact = "is in training mode" if in_training[0] != in_training[1] else "draws random numbers"
            other = ", and in eval mode in the" if in_training[0] != in_training[1] else ", and none in the"
            origins[module] = replace(origin, cause=f"It {fact} in the {_SIDES[side]}{other} {_SIDES[1 - side]}")
    if unlike and not origins:
        case.unfit = DifferentDraws(unlike[0])
    for side, name in enumerate(_SIDES):
        alone = [module for module in outputs if module in training[side] and module not in training[1 - side]]
        if alone and not any(module in origins for module in alone):
            case.warnings.append(ModesDiffer(name, len(alone), min(alone, key=len)))


def _outputs(case: Case) -> dict[str, list[Key]]:
    outputs = defaultdict(list)
    for key, result in case.results.items():
        if key.role is Role.OUTPUT and result.judged:
            outputs[key.call.module].append(key)
    return outputs


def _gated_weight(case: Case, result: TensorComparison) -> TensorComparison:
    """A weight has been rounded once at most."""
    precision = coarsest(*result.dtypes)
    if (result.max_difference or 0.0) <= precision.smallest_step and case.by_default:
        return result
    return gate(result, min(precision.rounding, max(precision.epsilon, REORDERED)), case.options)


def _is_carried(case: Case, key: Key, module: str, outputs: list[Key]) -> bool:
    """For a module that no jump in the error gave away. Only the same class is sure to mean the same by a weight."""
    base_key, result = case.pairs[key].base_key, case.results[key]
    classes = base_key and case.paired.base.classes.get(base_key.call.module), case.paired.classes.get(key.call.module)
    if classes[0] != classes[1] or result.of_integers:
        return False
    own = [size_of(figures) for at, figures in case.own.items() if figures.owner == module and at.role.forward]
    if own:
        return max(own) >= _LEAST_CARRIED * min(result.severity, 1.0)
    rows = map(case.results.__getitem__, outputs)
    return any(row.failed or row.severity >= _LEAST_CARRIED * result.severity for row in rows)
