"""Follows the error through the forward pass, to tell the modules that cause it from those that pass it on.

A module's own code makes its outputs and its children's inputs, out of its inputs and its children's outputs. So each
tensor's error is compared with the largest one that was available to the code that made it (`at_hand`). If it is
several times larger, that code's module is an origin.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import ComparedBy, TensorComparison, gate
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.checks.precision import EXACT, coarsest
from compare_backend.accuracy.diagnosis.faults import Jump
from compare_backend.accuracy.diagnosis.notices import DifferentInputs
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, how_off, place_of
from compare_backend.accuracy.diagnosis.routing import flipped_choices
from compare_backend.accuracy.dumps.dump import CallNode, Key, ModuleCall, TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements, Rows
from compare_backend.accuracy.tensors import is_integer


def trace_forward(measured: Measurements) -> Diagnosis:
    """Judge the tensors of the forward pass, and find its origins."""
    rows, lenient = _gated(measured)
    flips = flipped_choices(measured, rows)
    tracer = _Tracer(rows, lenient, {key for keys in flips.values() for key in keys})
    tracer.visit(measured.tree, 0.0, [], outermost=True)
    return Diagnosis(
        rows | {key: lenient[key] for key in tracer.accumulated},
        tracer.origins,
        frozenset(tracer.undecided),
        tuple(flips),
        unfit=DifferentInputs(tracer.differing_inputs[0].name) if tracer.differing_inputs else None,
    )


def _gated(measured: Measurements) -> tuple[dict[Key, TensorComparison], Rows]:
    """Judge each forward tensor by the limit for one module's rounding.

    Also return, as passing rows, those that fail but are within the wider limit for an error that built up gradually.
    """
    # Under mixed precision a float32 tensor carries the rounding of the coarser ones that it was made from.
    so_far, rows, lenient = EXACT, {}, {}
    for key, row in measured.rows.items():
        # msprobe stores a weight as an argument of each call. A recording stores it once, as a possible cause.
        if key.role.forward and not (key.role is TensorRole.PARAMETER and any(measured.recorded)):
            own = coarsest(*row.dtypes) if row.judged else EXACT
            so_far = max(so_far, own) if row.relative_error or len(set(row.dtypes)) > 1 else so_far
            rounding = 0.0 if own is EXACT else max(so_far, own).rounding
            rows[key] = gate(row, rounding, measured.options)
            if rows[key].failed:
                # Rounding builds up unevenly, so here a row counts only through the jump that it makes.
                whole = replace(row, worst_row=None) if measured.options.by_default else row
                if (second_try := gate(whole, limits.ACCUMULATED * rounding, measured.options)).passed:
                    lenient[key] = replace(second_try, reason=Remark.BUILT_UP.value, worst_row=row.worst_row)
    return rows, lenient


class _Tracer:
    """Walks the tree of calls in execution order, and collects the origins.

    `tolerable` tensors fail, but pass (as `accumulated`) if their error made no jump. `flipped` ones are wrong because
    rounding flipped a routing choice, which spreads as a fault does but is none.
    """

    def __init__(self, results: Rows, tolerable: Container[Key], flipped: Container[Key]) -> None:
        self.origins: dict[str, Origin] = {}
        self.accumulated: set[Key] = set()
        self.undecided: set[str] = set()
        self.differing_inputs: list[Key] = []  # what the model itself was given
        self._results, self._tolerable, self._flipped = results, tolerable, flipped
        self._keys: dict[tuple[ModuleCall, TensorRole], list[Key]] = defaultdict(list)
        for key, result in results.items():
            if result.judged:
                self._keys[key.call, key.role].append(key)
        self._op_types = {key.call.module: result.op_type for key, result in results.items()}
        self._faulted = False
        self._seen: set[tuple[float | None, ...]] = set()

    def visit(self, node: CallNode, arriving: float, previous: list[Key], outermost: bool = False) -> None:
        """Check one call: its parameters, then each child's inputs and the child itself, then its outputs.

        If the call's inputs were not stored, two things stand in for them: `arriving`, the largest error that its
        caller had at hand, and `previous`, the latest tensors that its caller got.
        """
        module, inputs = node.call.module, self._keys[node.call, TensorRole.INPUT]
        if outermost:
            self._accept_as_given(inputs)
        at_hand = self._level(inputs) if inputs else arriving
        parameters = self._keys[node.call, TensorRole.PARAMETER]
        for key in parameters:
            self._check(key, module, 0.0, True)
        at_hand = max(at_hand, self._level(parameters))

        latest = inputs or previous
        produced = [self._level(self._keys[child.call, TensorRole.OUTPUT]) for child in node.children]
        for place, child in enumerate(node.children):
            given = self._keys[child.call, TensorRole.INPUT]
            # A call whose place is unknown may have followed any of its siblings.
            before = at_hand if child.placed else max(at_hand, *produced[:place], *produced[place + 1 :], 0.0)
            if outermost and not inputs and not place and child.placed:
                self._accept_as_given(given)
            else:
                for key in given:
                    self._check(key, module, before, bool(inputs), placed=child.placed)
            self.visit(child, before, latest)
            latest = self._keys[child.call, TensorRole.OUTPUT]
            at_hand = max(at_hand, self._level(given), self._level(latest))

        for key in self._keys[node.call, TensorRole.OUTPUT]:
            growth = limits.GROWTH if inputs or node.children else limits.GROWTH_WITHOUT_INPUTS
            if not node.children:
                growth = max(growth, self._shrinkage(key, latest))
            placed = node.placed and all(child.placed for child in node.children)
            self._check(key, module, at_hand, bool(inputs), growth, placed)
            if not node.placed and not inputs and self._results[key].failed:
                self.undecided.add(module)

    def _accept_as_given(self, keys: list[Key]) -> None:
        """Note any of the model's own inputs that differ. No module is to blame for those."""
        wrong = [key for key in keys if self._results[key].failed]
        self.differing_inputs += wrong
        self._faulted |= bool(wrong)

    def _check(
        self,
        key: Key,
        module: str,
        at_hand: float,
        inputs_known: bool,
        growth: float = limits.GROWTH,
        placed: bool = True,
    ) -> None:
        """Make `module`, whose code made this tensor, an origin if the tensor fails and its error was not inherited."""
        result = self._results[key]
        # Equal figures mean the same tensor, which came by a route that the dump does not show, such as an attribute.
        figures = (result.base_norm, result.comparison_norm, result.relative_error)
        met_before = bool(result.relative_error) and figures in self._seen and key.role is not TensorRole.PARAMETER
        self._seen.add(figures)
        if not result.failed:
            return
        if key in self._flipped:
            self._faulted = True
            return
        if met_before or not self._jumped(result, module, at_hand, growth, inputs_known):
            if not self._faulted and key in self._tolerable:
                self.accumulated.add(key)
                return
            if self._faulted or not placed:
                return
        if key.role is TensorRole.INPUT and key.call.module == module == "" and not key.call.operator:
            # The loop's doing, between two calls.
            self.differing_inputs += [] if self._faulted else [key]
        else:
            by_statistics = result.evidence is ComparedBy.STATISTICS
            jump = Jump(place_of(key, module), how_off(result), at_hand, inputs_known, by_statistics)
            self.origins.setdefault(module, Origin(key, jump))
        self._faulted = True

    def _jumped(self, result: TensorComparison, module: str, at_hand: float, growth: float, inputs_known: bool) -> bool:
        """Tell whether the error is over `growth` times the one at hand. After an earlier fault it takes more."""
        if not _has_a_size(result):
            return not at_hand
        if result.count == 1:  # a lone number such as a loss has no other elements to average an error with
            growth = max(growth, limits.GROWTH_IF_SENSITIVE)
        if not self._faulted:
            return result.severity > growth * at_hand
        kind = self._op_types.get(module)  # softmax exponentiates an error
        if kind in ("attention", "attention_core") or (kind == "attention_out" and not inputs_known):
            growth = max(growth, limits.GROWTH_IF_SENSITIVE)
        # Growth in a few elements only is what a module's outlier channels do to an error that they are given.
        widespread = min(result.severity, result.relative_l1_error or 0.0) > growth * at_hand
        return widespread or result.severity > limits.GROWTH_IF_SPARSE * at_hand

    def _level(self, keys: list[Key]) -> float:
        """Return the largest error among these tensors, which is what they can pass on.

        A few huge activations hide the other elements' error from the L2 norm, until a normalisation brings it out
        again. So the L1 norm counts too.
        """
        level = 0.0
        for key in keys:
            result = self._results[key]
            if result.failed and not _has_a_size(result) and key not in self.accumulated:
                return math.inf
            level = max(level, result.severity, result.relative_l1_error or 0.0)
        return level

    def _shrinkage(self, output: Key, inputs: list[Key]) -> float:
        """Return by what factor a module's output is smaller than its input.

        An activation such as ReLU keeps the absolute error and drops signal, which raises the relative error that much.
        """
        after = self._results[output]
        shrinkage = (
            share(before.base_norm or 0.0, after.base_norm or 0.0)
            for before in map(self._results.__getitem__, inputs)
            if before.base_shape == after.base_shape
        )
        return min(max(shrinkage, default=0.0), limits.MOST_GROWTH_BY_SHRINKING)


def _has_a_size(result: TensorComparison) -> bool:
    """Tell whether the error is a true measure. Statistics give only a lower bound, and indices none."""
    return result.evidence in (ComparedBy.VALUES, ComparedBy.SAMPLE) and not all(map(is_integer, result.dtypes))
