"""Measures each parameter's update, and the gradients that the optimizer was given."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.checks.metrics import norm, share
from compare_backend.accuracy.checks.precision import Precision, coarsest
from compare_backend.accuracy.dumps.dump import Key, TensorRole
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.accuracy.tensors import Tensor, widen

_AGREEING = 0.05  # Adam's first step is the gradient's sign, so only elements whose gradients agree can be judged


class UpdateError(NamedTuple):
    """How far two runs' updates of one parameter are apart, and how far the optimizer's inputs already were."""

    error: float  # relative, beyond the weights' rounding
    given: float  # the relative error of the gradient or the weight, whichever is larger
    precision: Precision


class AppliedGradients(NamedTuple):
    """All gradients as the optimizer got them: unscaled, averaged over ranks and clipped."""

    error: float
    factor: float  # the comparison's norm over the base's
    error_once_scaled: float
    worst: Key


class Updates(NamedTuple):
    errors: Mapping[Key, UpdateError]  # of those whose weights and gradients are stored alike
    applied: AppliedGradients | None


class _Sample(NamedTuple):
    """The same elements of one parameter, on one side."""

    update: np.ndarray
    weight: np.ndarray
    gradient: np.ndarray
    dtype: str


def measure_updates(paired: PairedDumps, pairs: Mapping[Key, Pair]) -> Updates:
    updates = {key: pair for key, pair in pairs.items() if key.role is TensorRole.UPDATE}
    samples = {key: sides for key, pair in updates.items() if (sides := _samples(paired, pair))}
    return Updates({key: _error(*sides) for key, sides in samples.items()}, _applied(samples) if samples else None)


def _samples(paired: PairedDumps, pair: Pair) -> tuple[_Sample, _Sample] | None:
    """Load both sides' update, weight and gradient of one parameter, or return None if they are not stored alike."""
    sides = []
    for dump, key, record in ((paired.base, pair.base_key, pair.base), (paired.comparison, pair.key, pair.comparison)):
        if not (dump.step and key and record and record.load) or key.name not in dump.step.updated_weights:
            return None
        weight, gradient = dump.step.updated_weights[key.name], dump.step.applied_gradients.get(key.name)
        update = _flat(record.load())
        sides.append(
            _Sample(update, _flat(weight), _flat(gradient) if gradient else np.zeros_like(update), weight.dtype)
        )
    base, comparison = sides
    if len({len(values) for side in sides for values in side[:3]}) > 1:
        return None
    unrelated = norm(comparison.weight - base.weight) > norm(base.weight) / 2  # as when one side is transposed
    return None if unrelated else (base, comparison)


def _flat(tensor: Tensor) -> np.ndarray:
    return widen(tensor.values().reshape(-1))


def _error(base: _Sample, comparison: _Sample) -> UpdateError:
    """Measure the updates' difference beyond the weights' rounding, over the elements whose gradients agree."""
    precision = coarsest(base.dtype, comparison.dtype)
    if np.isfinite(base.update).all() and not np.isfinite(comparison.update).all():
        return UpdateError(math.inf if np.isfinite(comparison.gradient).all() else 0.0, 0.0, precision)
    with np.errstate(invalid="ignore"):
        apart = np.abs(comparison.gradient - base.gradient)
        kept = (apart <= _AGREEING * np.abs(base.gradient)) & np.isfinite(base.update)
        rounding = 2 * precision.epsilon * np.abs(base.weight) + precision.smallest_step
        beyond = np.maximum(np.abs(comparison.update - base.update) - rounding, 0.0)[kept]
        by_element = apart[kept] / np.maximum(np.abs(base.gradient[kept]), np.finfo(float).tiny)
        given = max(
            share(norm(np.nan_to_num(apart, nan=np.inf)), norm(np.nan_to_num(base.gradient))),
            math.sqrt(np.mean(by_element**2)) if kept.any() else 0.0,
            share(norm(comparison.weight - base.weight), norm(base.weight)),
        )
    if not kept.any():
        return UpdateError(0.0, given, precision)
    return UpdateError(
        share(norm(beyond), max(norm(base.update[kept]), norm(comparison.update[kept]))), given, precision
    )


def _applied(samples: Mapping[Key, tuple[_Sample, _Sample]]) -> AppliedGradients | None:
    base, comparison = (np.concatenate([sides[side].gradient for sides in samples.values()]) for side in (0, 1))
    if not (np.isfinite(base).all() and np.isfinite(comparison).all() and base.any()):
        return None
    factor = norm(comparison) / norm(base)
    worst = max(samples, key=lambda key: norm(samples[key][1].gradient - samples[key][0].gradient))
    once_scaled = share(norm(comparison - factor * base), norm(comparison))
    return AppliedGradients(share(norm(comparison - base), norm(base)), factor, once_scaled, worst)
