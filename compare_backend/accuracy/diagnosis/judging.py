"""Gives each measured pair the limit that its history earns, and a result; and each error an origin."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy.checks.comparison import Status, gate
from compare_backend.accuracy.checks.precision import EXACT, coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.causes import explain_by_modes, explain_by_weights
from compare_backend.accuracy.diagnosis.compiled import judge_compiled
from compare_backend.accuracy.diagnosis.damage import compare_distributions, name_layers_to_keep
from compare_backend.accuracy.diagnosis.generation import judge_generation
from compare_backend.accuracy.diagnosis.gradients import BACKWARD, could_be_magnified, gate_gradients, trace_gradients
from compare_backend.accuracy.diagnosis.notices import DifferentInputs, RoundingBuiltUp, RoundingOrFault, RoutingFlipped
from compare_backend.accuracy.diagnosis.origins import trace_origins
from compare_backend.accuracy.diagnosis.own_errors import judge_own_errors, read_own_errors
from compare_backend.accuracy.diagnosis.routing import Routings
from compare_backend.accuracy.diagnosis.updates import judge_updates
from compare_backend.accuracy.dumps.dump import CallNode, Key, Role
from compare_backend.accuracy.limits import ACCUMULATED

_CREEPING = 1.5  # growth at one module, where half precision has already built up an error


def judge(case: Case, tree: CallNode) -> None:
    # msprobe stores a weight as an argument of each call. A recording stores it once, as a possible cause.
    recorded = case.paired.base.step or case.paired.comparison.step
    weights = [key for key in case.examined if key.role is Role.PARAMETER and recorded]
    routings = Routings(case)
    _judge_forward(case, tree, routings, set(weights))
    gate_gradients(case)
    if case.blame.differing_inputs:
        case.unfit = DifferentInputs(case.blame.differing_inputs[0].name)
        case.results = {key: case.results.get(key, examined) for key, examined in case.examined.items()}
        case.blame.origins.clear()
        return
    read_own_errors(case)
    followed = trace_gradients(case)
    if case.own:
        judge_own_errors(case, routings)
    explain_by_weights(case, weights)
    if case.both_recorded:
        explain_by_modes(case)
    _doubt_what_rounding_could_do(case)
    if not case.blame.origins and not case.unfit:
        _excuse_rounding(case, routings, followed)
    judge_updates(case)
    judge_compiled(case)
    judge_generation(case, routings.modules)
    if not case.unfit:
        compare_distributions(case)
        name_layers_to_keep(case)


def _judge_forward(case: Case, tree: CallNode, routings: Routings, apart: set[Key]) -> None:
    # Under mixed precision a float32 tensor carries the rounding of the coarser ones that it was made from.
    so_far, lenient = EXACT, {}
    for key, result in case.examined.items():
        if key.role.forward and key not in apart:
            own = coarsest(*result.dtypes) if result.judged else EXACT
            so_far = max(so_far, own) if result.relative_error or len(set(result.dtypes)) > 1 else so_far
            rounding = 0.0 if own is EXACT else max(so_far, own).rounding
            case.results[key] = gate(result, rounding, case.options)
            if case.results[key].failed and (second_try := gate(result, ACCUMULATED * rounding, case.options)).passed:
                lenient[key] = replace(second_try, reason="rounding that built up gradually")
    case.blame = trace_origins(tree, case.results, lenient, routings.flipped_tensors())
    case.results |= {key: lenient[key] for key in case.blame.accumulated}


def _doubt_what_rounding_could_do(case: Case) -> None:
    """The module at which rounding happens to pass the limit is no origin. Nor is the model known to be right."""
    origins = case.blame.origins
    if not origins or case.precision <= coarsest("float32"):
        return
    module, origin = next(iter(origins.items()))
    if origin.cause or origin.key in case.own or not case.fails_only_by_size(origin.key):
        return
    result = case.results[origin.key]
    if origin.key.role.forward:
        doubtful = not origin.reason and origin.inputs_known and result.severity < _CREEPING * origin.inherited_error
    else:
        doubtful = could_be_magnified(origin, module, result)
    if doubtful:
        del origins[module]
        case.unfit = case.unfit if origins else RoundingOrFault(result.name, result.severity)


def _excuse_rounding(case: Case, routings: Routings, gradients_followed: bool) -> None:
    """No module is at fault. So whatever was followed back to rounding passes, however large it grew."""
    if routings.flipped:
        case.highlights.append(RoutingFlipped(tuple(routings.flipped)))
        inside = routings.modules
        for key, row in case.results.items():
            if case.fails_only_by_size(key):
                case.excuse(key, "it follows a routing choice that rounding flipped")
            elif (
                (row.failed or row.one_sided)
                and not row.unmatched_non_finite
                and (key.call.module in inside or row.of_integers)
            ):
                case.excuse(key, "rounding flipped a routing choice", Status.NOT_COMPARED)
        return
    isolated = {key.role.forward for key in case.own}
    followed = {True: True in isolated, False: False in isolated or gradients_followed}
    grown = [
        key
        for key in case.results
        if (key.role.forward or key.role in BACKWARD) and followed[key.role.forward] and case.fails_only_by_size(key)
    ]
    for key in grown:
        case.excuse(key, "rounding that built up gradually")
    if grown:
        worst = max(map(case.results.__getitem__, grown), key=lambda row: row.severity)
        case.warnings.append(RoundingBuiltUp(worst.name, worst.severity, bool(case.own)))
