"""Judges the *own errors*: how wrong each module is when it is run in isolation, on the base's inputs.

No module inherits an error there, so every fault shows at once. Each error is an `OwnError`, whose fields are explained
in `dumps/step_facts.py`. Its `owner` is the module whose code made the tensor, and `size` is that tensor's magnitude.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

from msgspec import structs

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import stands_out
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.diagnosis.faults import BeyondFormat, Off, WrongInIsolation
from compare_backend.accuracy.diagnosis.gradients import cancellation, noise_floor
from compare_backend.accuracy.diagnosis.notices import IsolatedAgainstAnother
from compare_backend.accuracy.diagnosis.quantisation import expected_errors
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, failed, fails_only_by_size, place_of
from compare_backend.accuracy.diagnosis.routing import without_flips
from compare_backend.accuracy.dumps.dump import Key, TensorRole, lineage
from compare_backend.accuracy.dumps.step_facts import OwnError
from compare_backend.accuracy.measuring.measurements import Measurements
from compare_backend.accuracy.tensors import is_integer


def error_of(figures: OwnError) -> float:
    """Return the relative error, or infinity if it is not a number."""
    return math.inf if figures.error is None else figures.error


def _as_off(figures: OwnError) -> Off:
    """Describe an own error by its relative error, or by what is wrong if that is not a number."""
    if figures.error is not None:
        return Off(figures.error)
    return Off(
        None, "other integers" if is_integer(figures.dtypes[0]) else "a NaN or Inf" if figures.size else "not zero"
    )


def with_own_errors(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Make each module whose own error is beyond its limit an origin.

    Where a tensor was measured in isolation, this replaces the origin that was inferred from the ordinary run.
    """
    if measured.isolated_against_another:  # the inputs came from some run other than this base
        return found | Diagnosis(warnings=(IsolatedAgainstAnother(),))
    own, own_limits = measured.own, _Limits(measured)
    offs = {key: off for key in own if (off := own_limits.exceeded(key))}
    # In a mixture of experts, rounding can flip a router's choice of expert. That is no fault.
    wrong, flipped = without_flips(measured, list(offs), found.flipped)
    named: dict[str, Origin] = {}
    for key in sorted(wrong, key=lambda key: (not key.role.forward, key.role is TensorRole.GRADIENT)):
        owner = own[key].owner
        sharers = [*lineage(owner), *measured.facts[1].holders.get(key.name, ())]
        if owner in named or (key.role is TensorRole.GRADIENT and not named.keys().isdisjoint(sharers)):
            continue  # a module around it, or one that shares it, may use the parameter too
        place, expected = place_of(key, owner), own_limits.expected.get(owner)
        sized = expected is not None and offs[key].error is not None
        fault = BeyondFormat(place, offs[key], expected or 0.0) if sized else WrongInIsolation(place, offs[key])
        named[owner] = Origin(key, fault)
    inferred = {
        module: origin
        for module, origin in found.origins.items()
        if not (origin.key in own and fails_only_by_size(measured, found.rows, origin.key))
    }
    keys = (origin.key for origin in named.values())
    rows = {key: failed(found.rows[key], Remark.OWN_ERROR) for key in keys if not found.rows[key].failed}
    return replace(found, origins=inferred | named) | Diagnosis(rows, flipped=tuple(flipped))


class _Limits:
    """Knows how large each own error may be, given the dtypes, the kind of module and any quantisation."""

    def __init__(self, measured: Measurements) -> None:
        self._measured, own = measured, measured.own
        self.expected = expected_errors(measured)
        sizes = [figures.size for key, figures in own.items() if key.role is TensorRole.GRADIENT and figures.size]
        self._typical_gradient = median(sizes) if sizes else 0.0
        self._smallest_gradient: dict[str, float] = defaultdict(lambda: math.inf)
        for key, figures in own.items():
            for module in (figures.owner, figures.module) if figures.size and not key.role.forward else ():
                self._smallest_gradient[module] = min(self._smallest_gradient[module], figures.size)
        self._parents = {figures.owner for key, figures in own.items() if key.role is TensorRole.INPUT}

    def exceeded(self, key: Key) -> Off | None:
        """Return how this tensor's own error is beyond its limit, or None if it is within it."""
        measured, figures = self._measured, self._measured.own[key]
        if (error := figures.error) is None:
            return _as_off(figures)
        if (limit := measured.options.max_relative_error) is not None:
            return beyond(figures, limit, math.inf)
        precision, kind = max(measured.precision, coarsest(*figures.dtypes)), measured.classes.get(figures.owner, "")
        rounding = precision.rounding * (1 + limits.FEW_ELEMENTS / max(measured.rows[key].count, 1))
        expected, attention = self.expected.get(figures.owner, 0.0), op_type("", kind).startswith("attention")
        if self.expected and attention and key.call.number:
            return None  # its cache holds what quantised layers made, which isolation does not replace
        if key.role.forward:
            composite = figures.owner in self._parents or attention
            limit = (limits.OWN_ERROR_OF_COMPOSITE if composite else limits.OWN_ERROR) * rounding
            gain = limits.OWN_GAIN * rounding + limits.GAIN_BEYOND_FORMAT * expected
            if expected:  # a shared scale costs small rows far more than large ones, so only the whole counts
                figures = structs.replace(figures, ordinary_error=None, worst_row=None)
            return beyond(figures, limit + limits.BEYOND_FORMAT * expected, gain)
        slack = limits.UNDERFLOW_STEPS * precision.smallest_step / self._smallest_gradient[figures.owner]
        slack += limits.BEYOND_FORMAT * expected
        if key.role is TensorRole.GRADIENT and figures.size:
            slack += noise_floor(self._typical_gradient, precision) / figures.size
            slack += precision.epsilon * (cancellation(measured, key) - 1)
        # Rounding that moves an input across a ReLU's corner, or ties a maximum, sends a gradient to other elements.
        # That is wholly wrong in few places, and keeps the norm. A max pool over a smooth image has many such places.
        rescaled = abs(math.sqrt(max(1 + 2 * figures.gain + error**2, 0.0)) - 1) - slack
        widespread = min(error, figures.spread or error) - slack
        if "maxpool" in kind.lower() and len(set(figures.dtypes)) > 1:
            wrong = rescaled > limits.OWN_ERROR_BACKWARD * rounding
        else:
            wrong = widespread > limits.OWN_ERROR_BACKWARD * rounding or rescaled > limits.OWN_GAIN_BACKWARD * rounding
        return Off(figures.error) if wrong else None


def beyond(figures: OwnError, limit: float, most_gain: float) -> Off | None:
    """Return how an own error exceeds `limit` (as a whole, beside huge elements, or in one row), or None.

    It also fails if it rescales the tensor by more than `most_gain`.
    """
    row, error, ordinary = figures.worst_row, error_of(figures), figures.ordinary_error or 0.0
    if error <= limit < ordinary:
        return Off(ordinary, beside_huge=True)
    if row and stands_out(row, error, limit):
        return Off(row.error, row=str(row))
    return _as_off(figures) if error > limit or abs(figures.gain) > most_gain else None
