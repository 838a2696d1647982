"""Judges the errors that isolation measured. Each is one module's own, so every fault shows at once."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import median

from compare_backend.accuracy.checks.comparison import percent
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.gradients import cancellation, describe_gradient, noise_floor
from compare_backend.accuracy.diagnosis.modules import describe_forward
from compare_backend.accuracy.diagnosis.notices import IsolatedAgainstAnother
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.diagnosis.routing import Routings
from compare_backend.accuracy.dumps.dump import Call, Key, Role, lineage
from compare_backend.accuracy.dumps.step_facts import OwnError, fingerprint
from compare_backend.accuracy.tensors import is_integer

# Multiples of `Precision.rounding`, chosen on the tuning models of benchmarks/diagnosis:
_SIMPLE, _COMPOSITE, _BACKWARD = 1.0, 2.5, 4.0  # attention and other composites round many times, and magnify that
_FORWARD_GAIN, _BACKWARD_GAIN = 0.6, 2.0  # rounding has no direction, so a wrong scale shows earlier
_FEW_ELEMENTS = 4  # so few can all be small beside the terms that were summed into them
_UNDERFLOW_STEPS = 4.0


def key_of(figures: OwnError) -> Key:
    return Key(Call(figures.module, figures.number), Role(figures.role), figures.slot)


def size_of(figures: OwnError) -> float:
    return math.inf if figures.error is None else figures.error


def how_wrong(figures: OwnError) -> str:
    if figures.error is not None:
        return f"is off by {percent(figures.error)}"
    return "has other integers" if is_integer(figures.dtypes[0]) else "has a NaN or Inf" if figures.size else "is wrong"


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
    wrong = _without_flips(case, routings, list(filter(_Limits(case).exceeded, case.own)))
    named: dict[str, Origin] = {}
    for key in sorted(wrong, key=lambda key: (not key.role.forward, key.role is Role.GRADIENT)):
        figures = case.own[key]
        sharers = [*lineage(figures.owner), *case.facts[1].holders.get(key.name, ())]
        if figures.owner in named or (key.role is Role.GRADIENT and not named.keys().isdisjoint(sharers)):
            continue  # a module around it, or one that shares it, may use the parameter too
        how = how_wrong(figures)
        subject = (describe_forward if key.role.forward else describe_gradient)(key, figures.owner)
        given = "inputs" if key.role.forward else "inputs and gradients"
        named[figures.owner] = Origin(key, 0.0, True, f"{subject} {how} on the base's own {given}")
        if not case.results[key].failed:
            case.fail(key, f"it {how} on the base's own {given}")
    origins.update(named)


class _Limits:
    def __init__(self, case: Case) -> None:
        self._case = case
        sizes = [figures.size for key, figures in case.own.items() if key.role is Role.GRADIENT and figures.size]
        self._typical_gradient = median(sizes) if sizes else 0.0
        self._smallest_gradient: dict[str, float] = defaultdict(lambda: math.inf)
        for key, figures in case.own.items():
            for module in (figures.owner, figures.module) if figures.size and not key.role.forward else ():
                self._smallest_gradient[module] = min(self._smallest_gradient[module], figures.size)
        self._parents = {figures.owner for key, figures in case.own.items() if key.role is Role.INPUT}

    def exceeded(self, key: Key) -> bool:
        case, figures = self._case, self._case.own[key]
        if figures.error is None:
            return True
        if case.options.max_relative_error is not None:
            return figures.error > case.options.max_relative_error
        precision, kind = max(case.precision, coarsest(*figures.dtypes)), case.paired.classes.get(figures.owner, "")
        rounding = precision.rounding * (1 + _FEW_ELEMENTS / max(case.examined[key].count, 1))
        if key.role.forward:
            composite = figures.owner in self._parents or op_type("", kind).startswith("attention")
            limit = (_COMPOSITE if composite else _SIMPLE) * rounding
            return figures.error > limit or abs(figures.gain) > _FORWARD_GAIN * rounding
        slack = _UNDERFLOW_STEPS * precision.smallest_step / self._smallest_gradient[figures.owner]
        if key.role is Role.GRADIENT and figures.size:
            slack += noise_floor(self._typical_gradient, precision) / figures.size
            slack += precision.epsilon * (cancellation(case, key) - 1)
        # Rounding that moves an input across a ReLU's corner, or ties a maximum, sends a gradient to other elements.
        # That is wholly wrong in few places, and keeps the norm. A max pool over a smooth image has many such places.
        rescaled = abs(math.sqrt(max(1 + 2 * figures.gain + figures.error**2, 0.0)) - 1)
        if "maxpool" in kind.lower() and len(set(figures.dtypes)) > 1:
            return rescaled > _BACKWARD * rounding + slack
        widespread = min(figures.error, figures.spread or figures.error)
        return widespread > _BACKWARD * rounding + slack or rescaled > _BACKWARD_GAIN * rounding + slack


def _without_flips(case: Case, routings: Routings, wrong: list[Key]) -> list[Key]:
    """A choice made between two boundaries can still flip, on scores that are equal once rounded."""
    for routing in routings.all if case.by_default else ():
        deciders = {routing.router} if routing.router_chooses else {routing.router, routing.node.call.module}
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
