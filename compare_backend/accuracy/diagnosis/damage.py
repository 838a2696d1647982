"""How much the model's output suffered, and which layers did that."""

from __future__ import annotations

import numpy as np

from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.generation import find_divergence
from compare_backend.accuracy.diagnosis.notices import KeepPrecise, LogitsAgreement

_MOST_NAMED = 10
_ENOUGH_EFFECT = 0.8  # of the whole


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
    """Among those that lost precision: by a coarser dtype, other weights or another class."""
    lowered = set(case.reweighted)
    for key, figures in case.own.items():
        base_key = case.pairs[key].base_key
        kinds = base_key and case.paired.base.classes.get(base_key.call.module), case.paired.classes.get(figures.module)
        if coarsest(figures.dtypes[1]) > coarsest(figures.dtypes[0]) or (
            "Quant" in str(kinds[1]) and kinds[0] != kinds[1]
        ):
            lowered.add(figures.owner)
    ranked = sorted((name for name in lowered if case.effects.get(name)), key=lambda name: -case.effects[name])
    if len(ranked) > 1:
        shares = np.cumsum([case.effects[name] for name in ranked]) / sum(case.effects[name] for name in ranked)
        count = min(int(np.searchsorted(shares, _ENOUGH_EFFECT)) + 1, _MOST_NAMED)
        case.highlights.append(KeepPrecise(tuple(ranked[:count]), float(shares[count - 1]), len(ranked)))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
