"""Decides about the failures for which no module is clearly at fault, and that rounding may explain."""

from __future__ import annotations

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import Status
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.faults import Jump
from compare_backend.accuracy.diagnosis.gradients import BACKWARD, can_be_followed
from compare_backend.accuracy.diagnosis.notices import RoundingBuiltUp, RoundingOrFault, RoutingFlipped
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, excused, fails_only_by_size
from compare_backend.accuracy.diagnosis.routing import follows_a_choice
from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements


def with_rounding_excused(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Pass the errors that were followed back to rounding, however large they grew.

    If the only origin could be rounding as well as a fault, the runs cannot be judged.
    """
    module, first = next(iter(found.origins.items()), ("", None))
    if first and _rounding_could_do_it(measured, found, module, first):
        row, found = found.rows[first.key], found.without_origins([module])
        return found if found.origins else found | Diagnosis(unfit=RoundingOrFault(row.name, row.severity))
    if found.origins or found.unfit:
        return found
    return found | (_after_flips(measured, found) if found.flipped else _built_up(measured, found))


def _rounding_could_do_it(measured: Measurements, found: Diagnosis, module: str, origin: Origin) -> bool:
    """Tell whether an origin may just be the place where half precision's growing error happens to pass the limit."""
    key, jump = origin.key, origin.fault
    if measured.precision <= coarsest("float32") or origin.causes or not isinstance(jump, Jump):
        return False
    if key in measured.own or not fails_only_by_size(measured, found.rows, key):
        return False
    error = found.rows[key].severity
    if key.role.forward:
        return jump.inputs_known and error < limits.CREEPING_GROWTH * jump.inherited
    # Code between a module's children, such as attention's softmax, can magnify the rounding that reaches it.
    between_children = key.role is TensorRole.OUTPUT_GRADIENT and key.call.module != module
    reach = min(limits.BACKWARD_GROWTH_AFTER_A_FAULT * jump.inherited, limits.MOST_GRADIENT_ROUNDING)
    return between_children and error < reach


def _after_flips(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Excuse the errors that follow from a routing choice that rounding flipped."""
    rows = {}
    for key, row in found.rows.items():
        if fails_only_by_size(measured, found.rows, key):
            rows[key] = excused(row, Remark.AFTER_FLIP)
        elif follows_a_choice(measured, key, row):
            rows[key] = excused(row, Remark.FLIPPED, Status.NOT_COMPARED)
    return Diagnosis(rows, highlights=(RoutingFlipped(found.flipped),))


def _built_up(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Excuse the errors that grew without a jump in any module, and warn of the largest."""
    isolated = {key.role.forward for key in measured.own}
    forward, backward = True in isolated, False in isolated or can_be_followed(measured, found.rows)
    rows = {
        key: excused(row, Remark.BUILT_UP)
        for key, row in found.rows.items()
        if (forward if key.role.forward else backward and key.role in BACKWARD)
        and fails_only_by_size(measured, found.rows, key)
    }
    worst = max(rows.values(), key=lambda row: row.severity, default=None)
    warnings = () if worst is None else (RoundingBuiltUp(worst.name, worst.severity, bool(measured.own)),)
    return Diagnosis(rows, warnings=warnings)
