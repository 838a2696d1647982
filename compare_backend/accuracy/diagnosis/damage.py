"""How much the model's output suffered, and which layers did that."""

from __future__ import annotations

import numpy as np

from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.generation import find_divergence
from compare_backend.accuracy.diagnosis.notices import KeepPrecise, LogitsAgreement
from compare_backend.accuracy.dumps.dump import Role, lineage
from compare_backend.accuracy.limits import REORDERED

_MOST_NAMED = 10
_ENOUGH_EFFECT = 0.8  # of the whole
_MOST_GAIN = 0.5  # as a share of the error: rounding has no direction, unlike a wrong scale or unrelated weights


def compare_distributions(case: Case) -> None:
    base, comparison = (dump.step.logits if dump.step else {} for dump in (case.paired.base, case.paired.comparison))
    divergence = find_divergence(case.paired)
    divergences, agreeing = [], []
    for name in base.keys() & comparison.keys():
        if base[name].shape == comparison[name].shape and not (divergence and int(name) >= divergence.calls):
            for ours, theirs in zip(base[name].values(), comparison[name].values(), strict=True):
                with np.errstate(all="ignore"):
                    first, second = _log_softmax(ours), _log_softmax(theirs)
                    divergences.append(np.sum(np.exp(first) * (first - second), where=np.exp(first) > 0))
                agreeing.append(first.argmax() == second.argmax())
    if np.any(divergences) and not np.isnan(divergences).any():
        mean = max(float(np.mean(divergences)), 0.0)
        case.highlights.append(LogitsAgreement(mean, float(np.mean(agreeing)), len(agreeing)))


def name_layers_to_keep(case: Case) -> None:
    lowered = _lowered(case)
    ranked = sorted((name for name in lowered if case.effects.get(name)), key=lambda name: -case.effects[name])
    if len(ranked) > 1:
        shares = np.cumsum([case.effects[name] for name in ranked]) / sum(case.effects[name] for name in ranked)
        count = min(int(np.searchsorted(shares, _ENOUGH_EFFECT)) + 1, _MOST_NAMED)
        case.highlights.append(KeepPrecise(tuple(ranked[:count]), float(shares[count - 1]), len(ranked)))


def _lowered(case: Case) -> set[str]:
    """Modules in a coarser dtype, or with weights and an error like rounding's: however a quantiser stores them."""
    base = case.paired.base
    called = {key.call.module for key in base.records if key.role is Role.OUTPUT}
    weighted = {
        next((name for name in reversed(lineage(holder)) if name in called), "")
        for key in base.records
        if key.role is Role.PARAMETER
        for holder in case.facts[0].holders.get(key.name, [key.call.module])
    }
    lowered = set()
    for key, figures in case.own.items():
        before, after = map(coarsest, figures.dtypes)
        base_key, error = case.pairs[key].base_key, figures.error or 0.0
        has_weights = key.role is Role.OUTPUT and base_key and base_key.call.module in weighted
        rounds = error > max(before.epsilon / 2, REORDERED, abs(figures.gain) / _MOST_GAIN)
        if after > before or (has_weights and rounds):
            lowered.add(figures.owner)
    return lowered


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
