"""Follows the error through the forward pass, to tell the modules that cause it from those that pass it on.

A module's own code makes its outputs and its children's inputs, out of its inputs and its children's outputs. So each
tensor is held against the largest error that the code which made it had to hand.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from compare_backend.accuracy.checks.comparison import Evidence, TensorComparison
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.dumps.dump import Call, CallNode, Key, Role
from compare_backend.accuracy.tensors import is_integer

GROWTH = 3.0  # products and nonlinearities can double an error that they inherit
_GROWTH_WITHOUT_INPUTS = 4.0  # the caller's code and the module's may each have doubled it
_MOST_GROWTH_BY_SHRINKING = 12.0
# A fault, unlike rounding, has structure that trained models magnify. These apply only downstream of one.
_GROWTH_IF_SENSITIVE = 10.0
_GROWTH_IF_SPARSE = 20.0


@dataclass(frozen=True)
class Origin:
    key: Key  # the tensor that shows the error
    inherited_error: float  # the most that the module had to hand
    inputs_known: bool
    reason: str = ""  # a sentence without its full stop, where the figures above do not tell the story
    cause: str = ""  # likewise, for what is known to differ about the module
    also: tuple[str, ...] = ()  # its further faults, in later phases


@dataclass
class Blame:
    origins: dict[str, Origin] = field(default_factory=dict)  # by module; each one's first
    accumulated: set[Key] = field(default_factory=set)  # over one module's limit, but only through gradual rounding
    undecided: set[str] = field(default_factory=set)  # wrong modules, of which the dump does not say what ran before
    differing_inputs: list[Key] = field(default_factory=list)  # what the model itself was given

    def add(self, module: str, origin: Origin) -> None:
        """A module that already has an origin keeps it, and mentions this one."""
        earlier = self.origins.setdefault(module, origin)
        if earlier is not origin:
            self.origins[module] = replace(earlier, also=(*earlier.also, origin.cause or origin.reason))


def trace_origins(
    tree: CallNode, results: Mapping[Key, TensorComparison], tolerable: Container[Key], flipped: Container[Key]
) -> Blame:
    """`tolerable` are the failed tensors that would pass if their error turned out to have built up gradually.

    `flipped` ones are wrong because rounding flipped a routing choice, which spreads as a fault does but is none.
    """
    tracer = _Tracer(results, tolerable, flipped)
    tracer.visit(tree, 0.0, [], outermost=True)
    return tracer.blame


class _Tracer:
    def __init__(
        self, results: Mapping[Key, TensorComparison], tolerable: Container[Key], flipped: Container[Key]
    ) -> None:
        self.blame = Blame()
        self._results, self._tolerable, self._flipped = results, tolerable, flipped
        self._keys: dict[tuple[Call, Role], list[Key]] = defaultdict(list)
        for key, result in results.items():
            if result.judged:
                self._keys[key.call, key.role].append(key)
        self._op_types = {key.call.module: result.op_type for key, result in results.items()}
        self._faulted = False
        self._seen: set[tuple[float | None, ...]] = set()

    def visit(self, node: CallNode, arriving: float, previous: list[Key], outermost: bool = False) -> None:
        """`arriving` bounds the error of whatever the caller can have passed, and `previous` is its latest result."""
        module, inputs = node.call.module, self._keys[node.call, Role.INPUT]
        if outermost:
            self._accept_as_given(inputs)
        at_hand = self._level(inputs) if inputs else arriving
        parameters = self._keys[node.call, Role.PARAMETER]
        for key in parameters:
            self._check(key, module, 0.0, True)
        at_hand = max(at_hand, self._level(parameters))

        latest = inputs or previous
        produced = [self._level(self._keys[child.call, Role.OUTPUT]) for child in node.children]
        for place, child in enumerate(node.children):
            given = self._keys[child.call, Role.INPUT]
            # A call whose place is unknown may have followed any of its siblings.
            before = at_hand if child.placed else max(at_hand, *produced[:place], *produced[place + 1 :], 0.0)
            if outermost and not inputs and not place and child.placed:
                self._accept_as_given(given)
            else:
                for key in given:
                    self._check(key, module, before, bool(inputs), placed=child.placed)
            self.visit(child, before, latest)
            latest = self._keys[child.call, Role.OUTPUT]
            at_hand = max(at_hand, self._level(given), self._level(latest))

        for key in self._keys[node.call, Role.OUTPUT]:
            growth = GROWTH if inputs or node.children else _GROWTH_WITHOUT_INPUTS
            if not node.children:
                growth = max(growth, self._shrinkage(key, latest))
            placed = node.placed and all(child.placed for child in node.children)
            self._check(key, module, at_hand, bool(inputs), growth, placed)
            if not node.placed and not inputs and self._results[key].failed:
                self.blame.undecided.add(module)

    def _accept_as_given(self, keys: list[Key]) -> None:
        wrong = [key for key in keys if self._results[key].failed]
        self.blame.differing_inputs += wrong
        self._faulted |= bool(wrong)

    def _check(
        self, key: Key, module: str, at_hand: float, inputs_known: bool, growth: float = GROWTH, placed: bool = True
    ) -> None:
        result = self._results[key]
        # Equal figures mean the same tensor, which came by a route that the dump does not show, such as an attribute.
        figures = (result.base_norm, result.comparison_norm, result.relative_error)
        met_before = bool(result.relative_error) and figures in self._seen and key.role is not Role.PARAMETER
        self._seen.add(figures)
        if not result.failed:
            return
        if key in self._flipped:
            self._faulted = True
            return
        if met_before or not self._jumped(result, module, at_hand, growth, inputs_known):
            if not self._faulted and key in self._tolerable:
                self.blame.accumulated.add(key)
                return
            if self._faulted or not placed:
                return
        if (
            key.role is Role.INPUT and key.call.module == module == "" and not key.call.operator
        ):  # the loop's doing, between two calls
            self.blame.differing_inputs += [] if self._faulted else [key]
        else:
            self.blame.origins.setdefault(module, Origin(key, at_hand, inputs_known))
        self._faulted = True

    def _jumped(self, result: TensorComparison, module: str, at_hand: float, growth: float, inputs_known: bool) -> bool:
        if not _has_a_size(result):
            return not at_hand
        if result.count == 1:  # a lone number such as a loss has no other elements to average an error with
            growth = max(growth, _GROWTH_IF_SENSITIVE)
        if not self._faulted:
            return result.severity > growth * at_hand
        kind = self._op_types.get(module)  # softmax exponentiates an error
        if kind in ("attention", "attention_core") or (kind == "attention_out" and not inputs_known):
            growth = max(growth, _GROWTH_IF_SENSITIVE)
        # Growth in a few elements only is what a module's outlier channels do to an error that they are given.
        widespread = min(result.severity, result.relative_l1_error or 0.0) > growth * at_hand
        return widespread or result.severity > _GROWTH_IF_SPARSE * at_hand

    def _level(self, keys: list[Key]) -> float:
        """The error that these tensors can explain.

        A few huge activations hide everyone else's error from the L2 norm, until a normalisation brings it out again.
        The L1 norm keeps it in sight.
        """
        level = 0.0
        for key in keys:
            result = self._results[key]
            if result.failed and not _has_a_size(result) and key not in self.blame.accumulated:
                return math.inf
            level = max(level, result.severity, result.relative_l1_error or 0.0)
        return level

    def _shrinkage(self, output: Key, inputs: list[Key]) -> float:
        """An activation such as ReLU keeps the absolute error and drops signal, which raises the relative error."""
        after = self._results[output]
        shrinkage = (
            share(before.base_norm or 0.0, after.base_norm or 0.0)
            for before in map(self._results.__getitem__, inputs)
            if before.base_shape == after.base_shape
        )
        return min(max(shrinkage, default=0.0), _MOST_GROWTH_BY_SHRINKING)


def _has_a_size(result: TensorComparison) -> bool:
    """Statistics only bound an error from below, and a changed index or shape is as wrong as any other."""
    return result.evidence in (Evidence.VALUES, Evidence.SAMPLE) and not all(map(is_integer, result.dtypes))
