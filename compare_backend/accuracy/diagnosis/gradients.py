"""Judges the gradients, and follows their error through the backward pass to where it begins."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

from compare_backend.accuracy.checks.comparison import Evidence, Status, TensorComparison, gate, percent
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.checks.precision import Precision, coarsest
from compare_backend.accuracy.diagnosis.case import Case, Results
from compare_backend.accuracy.diagnosis.origins import Origin
from compare_backend.accuracy.dumps.dump import ROOT_KEY, Call, CallNode, Key, Role
from compare_backend.accuracy.limits import IN_GRADIENTS

BACKWARD = (Role.OUTPUT_GRADIENT, Role.INPUT_GRADIENT, Role.GRADIENT)
_GRADIENT_TO_FORWARD_ERROR = 10.0
_MOST_GRADIENT_ROUNDING = 0.3
_NOISE_IN_EPSILONS, _MOST_NOISE = 16, 0.01  # as shares of the median gradient
_GROWTH = 6.0  # sums that cancel, as a softmax's or a norm's do, magnify an error more than the forward pass does
_GROWTH_AFTER_A_FAULT = 30.0


def gate_gradients(case: Case) -> None:
    """The backward pass rounds in every format that the forward pass used, and magnifies its rounding."""
    forward = [row for key, row in case.results.items() if key.role in (Role.INPUT, Role.OUTPUT)]
    used = [{row.dtypes[side] for row in forward if row.judged} for side in (0, 1)]
    drift = 0.0
    if not any(row.failed for row in forward):
        drift = _GRADIENT_TO_FORWARD_ERROR * max((row.severity for row in forward), default=0.0)
    examined = {key: row for key, row in case.examined.items() if key.role in BACKWARD}
    typical = {role: _typical_size(examined, role) for role in BACKWARD}
    for key, result in examined.items():
        precisions = [coarsest(dtype, *others) for dtype, others in zip(result.dtypes, used, strict=True)]
        limit = min(max(IN_GRADIENTS * max(precisions).rounding, drift), _MOST_GRADIENT_ROUNDING)
        case.results[key] = gate(result, limit, case.options)
        by_default = result.passed and result.verification is None and case.options.max_relative_error is None
        if case.results[key].failed and by_default and _is_noise(result, typical[key.role], precisions):
            case.results[key] = replace(result, status=Status.PASS, reason="zero on both sides, apart from rounding")


def trace_gradients(case: Case) -> bool:
    """Adds the backward pass's origins, if it began from a right forward pass. Returns whether it could be followed."""
    followed = any(key.role is Role.OUTPUT_GRADIENT and row.judged for key, row in case.results.items())
    if not (followed and case.paired.tree) or any(row.failed for key, row in case.results.items() if key.role.forward):
        return False
    tracer = _Tracer(case)
    tracer.visit(case.paired.tree, 0.0)
    tracer.check_parameters()
    return True


def could_be_magnified(origin: Origin, module: str, result: TensorComparison) -> bool:
    """Code between a module's children, such as attention's softmax, can magnify the rounding that reaches it."""
    between_children = origin.key.role is Role.OUTPUT_GRADIENT and origin.key.call.module != module
    reach = min(_GROWTH_AFTER_A_FAULT * origin.inherited_error, _MOST_GRADIENT_ROUNDING)
    return between_children and result.severity < reach


def describe_gradient(key: Key, owner: str) -> str:
    """The subject of a sentence about the owner."""
    if key.role is Role.GRADIENT:
        return f"The gradient of its {key.name.removeprefix(f'{owner}.')}"
    if key.role is Role.INPUT_GRADIENT:
        return "The gradient that it sends back"
    if key.call.module == owner:
        return "The gradient that the loss sends it, which depends on the labels too,"
    return f"The gradient that its own code sends to {key.call.module.removeprefix(f'{owner}.') or ROOT_KEY}"


def cancellation(case: Case, key: Key) -> float:
    """A bias's gradient sums its module's output gradient over all tokens. What cancels there leaves its error."""
    total, terms = case.examined[key], case.examined.get(Key(key.call, Role.OUTPUT_GRADIENT))
    if len(total.base_shape or ()) != 1 or not (total.base_norm and terms and terms.base_norm and terms.base_shape):
        return 1.0
    return max(terms.base_norm * math.sqrt(math.prod(terms.base_shape) / terms.count) / total.base_norm, 1.0)


class _Tracer:
    """A module's own code makes its inputs' and parameters' gradients, and those of its children's outputs."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._keys: dict[tuple[Call, Role], list[Key]] = defaultdict(list)
        for key, result in case.results.items():
            if result.judged:
                self._keys[key.call, key.role].append(key)
        self._at_hand: dict[str, float] = {}  # by module, over all its calls
        self._drift: dict[str, float] = defaultdict(float)
        self._growth = _GROWTH

    def visit(self, node: CallNode, arriving: float) -> float:
        """Returns the largest error that leaves the call."""
        module, received = node.call.module, self._keys[node.call, Role.OUTPUT_GRADIENT]
        near = [node.call, *(child.call for child in node.children)]
        drift = max(self._level(self._keys[call, role]) for call in near for role in (Role.INPUT, Role.OUTPUT))
        self._drift[module] = max(self._drift[module], drift)
        if node is self._case.paired.tree:  # the loss has no module, so the model answers for it
            for key in received:
                self._check(key, module, 0.0)
        at_hand = self._level(received) if received else arriving
        for child in reversed(node.children):
            for key in self._keys[child.call, Role.OUTPUT_GRADIENT]:
                self._check(key, module, at_hand)
            at_hand = max(at_hand, self.visit(child, at_hand))
        self._at_hand[module] = max(self._at_hand.get(module, 0.0), at_hand)
        sent = self._keys[node.call, Role.INPUT_GRADIENT]
        for key in sent:
            self._check(key, module, at_hand)
        return max(self._level(received), self._level(sent)) if sent else at_hand

    def check_parameters(self) -> None:
        for key in (key for key in self._case.results if key.role is Role.GRADIENT):
            module = key.call.module
            while module and module not in self._at_hand:  # its caller used it without calling it
                module = module.rpartition(".")[0]
            users = [module, *self._case.facts[1].holders.get(key.name, ())]
            at_hand = max(self._at_hand.get(user, 0.0) for user in users)
            self._check(key, module, at_hand * cancellation(self._case, key), spreads=False)

    def _check(self, key: Key, module: str, at_hand: float, spreads: bool = True) -> None:
        result, drift = self._case.results[key], self._drift[module]
        if not result.failed or at_hand == math.inf:
            return
        error = result.severity
        if drift and self._case.fails_only_by_size(key):
            # Rounding that moves an input across a ReLU's corner, or changes a maximum, is wholly wrong in few places.
            error = min(error, result.relative_l1_error or error)
            if error <= (result.limit or 0.0):
                return
        underflow = share(self._case.precision.smallest_step, _rms(result)[0] or math.inf)
        if error > self._growth * max(at_hand, drift, underflow):
            wrong = f"is off by {percent(result.severity)}" if _has_size(result) else f"is wrong ({result.reason})"
            given = f"off by {percent(max(at_hand, drift))}" if at_hand or drift else "identical"
            reason = f"{describe_gradient(key, module)} {wrong}, while what came before it is {given}"
            self._case.blame.origins.setdefault(module, Origin(key, at_hand, True, reason))
            self._growth = _GROWTH_AFTER_A_FAULT if spreads else self._growth

    def _level(self, keys: list[Key]) -> float:
        rows = map(self._case.results.__getitem__, keys)
        return max((max(row.severity, row.relative_l1_error or 0.0) for row in rows), default=0.0)


def _has_size(result: TensorComparison) -> bool:
    return 0 < result.severity < math.inf and result.evidence in (Evidence.VALUES, Evidence.SAMPLE)


def _typical_size(results: Results, role: Role) -> float:
    sizes = [size for key, result in results.items() if key.role is role and (size := _rms(result)[0])]
    return median(sizes) if sizes else 0.0


def _is_noise(result: TensorComparison, typical: float, precisions: list[Precision]) -> bool:
    """Some gradients, such as an attention key's bias, are zero in exact arithmetic, so two runs share no digit."""
    floors = (noise_floor(typical, precision) for precision in precisions)
    return all(size is not None and size < floor for size, floor in zip(_rms(result), floors, strict=True))


def noise_floor(typical: float, precision: Precision) -> float:
    return min(_NOISE_IN_EPSILONS * precision.epsilon, _MOST_NOISE) * typical


def _rms(result: TensorComparison) -> list[float | None]:
    norms = (result.base_norm, result.comparison_norm)
    return [None if norm is None else norm / math.sqrt(result.count) for norm in norms]
