"""Advises which layers of a quantised or half-precision model to keep in higher precision, and at what price."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.notices import KeepPrecise, WeightBytes
from compare_backend.accuracy.diagnosis.result import Diagnosis
from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements
from compare_backend.model.notice import Notice

_MOST_NAMED = 10
_ENOUGH_EFFECT = 0.8  # of the whole, where no budget says how much to remove


def advise(measured: Measurements, origins: Iterable[str]) -> Diagnosis:
    """Remark on the logits and the weights' bytes, and name the layers whose rounding harms the output most.

    Layers are taken by falling Effect until the KL divergence should be within its budget, but never more than ten, or
    half of them.
    """
    base, comparison = (facts.weight_bytes for facts in measured.facts)
    remarks: list[Notice] = [measured.quality] if measured.quality and measured.quality.kl else []
    remarks += [WeightBytes(len(measured.quantised), base, comparison)] if measured.quantised else []
    effects = measured.effects
    ranked = sorted((name for name in _lowered(measured) if effects.get(name)), key=lambda name: (-effects[name], name))
    if len(ranked) > 1 and set(origins) <= set(ranked):  # more precision would not mend a fault elsewhere
        shares = np.cumsum([effects[name] for name in ranked]) / sum(effects.values())
        kl = measured.quality.kl if measured.quality and np.isfinite(measured.quality.kl) else None
        budget = limits.MOST_KL if measured.options.most_kl is None else measured.options.most_kl
        enough = 1 - budget / kl if kl and kl > budget else _ENOUGH_EFFECT
        count = min(int(np.searchsorted(shares, enough)) + 1, _MOST_NAMED, len(ranked) // 2)
        kept, share = tuple(ranked[:count]), float(shares[count - 1])
        remarks.append(KeepPrecise(kept, share, len(ranked), _added_bytes(measured, kept), kl and kl * (1 - share)))
    return Diagnosis(highlights=tuple(remarks))


def _lowered(measured: Measurements) -> set[str]:
    """Return the modules without submodules that are quantised, or run in a coarser dtype than the base's."""
    parents = {figures.owner for key, figures in measured.own.items() if key.role is TensorRole.INPUT}
    narrower = {own.owner for own in measured.own.values() if coarsest(own.dtypes[1]) > coarsest(own.dtypes[0])}
    return (narrower | {layer.owner for layer in measured.quantised.values()}) - parents


def _added_bytes(measured: Measurements, kept: tuple[str, ...]) -> int:
    """Return how many more bytes the `kept` modules' weights take in the base than in the comparison."""

    def is_kept(name: str) -> bool:
        return (measured.quantised[name].owner if name in measured.quantised else name) in kept

    base, comparison = (facts.weights for facts in measured.facts)
    before = sum(weights.bytes for name, weights in base.items() if is_kept(measured.rename(name)))
    return before - sum(weights.bytes for name, weights in comparison.items() if is_kept(name))
