"""Turns the judge's results for tensors into a verdict for each module: origin, inherited, ok or unknown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from compare_backend.accuracy.checks.tensor_sets import badness
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin
from compare_backend.accuracy.dumps.dump import Key, TensorRole, lineage
from compare_backend.accuracy.dumps.step_facts import OwnError
from compare_backend.accuracy.measuring.measurements import Measurements, Rows
from compare_backend.accuracy.outcome import AccuracyLabel, ModuleAccuracy, StepPhase


def module_verdicts(measured: Measurements, found: Diagnosis, results: Rows) -> list[ModuleAccuracy]:
    """List the modules in order of first call. `results` are the rows of AccuracyCompare, after `--ignore`."""
    own_errors = _own_errors(measured.own, found.origins)
    rows = {key: row for row, key in enumerate(results)}
    keys: dict[str, list[Key]] = defaultdict(list)
    base_names = {"": ""}
    for key in found.rows:
        if key.role in (TensorRole.INPUT, TensorRole.OUTPUT) and not key.call.operator:
            for name in lineage(key.call.module):  # parents first, even where only their outputs were stored
                keys.setdefault(name, [])
            keys[key.call.module].append(key)
            if base_key := measured.base_keys.get(key):
                base_names[key.call.module] = base_key.call.module

    modules = []
    for name in {**keys, **found.origins}:
        origin = found.origins.get(name)
        outputs = [key for key in keys[name] if key.role is TensorRole.OUTPUT]
        main = max(outputs or keys[name], key=lambda key: (results[key].judged, badness(results[key])), default=None)
        if origin and not (main in outputs and results[main].failed):
            main = origin.key
        if main is None:
            continue
        result = results[main]
        verdict: AccuracyLabel
        if origin:
            verdict = "origin"
        elif outputs and result.passed:
            verdict = "ok"
        elif not outputs or not result.judged or name in found.undecided or (found.undecided and not found.origins):
            verdict = "unknown"
        else:
            verdict = "inherited"
        modules.append(
            ModuleAccuracy(
                name,
                base_names.get(name),
                measured.classes.get(name, ""),
                verdict,
                result.cosine,
                result.relative_error,
                result.max_difference,
                reason=origin.story if origin else None,
                row=rows[main],
                phase=phase_of(origin.key.role) if origin else None,
                own_error=own_errors.get(name),
                effect=measured.effects.get(name, 0.0 if measured.effects and own_errors.get(name) == 0 else None),
            )
        )
    return modules


def phase_of(role: TensorRole) -> StepPhase:
    return "forward" if role.forward else "update" if role is TensorRole.UPDATE else "backward"


def _own_errors(own: Mapping[Key, OwnError], origins: Mapping[str, Origin]) -> dict[str, float]:
    """Return each module's largest own error in the forward pass, or the backward one that makes it an origin."""
    largest: dict[str, float] = {}
    for key, figures in own.items():
        origin = origins.get(figures.owner)
        if figures.error is not None and (key.role.forward or (origin and origin.key == key)):
            largest[figures.owner] = max(largest.get(figures.owner, 0.0), figures.error)
    return largest
