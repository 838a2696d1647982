"""Each module's verdict, and the reason for it in plain words."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from compare_backend.accuracy.checks.comparison import Evidence, TensorComparison, percent
from compare_backend.accuracy.checks.tensor_sets import badness
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.dumps.dump import Key, Role, lineage
from compare_backend.accuracy.outcome import ModuleAccuracy, StepPhase, Verdict


def module_verdicts(case: Case, results: Mapping[Key, TensorComparison]) -> list[ModuleAccuracy]:
    """`results` are the sheet's rows."""
    blame, own_errors = case.blame, _own_errors(case)
    rows = {key: row for row, key in enumerate(results)}
    keys: dict[str, list[Key]] = defaultdict(list)
    base_names = {"": ""}
    for pair in case.pairs.values():
        if pair.key.role in (Role.INPUT, Role.OUTPUT) and not pair.key.call.operator:
            for name in lineage(pair.key.call.module):  # parents first, even where only their outputs were stored
                keys.setdefault(name, [])
            keys[pair.key.call.module].append(pair.key)
            if pair.base_key:
                base_names[pair.key.call.module] = pair.base_key.call.module
    holds_origin = {parent: name for name in reversed(blame.origins) for parent in lineage(name)[:-1]}

    modules = []
    for name in {**keys, **blame.origins}:
        origin = blame.origins.get(name)
        outputs = [key for key in keys[name] if key.role is Role.OUTPUT]
        main = max(outputs or keys[name], key=lambda key: (results[key].judged, badness(results[key])), default=None)
        if origin and not (main in outputs and results[main].failed):
            main = origin.key
        if main is None:
            continue
        result = results[main]
        verdict: Verdict
        if origin:
            verdict, reason = "origin", _story(origin, _why_origin(name, origin, results[origin.key]))
        elif not outputs or not result.judged:
            verdict, reason = (
                "unknown",
                f"Its output is {result.status.value}." if outputs else "It has no stored output.",
            )
        elif result.passed:
            verdict, reason = "ok", _why_ok(result)
        elif name in blame.undecided or (blame.undecided and not blame.origins):
            verdict, reason = "unknown", "Its output is wrong, but the dump does not say what ran before it."
        elif name in holds_origin:
            verdict, reason = "inherited", f"The error comes from {holds_origin[name]}, inside it."
        else:
            verdict, reason = "inherited", "Its output is wrong because what it was given is."
        figures = (result.cosine, result.relative_error, result.max_difference)
        class_name, base_name = case.paired.classes.get(name, ""), base_names.get(name)
        phase = phase_of(origin.key.role) if origin else None
        effect = case.effects.get(name, 0.0 if case.effects and own_errors.get(name) == 0 else None)
        row, own_error = rows[main], own_errors.get(name)
        modules.append(
            ModuleAccuracy(name, base_name, class_name, verdict, *figures, reason, row, phase, own_error, effect)
        )
    return modules


def phase_of(role: Role) -> StepPhase:
    return "forward" if role.forward else "update" if role is Role.UPDATE else "backward"


def describe_forward(key: Key, owner: str) -> str:
    """The subject of a sentence about the owner."""
    call = key.call
    if key.role is Role.INPUT:
        subject = f"What its own code passes to {call.operator or call.module.removeprefix(f'{owner}.')}"
    else:
        subject = f"The result of its {call.operator}" if call.operator else "Its output"
    return subject + (f" in call {call.number + 1}" if call.number and call.module == owner else "")


def _own_errors(case: Case) -> dict[str, float]:
    """Each module's largest in the forward pass, or that of its origin if it is wrong only on the way back."""
    largest: dict[str, float] = {}
    for key, figures in case.own.items():
        origin = case.blame.origins.get(figures.owner)
        if figures.error is not None and (key.role.forward or (origin and origin.key == key)):
            largest[figures.owner] = max(largest.get(figures.owner, 0.0), figures.error)
    return largest


def _story(origin: Origin, reason: str) -> str:
    if origin.cause:
        reason = f"{origin.cause}: {reason[0].lower()}{reason[1:]}"
    return "; and ".join([reason, *(further[0].lower() + further[1:] for further in origin.also)]) + "."


def _why_ok(result: TensorComparison) -> str:
    if result.evidence is Evidence.STATISTICS:
        return "Its output's statistics agree; the values were not stored."
    identical = result.evidence is Evidence.CHECKSUM or not result.max_difference
    return "Its output is identical." if identical else "Its output is within the limits."


def _why_origin(module: str, origin: Origin, result: TensorComparison) -> str:
    if origin.reason:
        return origin.reason
    _, role, slot = origin.key
    size = result.severity
    plain = 0 < size < math.inf and result.evidence in (Evidence.VALUES, Evidence.SAMPLE) and result.limit is not None
    wrong = f"is off by {percent(size)}" if plain else f"is wrong ({result.reason})"
    if role is Role.PARAMETER:
        return f"Its parameter {slot} {wrong}"
    if not origin.inherited_error:
        before = (
            "what came before it is identical" if result.evidence is not Evidence.STATISTICS else "earlier ones agree"
        )
    else:
        before = f"what came before it is off by {percent(origin.inherited_error)}"
    unseen = "" if origin.inputs_known or role is Role.INPUT else "; its input was not stored, so check its caller too"
    return f"{describe_forward(origin.key, module)} {wrong}, while {before}{unseen}"
