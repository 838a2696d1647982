"""Judges the gradients, and follows their error through the backward pass to where it begins."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import median

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import TensorComparison, gate
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.checks.precision import Precision, coarsest
from compare_backend.accuracy.diagnosis.faults import Jump
from compare_backend.accuracy.diagnosis.result import (
    Diagnosis,
    Origin,
    Remark,
    excused,
    fails_only_by_size,
    how_off,
    place_of,
)
from compare_backend.accuracy.dumps.dump import CallNode, Key, ModuleCall, TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements, Rows

BACKWARD = (TensorRole.OUTPUT_GRADIENT, TensorRole.INPUT_GRADIENT, TensorRole.GRADIENT)


def trace_backward(measured: Measurements, forward: Rows) -> Diagnosis:
    """Judge the gradients and, if the forward pass is right, find the origins. `forward` holds that pass's results."""
    gradients = _gated(
        measured, [row for key, row in forward.items() if key.role in (TensorRole.INPUT, TensorRole.OUTPUT)]
    )
    if not can_be_followed(measured, forward):
        return Diagnosis(gradients)
    tracer = _Tracer(measured, {**forward, **gradients})
    tracer.visit(measured.tree, 0.0)
    tracer.check_parameters()
    return Diagnosis(gradients, tracer.origins)


def can_be_followed(measured: Measurements, rows: Rows) -> bool:
    """Tell whether backward origins can be found: modules' gradients are stored, and the forward pass is right."""
    stored = any(key.role is TensorRole.OUTPUT_GRADIENT and row.judged for key, row in measured.rows.items())
    return stored and not any(
        row.failed for key, row in rows.items() if key.role in (TensorRole.INPUT, TensorRole.OUTPUT)
    )


def cancellation(measured: Measurements, key: Key) -> float:
    """Return by what factor cancellation magnifies the relative error of a bias's gradient, or 1 for other tensors.

    That gradient sums the module's output gradient over all tokens. The terms may cancel, but their errors do not.
    """
    total, terms = measured.rows[key], measured.rows.get(Key(key.call, TensorRole.OUTPUT_GRADIENT))
    if len(total.base_shape or ()) != 1 or not (total.base_norm and terms and terms.base_norm and terms.base_shape):
        return 1.0
    return max(terms.base_norm * math.sqrt(math.prod(terms.base_shape) / terms.count) / total.base_norm, 1.0)


def _gated(measured: Measurements, forward: list[TensorComparison]) -> dict[Key, TensorComparison]:
    """Judge each gradient. Its limit allows for every dtype of the forward pass, and for that pass's own error."""
    used = [{row.dtypes[side] for row in forward if row.judged} for side in (0, 1)]
    drift = 0.0
    if not any(row.failed for row in forward):
        drift = limits.GRADIENT_PER_FORWARD_ERROR * max((row.severity for row in forward), default=0.0)
    rows = {key: row for key, row in measured.rows.items() if key.role in BACKWARD}
    typical, gated = {role: _typical_size(rows, role) for role in BACKWARD}, {}
    for key, row in rows.items():
        precisions = [coarsest(dtype, *others) for dtype, others in zip(row.dtypes, used, strict=True)]
        limit = min(max(limits.IN_GRADIENTS * max(precisions).rounding, drift), limits.MOST_GRADIENT_ROUNDING)
        gated[key] = gate(row, limit, measured.options)
        by_default = row.passed and row.verification is None and measured.options.max_relative_error is None
        if gated[key].failed and by_default and _is_noise(row, typical[key.role], precisions):
            gated[key] = excused(row, Remark.ZERO)
    return gated


class _Tracer:
    """Walks the tree of calls backwards, and collects the modules in which a gradient's error jumps.

    A module's own code makes the gradients of its inputs, of its parameters and of its children's outputs.
    """

    def __init__(self, measured: Measurements, rows: Rows) -> None:
        self.origins: dict[str, Origin] = {}
        self._measured, self._rows = measured, rows
        self._keys: dict[tuple[ModuleCall, TensorRole], list[Key]] = defaultdict(list)
        for key, result in rows.items():
            if result.judged:
                self._keys[key.call, key.role].append(key)
        self._at_hand: dict[str, float] = {}  # by module, over all its calls
        self._drift: dict[str, float] = defaultdict(float)
        self._growth = limits.BACKWARD_GROWTH

    def visit(self, node: CallNode, arriving: float) -> float:
        """Check the gradients that one call makes, and return the largest error that it sends back.

        `arriving` stands in for the error of its output's gradient, if that was not stored.
        """
        module, received = node.call.module, self._keys[node.call, TensorRole.OUTPUT_GRADIENT]
        near = [node.call, *(child.call for child in node.children)]
        drift = max(
            self._level(self._keys[call, role]) for call in near for role in (TensorRole.INPUT, TensorRole.OUTPUT)
        )
        self._drift[module] = max(self._drift[module], drift)
        if node is self._measured.tree:  # the loss has no module, so the model answers for it
            for key in received:
                self._check(key, module, 0.0)
        at_hand = self._level(received) if received else arriving
        for child in reversed(node.children):
            for key in self._keys[child.call, TensorRole.OUTPUT_GRADIENT]:
                self._check(key, module, at_hand)
            at_hand = max(at_hand, self.visit(child, at_hand))
        self._at_hand[module] = max(self._at_hand.get(module, 0.0), at_hand)
        sent = self._keys[node.call, TensorRole.INPUT_GRADIENT]
        for key in sent:
            self._check(key, module, at_hand)
        return max(self._level(received), self._level(sent)) if sent else at_hand

    def check_parameters(self) -> None:
        """After `visit`, check each parameter's gradient against the errors that reached the modules which use it."""
        for key in (key for key in self._rows if key.role is TensorRole.GRADIENT):
            module = key.call.module
            while module and module not in self._at_hand:  # its caller used it without calling it
                module = module.rpartition(".")[0]
            users = [module, *self._measured.facts[1].holders.get(key.name, ())]
            at_hand = max(self._at_hand.get(user, 0.0) for user in users)
            self._check(key, module, at_hand * cancellation(self._measured, key), spreads=False)

    def _check(self, key: Key, module: str, at_hand: float, spreads: bool = True) -> None:
        """Make `module` an origin if this gradient fails, and is far worse than `at_hand` and the forward error."""
        result, drift = self._rows[key], self._drift[module]
        if not result.failed or at_hand == math.inf:
            return
        error = result.severity
        if drift and fails_only_by_size(self._measured, self._rows, key):
            # Rounding that moves an input across a ReLU's corner, or changes a maximum, is wholly wrong in few places.
            error = min(error, result.relative_l1_error or error)
            if error <= (result.limit or 0.0):
                return
        underflow = share(self._measured.precision.smallest_step, _rms(result)[0] or math.inf)
        if error > self._growth * max(at_hand, drift, underflow):
            jump = Jump(place_of(key, module), how_off(result), max(at_hand, drift))
            self.origins.setdefault(module, Origin(key, jump))
            self._growth = limits.BACKWARD_GROWTH_AFTER_A_FAULT if spreads else self._growth

    def _level(self, keys: list[Key]) -> float:
        rows = map(self._rows.__getitem__, keys)
        return max((max(row.severity, row.relative_l1_error or 0.0) for row in rows), default=0.0)


def _typical_size(results: Rows, role: TensorRole) -> float:
    sizes = [size for key, result in results.items() if key.role is role and (size := _rms(result)[0])]
    return median(sizes) if sizes else 0.0


def _is_noise(result: TensorComparison, typical: float, precisions: list[Precision]) -> bool:
    """Tell whether a gradient is zero but for rounding on both sides, as that of an attention key's bias is."""
    floors = (noise_floor(typical, precision) for precision in precisions)
    return all(size is not None and size < floor for size, floor in zip(_rms(result), floors, strict=True))


def noise_floor(typical: float, precision: Precision) -> float:
    """Return the size below which a gradient is mere rounding, where `typical` is the median gradient's size."""
    return min(limits.GRADIENT_NOISE_IN_EPSILONS * precision.epsilon, limits.MOST_GRADIENT_NOISE) * typical


def _rms(result: TensorComparison) -> list[float | None]:
    norms = (result.base_norm, result.comparison_norm)
    return [None if norm is None else norm / math.sqrt(result.count) for norm in norms]
