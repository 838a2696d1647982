"""Each module's verdict, and the reason for it in plain words."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from compare_backend.accuracy.checks.comparison import Evidence, TensorComparison, percent
from compare_backend.accuracy.checks.tensor_sets import badness
from compare_backend.accuracy.diagnosis.origins import Blame, Origin
from compare_backend.accuracy.dumps.dump import Key, Role, lineage
from compare_backend.accuracy.outcome import ModuleAccuracy, Verdict
from compare_backend.accuracy.pairing.pairs import Pair


def module_verdicts(
    pairs: Sequence[Pair], results: Mapping[Key, TensorComparison], blame: Blame, classes: Mapping[str, str]
) -> list[ModuleAccuracy]:
    rows = {key: row for row, key in enumerate(results)}
    keys: dict[str, list[Key]] = defaultdict(list)
    base_names = {"": ""}
    for pair in pairs:
        if pair.key.role.forward and not pair.key.call.operator:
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
            verdict, reason = "origin", _why_origin(name, origin, results[origin.key])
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
        class_name, base_name = classes.get(name, ""), base_names.get(name)
        modules.append(ModuleAccuracy(name, base_name, class_name, verdict, *figures, reason, rows[main]))
    return modules


def _why_ok(result: TensorComparison) -> str:
    if result.evidence is Evidence.STATISTICS:
        return "Its output's statistics agree; the values were not stored."
    identical = result.evidence is Evidence.CHECKSUM or not result.max_difference
    return "Its output is identical." if identical else "Its output is within the limits."


def _why_origin(module: str, origin: Origin, result: TensorComparison) -> str:
    call, role, slot = origin.key
    size = result.severity
    plain = 0 < size < math.inf and result.evidence in (Evidence.VALUES, Evidence.SAMPLE) and result.limit is not None
    wrong = f"is off by {percent(size)}" if plain else f"is wrong ({result.reason})"
    if role is Role.PARAMETER:
        return f"Its parameter {slot} {wrong}."
    if role is Role.INPUT:
        subject = f"What its own code passes to {call.operator or call.module.removeprefix(f'{module}.')}"
    else:
        subject = f"The result of its {call.operator}" if call.operator else "Its output"
    if call.number and call.module == module:
        subject += f" in call {call.number + 1}"
    if not origin.inherited_error:
        before = (
            "what came before it is identical" if result.evidence is not Evidence.STATISTICS else "earlier ones agree"
        )
    else:
        before = f"what came before it is off by {percent(origin.inherited_error)}"
    unseen = "" if origin.inputs_known or role is Role.INPUT else "; its input was not stored, so check its caller too"
    return f"{subject} {wrong}, while {before}{unseen}."
