"""Gives each measured pair the limit that its history earns, and a result."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from compare_backend.accuracy.comparison import Status, TensorComparison, gate
from compare_backend.accuracy.dumps.dump import CallNode, Key, Role
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.origins import Blame, trace_origins
from compare_backend.accuracy.precision import ACCUMULATED, ALONE, EXACT, IN_GRADIENTS, Precision, coarsest

_GRADIENT_TO_FORWARD_ERROR = 10.0
_MOST_GRADIENT_ROUNDING = 0.3

Results = dict[Key, TensorComparison]


def judge(examined: Results, tree: CallNode | None, options: AccuracyOptions) -> tuple[Results, Blame]:
    """`examined` is in execution order."""
    if tree is None:
        limits = {key: ALONE * coarsest(*result.dtypes).rounding for key, result in examined.items()}
        return {key: gate(result, limits[key], options) for key, result in examined.items()}, Blame()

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
    used = coarsest("", *(dtype for result in forward.values() if result.judged for dtype in result.dtypes))
    drift = 0.0
    if not any(result.failed for result in forward.values()):
        drift = _GRADIENT_TO_FORWARD_ERROR * max((result.severity for result in forward.values()), default=0.0)
    sizes = [size for key, result in examined.items() if key.role is Role.GRADIENT and (size := _rms(result))]
    typical = median(sizes) if sizes else 0.0

    judged = {}
    for key, result in examined.items():
        precision = max(used, coarsest(*result.dtypes))
        limit = min(max(IN_GRADIENTS * precision.rounding, drift), _MOST_GRADIENT_ROUNDING)
        judged[key] = gate(result, limit, options)
        by_default = result.passed and result.verification is None and options.max_relative_error is None
        if judged[key].failed and by_default and key.role is Role.GRADIENT and _is_noise(result, typical, precision):
            judged[key] = replace(result, status=Status.PASS, reason="zero on both sides, apart from rounding")
    return judged


def _is_noise(result: TensorComparison, typical: float, precision: Precision) -> bool:
    """Some gradients, such as an attention key's bias, are zero in exact arithmetic, so two runs share no digit."""
    return result.base_norm is not None and _rms(result) < 4 * precision.epsilon * typical


def _rms(result: TensorComparison) -> float:
    """Of the larger side."""
    size = math.prod(result.base_shape or ())
    return max(result.base_norm or 0.0, result.comparison_norm or 0.0) / math.sqrt(size) if size else 0.0
