"""Judges a quantised model: each layer against what its format should cost, then the output against a budget."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import Status, TensorComparison
from compare_backend.accuracy.diagnosis.faults import BeyondFormat, Jump, Off, Place, WeightDiffers
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, excused, failed, fails_only_by_size
from compare_backend.accuracy.diagnosis.routing import follows_a_choice
from compare_backend.accuracy.dumps.dump import Key, ModuleCall, TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements
from compare_backend.accuracy.measuring.quantised_layers import QuantisedLayer
from compare_backend.accuracy.outcome import QuantisedOutput

_INPUT_QUANTISER = "Quantize"  # the class with which torch.ao's static quantisation begins


def expected_errors(measured: Measurements) -> dict[str, float]:
    """For each module that holds quantised layers, the own error that they should give it."""
    expected: dict[str, float] = defaultdict(float)
    for layer in measured.quantised.values() if measured.options.by_default else ():
        expected[layer.owner] = math.hypot(expected[layer.owner], layer.output_error)
    return dict(expected)


def quantised_weights(measured: Measurements) -> dict[Key, QuantisedLayer]:
    """Return the weight matrices of the quantised layers, which the limits of floats do not apply to."""
    return {
        key: layer
        for key, row in measured.rows.items()
        if key.role is TensorRole.PARAMETER and len(row.base_shape or ()) > 1 and measured.options.by_default
        if (layer := measured.quantised.get(key.call.module))
    }


def with_quantised_layers(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Judge the quantised layers' weights, and drop the origins that are only quantisation's expected noise."""
    expected = expected_errors(measured)
    if not expected:
        return found
    rounding = expected.keys() | {name for name, kind in measured.classes.items() if kind == _INPUT_QUANTISER}
    noisy_from = next((row for row, key in enumerate(found.rows) if _output_of(key) in rounding), 0)
    noisy = set(list(found.rows)[noisy_from:])
    found = found.without_origins(
        module
        for module, origin in found.origins.items()
        if origin.key in noisy and _is_noise(measured, found, origin, expected.get(module, 0.0))
    )
    weights = quantised_weights(measured)
    rows, origins = {}, dict(found.origins)
    wrong = {name: _wrong_size(layer) for name, layer in measured.quantised.items()}
    for key, layer in weights.items():
        row = measured.rows[key]
        if layer.size_ratio is None:
            rows[key] = excused(row, Remark.CODES, Status.NOT_COMPARED)
        elif row.judged:
            off = _wrong_weight(row, layer, measured.precision.rounding)
            rows[key] = failed(row, Remark.BEYOND_FORMAT) if off else excused(row, Remark.WITHIN_FORMAT)
            wrong[key.call.module] = off or wrong[key.call.module]
    for name, off in wrong.items():
        layer = measured.quantised[name]
        owner = name if Key(ModuleCall(name), TensorRole.OUTPUT) in measured.rows else layer.owner
        weight = f"{name}.weight".removeprefix(f"{owner}.").lstrip(".")
        if off and (origin := origins.get(owner)):
            origins[owner] = replace(origin, causes=(WeightDiffers(weight, off),))
        elif off and (shown := _shown_in(measured, owner, off)):
            fault = BeyondFormat(Place(owner, TensorRole.PARAMETER.value, name, weight), off, layer.weight_error)
            origins[owner], rows[shown] = Origin(shown, fault), failed(found.rows[shown], Remark.BEYOND_FORMAT)
        elif off:
            harmless = (key for key in weights if key.call.module == name)
            rows |= {key: excused(measured.rows[key], Remark.HARMLESS_WEIGHT) for key in harmless}
    return replace(found, origins=origins) | Diagnosis(rows)


def judge_quantised_output(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Excuse the errors that quantisation causes, and judge the model's output by its budget.

    If some module is an origin, only the errors before it are excused, and the budget is not applied.
    """
    if not measured.options.by_default or found.unfit:
        return Diagnosis()
    rows: dict[Key, TensorComparison] = {}
    at_fault = {origin.key for origin in found.origins.values()}
    for key, row in found.rows.items():
        if key in at_fault:
            return Diagnosis(rows)
        if key.role is not TensorRole.UPDATE and fails_only_by_size(measured, found.rows, key):
            rows[key] = excused(row, Remark.QUANTISED)
        elif follows_a_choice(measured, key, row) and not key.role.of_parameter:
            rows[key] = excused(row, Remark.QUANTISED, Status.NOT_COMPARED)
        elif row.one_sided and key.role is TensorRole.GRADIENT and key.call.module in measured.quantised:
            rows[key] = excused(row, Remark.FROZEN, Status.NOT_COMPARED)
    outputs = _model_outputs(measured)
    if not outputs:
        return Diagnosis()
    figures = _against_budget(measured, [measured.rows[key] for key in outputs])
    decisive = next((figure for figure in figures if not figure.passed), figures[0])
    if not decisive.passed:
        worst = max(outputs, key=lambda key: measured.rows[key].severity)
        rows[worst] = failed(measured.rows[worst], Remark.OVER_BUDGET)
    return Diagnosis(rows, quantised=decisive)


def _output_of(key: Key) -> str | None:
    return key.call.module if key.role is TensorRole.OUTPUT else None


def _is_noise(measured: Measurements, found: Diagnosis, origin: Origin, expected: float) -> bool:
    """Tell whether an origin that was inferred from a jump in the error is just what quantisation does there."""
    row = found.rows[origin.key]
    if not isinstance(origin.fault, Jump):
        return False
    if not fails_only_by_size(measured, found.rows, origin.key):
        return follows_a_choice(measured, origin.key, row)
    if measured.classes.get(origin.fault.place.owner) == _INPUT_QUANTISER:
        return True
    inherited = limits.GROWTH_IF_SPARSE * origin.fault.inherited
    # Isolation saw the rest, so what is left lies between quantised tensors, where every module rounds anew.
    return bool(measured.own) or (row.relative_error or 0.0) <= limits.BEYOND_FORMAT * expected + inherited


def _wrong_weight(row: TensorComparison, layer: QuantisedLayer, rounding: float) -> Off | None:
    """Return how a quantised weight is further from the base's, or more rescaled, than its format explains, or None."""
    if row.failed or row.relative_error is None or row.factor is None:
        return Off(None, row.reason) if row.failed else None
    rescaled = abs(row.factor - 1) > limits.GAIN_BEYOND_FORMAT * layer.weight_error + limits.OWN_GAIN * rounding
    if not rescaled and row.relative_error <= limits.BEYOND_FORMAT * layer.weight_error + rounding:
        return None
    only_scaled = (
        rescaled and math.sqrt(max(1 - (row.cosine or 0.0) ** 2, 0.0)) <= limits.BEYOND_FORMAT * layer.weight_error
    )
    return Off(row.relative_error, factor=row.factor if only_scaled else None)


def _wrong_size(layer: QuantisedLayer) -> Off | None:
    """Check a weight by its overall size alone, which is all that is known of a packed one such as torch.ao's."""
    error = abs((layer.size_ratio or 1.0) - 1)
    return Off(error, factor=layer.size_ratio) if error > limits.BEYOND_FORMAT * layer.weight_error else None


def _shown_in(measured: Measurements, module: str, off: Off) -> Key | None:
    """Return the module's output if the weight's error shows in it. If not, the weight is only stored differently."""
    outputs = (key for key, row in measured.rows.items() if _output_of(key) == module and row.judged)
    for key in outputs:
        error = measured.own[key].error if key in measured.own else measured.rows[key].severity
        if error is None or error >= limits.LEAST_CARRIED * min(off.error or 1.0, 1.0):
            return key
    return None


def _model_outputs(measured: Measurements) -> list[Key]:
    """Return the floating-point tensors that the model itself returns, in each of its calls."""
    outputs = [key for key, row in measured.rows.items() if key.role is TensorRole.OUTPUT and row.judged]
    outputs = [key for key in outputs if not measured.rows[key].of_integers]
    for calls in ({measured.tree.call}, {child.call for child in measured.tree.children}):
        if found := [key for key in outputs if key.call in calls]:
            return found
    return []


def _against_budget(measured: Measurements, outputs: list[TensorComparison]) -> list[QuantisedOutput]:
    """Return the figures by which the output is judged, each with its limit. The first is shown if all pass."""
    quality, options, layers = measured.quality, measured.options, len(measured.quantised)
    if quality is None:
        error = max(row.relative_error or 0.0 for row in outputs)
        return [QuantisedOutput(layers, "error", error, limits.MOST_OUTPUT_ERROR, error <= limits.MOST_OUTPUT_ERROR)]
    figures = []
    if (most := options.most_kl) is not None:
        figures.append(QuantisedOutput(layers, "kl", quality.kl, most, quality.kl <= most))
    if (most := options.most_perplexity_growth) is not None and (growth := quality.perplexity_growth) is not None:
        figures.append(QuantisedOutput(layers, "perplexity", growth, most, growth <= most))
    # Features that were taken for logits may be so small that no error in them moves a softmax.
    cosine, least = min(1.0 if row.cosine is None else row.cosine for row in outputs), options.least_cosine
    return figures or [
        QuantisedOutput(layers, "kl", quality.kl, limits.MOST_KL, quality.kl <= limits.MOST_KL),
        *([] if quality.base_perplexity else [QuantisedOutput(layers, "cosine", cosine, least, cosine >= least)]),
    ]
