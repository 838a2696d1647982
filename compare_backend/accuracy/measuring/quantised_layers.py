"""Finds the layers that one run quantises, and works out what error each one's format should cost.

Rounding to a grid of step s adds noise of size s / sqrt(12), whatever the values are. A layer's output sums that noise
over its inputs, so its error follows from the sizes of the weights, the input and the output.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import TensorComparison
from compare_backend.accuracy.checks.grids import NOISE_PER_STEP
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.dumps.dump import Key, ModuleCall, TensorRole, lineage
from compare_backend.accuracy.dumps.step_facts import LayerWeights, OwnError, StepFacts
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.accuracy.tensors import widen
from compare_backend.model.frozen import Frozen

_WEIGHT_RANGE = 8.0  # root mean squares that a row of weights spans
_INPUT_STEPS = {"token": 127, "tensor": 63}  # from zero to the largest value; torch.ao leaves one bit unused


class QuantisedLayer(Frozen):
    """The relative errors that a layer's format should cause, in its weights and in its output."""

    owner: str  # the module whose own error holds the layer's: itself, unless it is not called or not isolated
    weight_error: float
    output_error: float  # infinite if the errors of many layers add up in the owner
    size_ratio: float | None  # of the comparison's weights to the base's; None if one side stores codes


def find_quantised_layers(
    facts: tuple[StepFacts, StepFacts],
    rename: Callable[[str], str],
    pairs: Mapping[Key, Pair],
    rows: Mapping[Key, TensorComparison],
    own: Mapping[Key, OwnError],
) -> dict[str, QuantisedLayer]:
    """Return the layers whose format differs between the runs. Two layers in the same format must simply agree."""
    called = {key.call.module for key, row in rows.items() if key.role is TensorRole.OUTPUT and row.judged}
    isolated = {figures.owner for figures in own.values()}
    moved: dict[str, float] = {}
    for key, row in rows.items():
        if key.role is TensorRole.PARAMETER and row.judged and len(row.base_shape or ()) > 1:
            moved[key.call.module] = max(moved.get(key.call.module, 0.0), row.severity)
    layers = {}
    for base_name, ours in facts[0].weights.items():
        name = rename(base_name)
        if (theirs := facts[1].weights.get(name)) is None:
            continue
        elements = max(math.prod(ours.shape), math.prod(theirs.shape))
        finer, coarser = sorted(_rounding(side, elements) for side in (ours, theirs))
        weight_error = math.hypot(finer, coarser)
        # Weights can lie on a grid that nobody rounded them to, as random ones drawn in bfloat16 do.
        unmoved = name in moved and moved[name] < weight_error / limits.BEYOND_FORMAT
        same_grid = coarser <= limits.COARSER_FORMAT * finer or (
            unmoved and None not in (ours.rounding, theirs.rounding)
        )
        if same_grid and ours.activations == theirs.activations:
            continue
        owner = next((above for above in reversed(lineage(name)) if above in called), "")
        if isolated and owner not in isolated:  # it passes on quantised tensors, which isolation cannot replace
            owner, output_error = next((above for above in reversed(lineage(name)) if above in isolated), ""), math.inf
        elif owner == name:
            output_error = _output_error(ModuleCall(name), ours, theirs, weight_error, pairs, rows)
        else:
            output_error = limits.OWN_ERROR_OF_COMPOSITE * weight_error
        ratio = theirs.size / ours.size if ours.size and theirs.size else None
        layers[name] = QuantisedLayer(owner, weight_error, output_error, ratio)
    return layers


def _rounding(weights: LayerWeights, elements: int) -> float:
    """Return the relative error that the weights' format implies. For packed codes, estimate it from their bits."""
    if weights.rounding is not None:
        return weights.rounding
    bits = min(max(8 * weights.bytes // elements, 1), 8)
    return _WEIGHT_RANGE / 2**bits * NOISE_PER_STEP


def _output_error(
    call: ModuleCall,
    ours: LayerWeights,
    theirs: LayerWeights,
    weight_error: float,
    pairs: Mapping[Key, Pair],
    rows: Mapping[Key, TensorComparison],
) -> float:
    """Predict the relative error of a layer's output from the noise in its weights and, if it rounds it, its input."""
    given, made = (rows.get(Key(call, role)) for role in (TensorRole.INPUT, TensorRole.OUTPUT))
    if not (given and made and given.base_norm and made.base_norm and given.base_shape) or given.of_integers:
        return weight_error
    if len(ours.shape) == 3 and given.base_shape[-1] in ours.shape[1:]:  # experts, each of several matrices
        return limits.OWN_ERROR_OF_COMPOSITE * weight_error
    is_linear = len(ours.shape) == 2 and given.base_shape[-1] in ours.shape
    inputs = given.base_shape[-1] if is_linear else math.prod(ours.shape[1:])
    input_size, output_size = (norm / math.sqrt(row.count) for row in (given, made) if (norm := row.base_norm))
    noise = weight_error * input_size
    if shared := theirs.activations or ours.activations:
        step = _input_peak(pairs[Key(call, TensorRole.INPUT)], shared) / _INPUT_STEPS[shared]
        noise = math.hypot(noise, NOISE_PER_STEP * step)
    return max(share(noise * (ours.size or theirs.size) * math.sqrt(inputs), output_size), weight_error)


def _input_peak(pair: Pair, shared: str) -> float:
    """The largest magnitude that a scale must reach: in the tensor, or in a token on average."""
    if not (pair.base and pair.base.load):
        return 0.0
    magnitudes = np.abs(widen(pair.base.load().values()))
    return float(magnitudes.max() if shared == "tensor" else np.sqrt(np.mean(magnitudes.max(axis=-1) ** 2)))
