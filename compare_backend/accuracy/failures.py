"""Orders the tensors that fail, finds the patterns that make one finding of many, and counts missing tensors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from statistics import median

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import Status, TensorComparison
from compare_backend.accuracy.discovery import natural_order
from compare_backend.accuracy.dumps.dump import CallNode, Key, TensorRole
from compare_backend.accuracy.notices import CommonFactor, NonFiniteGradients
from compare_backend.accuracy.outcome import TensorFailure
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.model.notice import Notice

_GRADIENT = re.compile(r"(?:^|[./_])grad(?:s|ients?)?(?:$|[./_])")
_LAYER = re.compile(r"(?<=[./])\d+(?=[./])|^\d+(?=[./])")
_FEWEST_SCALED = 3

Results = Mapping[Key, TensorComparison]


def failures_in_order(paired: PairedDumps, results: Results) -> list[TensorFailure]:
    """List the failures, largest error first, but led by the one that probably caused the others.

    That is the first gradient with a NaN or, in plain files, the first tensor that fails.
    """
    failed = [key for key, result in results.items() if result.failed]
    names = [result.name for result in results.values() if result.judged]
    by_name = names == sorted(names, key=natural_order)  # then only their numbers tell of an order
    patterns, first = _common_factors(results, failed), None
    if paired.tree is None:
        first = next((key for key in failed if not by_name or any(map(str.isdigit, key.name))), None)
    non_finite = [key for key in failed if results[key].unmatched_non_finite]
    if non_finite and all(key.role is TensorRole.GRADIENT or _is_named_gradient(paired, key) for key in non_finite):
        first = _first_in_backward(non_finite, results, paired.tree, by_name)
        patterns |= dict.fromkeys(non_finite, NonFiniteGradients(first.name, len(non_finite) - 1))
    rows = {key: row for row, key in enumerate(results)}
    failed.sort(key=lambda key: (key != first, -results[key].severity))
    return [TensorFailure(results[k].name, k.call.module, results[k].reason, rows[k], patterns.get(k)) for k in failed]


def count_missing(paired: PairedDumps, results: Results) -> int:
    """Count the outputs, parameters' gradients and plain tensors that the base has and the comparison lacks.

    A missing intermediate does not count if a later output was compared, since any error in it would show there.
    """
    plain = paired.base.from_loose_files
    missing = [key for key, result in results.items() if result.status is Status.ONLY_BASE]
    if paired.base.tree is None:
        return len(missing)
    compared = [key for key, result in results.items() if result.judged and key not in plain]
    tree = paired.rename.tree(paired.base.tree)
    outer = {tree.call} | {child.call for child in tree.children if tree.call.number < 0}
    ends = {node.call: moment for moment, (node, ended) in enumerate(tree.walk()) if ended}
    last = max((ends.get(key.call, -1) for key in compared if key.role is TensorRole.OUTPUT), default=-1)
    went_back = any(not key.role.forward for key in compared)

    def is_intermediate(key: Key) -> bool:
        if key.role.of_parameter or key in plain or (key.role is TensorRole.OUTPUT and key.call in outer):
            return False
        return ends.get(key.call, last + 1) <= last and (key.role.forward or went_back)

    return sum(not is_intermediate(key) for key in missing)


def _is_named_gradient(paired: PairedDumps, key: Key) -> bool:
    """Tell whether a tensor of a plain file is a gradient, going by its own name or its file's."""
    is_plain = paired.tree is None or key in paired.comparison.from_loose_files
    return is_plain and bool(_GRADIENT.search(f"{paired.comparison.title}/{key.name}"))


def _first_in_backward(keys: list[Key], results: Results, tree: CallNode | None, by_name: bool) -> Key:
    """Return the gradient among `keys` that the backward pass made first, which is the one nearest to the loss.

    A recording has the order of calls. A plain file lists parameters in forward order, in backward order, or sorted by
    name (`by_name`), in which case layer numbers and the kinds of layers decide.
    """
    starts = {node.call.module: moment for moment, (node, ended) in enumerate(tree.walk() if tree else ()) if not ended}

    def depth(key: Key) -> tuple[float, ...]:
        kind, layer = results[key].op_type, _LAYER.search(key.name)
        if kind == "embedding":
            return (-1,)
        within = kind.startswith("mlp"), kind in ("mlp_down", "attention_out")
        return int(layer[0]) if layer else float("inf"), *(within if by_name else ())

    if all(key.call.module in starts for key in keys):
        return max(keys, key=lambda key: starts[key.call.module])
    numbered = [int(layer[0]) for key in results if (layer := _LAYER.search(key.name))]
    if numbered and numbered[0] > numbered[-1]:  # hooks saved them as they arrived
        return keys[0]
    return max(reversed(keys), key=depth) if by_name else keys[-1]


def _common_factors(results: Results, failed: list[Key]) -> dict[Key, Notice]:
    """Find groups of tensors that are right but for one factor, as a loss scale or a wrong average leaves them."""
    factors = {key: factor for key in failed if (factor := results[key].sole_factor) is not None}
    compared = sum(result.judged for result in results.values())
    patterns: dict[Key, Notice] = {}
    while len(factors) >= _FEWEST_SCALED:
        middle = sorted(factors.values())[len(factors) // 2]
        reach = min(limits.SAME_FACTOR * abs(middle), abs(middle - 1) / limits.GROWTH)
        alike = {key: factors.pop(key) for key in list(factors) if abs(factors[key] - middle) <= reach}
        if len(alike) >= _FEWEST_SCALED:
            patterns |= dict.fromkeys(alike, CommonFactor(median(alike.values()), len(alike), compared))
    return patterns
