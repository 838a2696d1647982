"""Gives each measured pair the limit that its history earns, and a result."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from compare_backend.accuracy.checks.comparison import Status, TensorComparison, gate, gate_alone
from compare_backend.accuracy.checks.precision import ACCUMULATED, EXACT, IN_GRADIENTS, Precision, coarsest
from compare_backend.accuracy.diagnosis.origins import Blame, trace_origins
from compare_backend.accuracy.dumps.dump import CallNode, Key, Role
from compare_backend.accuracy.options import AccuracyOptions

_GRADIENT_TO_FORWARD_ERROR = 10.0
_MOST_GRADIENT_ROUNDING = 0.3
_NOISE_IN_EPSILONS, _MOST_NOISE = 16, 0.01  # as shares of the median gradient

Results = dict[Key, TensorComparison]


def judge(examined: Results, tree: CallNode | None, options: AccuracyOptions) -> tuple[Results, Blame]:
    """`examined` is in execution order."""
    if tree is None:
        return {key: gate_alone(result, options) for key, result in examined.items()}, Blame()

    # Under mixed precision a float32 tensor carries the rounding of the coarser ones that it was made from.
    so_far = EXACT
    strict, lenient = {}, {}
    for key, result in examined.items():
        if key.role.forward:
            own = coarsest(*result.dtypes) if result.judged else EXACT
            so_far = max(so_far, own) if result.relative_error or len(set(result.dtypes)) > 1 else so_far
            rounding = 0.0 if own is EXACT else max(so_far, own).rounding
            strict[key] = gate(result, rounding, options)
            if strict[key].failed and (second_try := gate(result, ACCUMULATED * rounding, options)).passed:
                lenient[key] = replace(second_try, reason="rounding that built up gradually")
    blame = trace_origins(tree, strict, lenient)
    forward = {**strict, **{key: lenient[key] for key in blame.accumulated}}
    backward = _judge_gradients({key: examined[key] for key in examined if key not in forward}, forward, options)
    return {key: forward[key] if key in forward else backward[key] for key in examined}, blame


def _judge_gradients(examined: Results, forward: Results, options: AccuracyOptions) -> Results:
    """The backward pass rounds in every format that the forward pass used, and magnifies its rounding."""
    used = [{result.dtypes[side] for result in forward.values() if result.judged} for side in (0, 1)]
    drift = 0.0
    if not any(result.failed for result in forward.values()):
        drift = _GRADIENT_TO_FORWARD_ERROR * max((result.severity for result in forward.values()), default=0.0)
    sizes = [size for key, result in examined.items() if key.role is Role.GRADIENT and (size := _rms(result)[0])]
    typical = median(sizes) if sizes else 0.0

    judged = {}
    for key, result in examined.items():
        precisions = [coarsest(dtype, *others) for dtype, others in zip(result.dtypes, used, strict=True)]
        limit = min(max(IN_GRADIENTS * max(precisions).rounding, drift), _MOST_GRADIENT_ROUNDING)
        judged[key] = gate(result, limit, options)
        by_default = result.passed and result.verification is None and options.max_relative_error is None
        if judged[key].failed and by_default and key.role is Role.GRADIENT and _is_noise(result, typical, precisions):
            judged[key] = replace(result, status=Status.PASS, reason="zero on both sides, apart from rounding")
    return judged


def _is_noise(result: TensorComparison, typical: float, precisions: list[Precision]) -> bool:
    """Some gradients, such as an attention key's bias, are zero in exact arithmetic, so two runs share no digit."""
    floors = (min(_NOISE_IN_EPSILONS * precision.epsilon, _MOST_NOISE) * typical for precision in precisions)
    return all(size is not None and size < floor for size, floor in zip(_rms(result), floors, strict=True))


def _rms(result: TensorComparison) -> list[float | None]:
    norms = (result.base_norm, result.comparison_norm)
    return [None if norm is None else norm / math.sqrt(result.count) for norm in norms]
