"""Judges the errors that isolation measured. Each is one module's own, so every fault shows at once."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import median

from compare_backend.accuracy.checks.comparison import percent
from compare_backend.accuracy.checks.precision import Precision, coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.gradients import describe_gradient, noise_floor
from compare_backend.accuracy.diagnosis.modules import describe_forward
from compare_backend.accuracy.diagnosis.notices import IsolatedAgainstAnother
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.diagnosis.routing import Routings
from compare_backend.accuracy.dumps.dump import Call, Key, Role, lineage
from compare_backend.accuracy.dumps.step_facts import OwnError, fingerprint

# Multiples of `Precision.rounding`; `python benchmarks/faults.py margins` shows what healthy models reach.
_FORWARD, _BACKWARD = 2.0, 6.0
_GAIN_SHARE = 0.3  # of that limit: rounding has no direction, so a wrong scale shows much earlier
_FLOAT16_STEP = 2.0**-24  # below 6e-5, where many gradients lie, float16 has fixed steps


def key_of(figures: OwnError) -> Key:
    return Key(Call(figures.module, figures.number), Role(figures.role), figures.slot)


def size_of(figures: OwnError) -> float:
    return math.inf if figures.error is None else figures.error


def read_own_errors(case: Case) -> None:
    isolation, base = case.facts[1].isolation, case.paired.base
    if isolation is None:
        return
    if base.folder is None or fingerprint(base.folder) != isolation.base:
        case.warnings.append(IsolatedAgainstAnother())
        return
    for figures in isolation.errors:
        pair = case.pairs.get(key_of(figures))
        if pair and pair.base_key and pair.base_key.name == figures.reference:
            case.own[pair.key] = figures
    case.effects = isolation.effects


def judge_own_errors(case: Case, routings: Routings) -> None:
    """Where isolation saw a tensor, its word replaces what was inferred from the run as it happened."""
    origins = case.blame.origins
    for module, origin in list(origins.items()):
        if origin.key in case.own and case.fails_only_by_size(origin.key):
            del origins[module]
    excess = excesses(case, case.own.values())
    wrong = _without_flips(case, routings, [key for key in case.own if excess[key] > 1])
    named: dict[str, Origin] = {}
    for key in sorted(wrong, key=lambda key: (not key.role.forward, key.role is Role.GRADIENT)):
        figures = case.own[key]
        sharers = [*lineage(figures.owner), *case.facts[1].holders.get(key.name, ())]
        if figures.owner in named or (key.role is Role.GRADIENT and not named.keys().isdisjoint(sharers)):
            continue  # a module around it, or one that shares it, may use the parameter too
        how = "is wrong" if figures.error is None else f"is off by {percent(figures.error)}"
        subject = (describe_forward if key.role.forward else describe_gradient)(key, figures.owner)
        given = "inputs" if key.role.forward else "inputs and gradients"
        named[figures.owner] = Origin(key, 0.0, True, f"{subject} {how} on the base's own {given}")
        if not case.results[key].failed:
            case.fail(key, f"it {how} on the base's own {given}")
    origins.update(named)


def excesses(case: Case, errors: Iterable[OwnError]) -> dict[Key, float]:
    """Each error as a multiple of its limit."""
    errors = list(errors)
    sizes = [figures.size for figures in errors if figures.role == Role.GRADIENT.value and figures.size]
    typical = median(sizes) if sizes else 0.0
    smallest: dict[str, float] = {}
    for figures in errors:
        if not Role(figures.role).forward and figures.size:
            smallest[figures.owner] = min(smallest.get(figures.owner, math.inf), figures.size)
            smallest[figures.module] = min(smallest.get(figures.module, math.inf), figures.size)
    return {key_of(f): _excess(case, f, typical, smallest.get(f.owner, math.inf)) for f in errors}


def _excess(case: Case, figures: OwnError, typical: float, smallest: float) -> float:
    error, role = size_of(figures), Role(figures.role)
    if (limit := case.options.max_relative_error) is not None:
        return error / limit if limit else math.inf * bool(error) if error else 0.0
    precision: Precision = max(case.precision, coarsest(*figures.dtypes))
    limit = (_FORWARD if role.forward else _BACKWARD) * precision.rounding
    if precision.name == "float32" or not role.forward:
        limit = limit if not role.forward else precision.rounding
    if not role.forward and precision.name == "float16":
        limit += _FLOAT16_STEP / smallest
    if role is Role.GRADIENT and figures.size:
        limit += noise_floor(typical, precision) / figures.size
    if not limit:
        return math.inf if error else 0.0
    return max(error, abs(figures.gain) / _GAIN_SHARE) / limit


def _without_flips(case: Case, routings: Routings, wrong: list[Key]) -> list[Key]:
    """A choice made between two boundaries can still flip, on scores that are equal once rounded."""
    for routing in routings.all if case.by_default else ():
        deciders = {routing.node.call.module, routing.router}
        calls = routing.calls
        suspects = [key for key in wrong if key.call in calls and case.own[key].owner in deciders]
        if not suspects or routing.scores in wrong or not case.examined[routing.scores].max_difference:
            continue
        tied = routings.near_ties(routing)
        by_token = [case.own[key].rows for key in suspects if key.role is Role.OUTPUT]
        on_ties = all(rows and max(rows) < len(tied) and tied[rows].all() for rows in by_token)
        if on_ties and (by_token or routing.router in routings.flipped):
            routings.flipped[routing.router] = None
            wrong = [
                key
                for key in wrong
                if case.own[key].owner not in deciders or not (key.call in calls or key.role is Role.GRADIENT)
            ]
    return wrong
