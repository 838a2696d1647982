"""Finds the routers of a mixture of experts, and measures for each token how close the router's choice was."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from compare_backend.accuracy.checks.comparison import ComparedBy, TensorComparison
from compare_backend.accuracy.dumps.dump import CallNode, Key, ModuleCall, TensorRole
from compare_backend.accuracy.dumps.sampling import stride_of
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.accuracy.tensors import widen
from compare_backend.model.frozen import Frozen

_ROUTER = re.compile(r"rout|gat(e|ing)", re.IGNORECASE)
_MOST_CHOSEN = 8  # experts for one token


class Routing(Frozen):
    """One call of a module that holds a router. The arrays have an entry for each token."""

    node: CallNode
    router: str
    scores: Key
    router_chooses: bool  # else it only scores, and the module's own code chooses
    closest: np.ndarray  # the smallest gap between two of the best scores
    largest: np.ndarray  # the magnitude of the best scores
    moved: np.ndarray  # the largest difference between the runs in one score
    given: np.ndarray | None  # the relative error of the module's input
    made: np.ndarray | None  # and of its output

    @cached_property
    def calls(self) -> set[ModuleCall]:
        return {node.call for node, _ in self.node.walk()}

    def near_ties(self, epsilon: float) -> np.ndarray:
        """Whether two of a token's best scores are no further apart than the runs' rounding."""
        return self.closest <= 2 * self.moved + epsilon * self.largest


def find_routings(
    tree: CallNode, pairs: Mapping[Key, Pair], rows: Mapping[Key, TensorComparison], classes: Mapping[str, str]
) -> Iterator[Routing]:
    """Yield each call of a module that holds a router.

    A router has "rout" or "gate" in its name or class. Unlike a gated MLP's gate, it gives fewer numbers for a token
    than it gets.
    """
    outputs_of = defaultdict(list)
    for key, pair in pairs.items():
        if pair.base and pair.comparison and key.role is TensorRole.OUTPUT:
            outputs_of[key.call].append(key)
    for node, ended in tree.walk():
        for child in () if ended else node.children:
            name, given = child.call.module, pairs.get(Key(child.call, TensorRole.INPUT))
            if not (_ROUTER.search(f"{name.rpartition('.')[2]} {classes.get(name)}") and given and given.base):
                continue
            outputs = [key for inner, ends in child.walk() if ends for key in outputs_of[inner.call]]
            widths = {
                key: record.shape[-1]
                for key in outputs
                if (record := pairs[key].base) and record.load and len(record.shape) > 1
                if rows[key].evidence is ComparedBy.VALUES and not rows[key].of_integers
                if 1 < record.shape[-1] < math.prod(given.base.shape[-1:])
            }
            if widths:
                scores = max(widths, key=widths.__getitem__)
                closest, largest, moved = _scores(pairs[scores])
                before, after = (
                    _token_errors(pairs.get(Key(node.call, role)), len(closest))
                    for role in (TensorRole.INPUT, TensorRole.OUTPUT)
                )
                chooses = any(rows[key].of_integers for key in outputs)
                yield Routing(node, name, scores, chooses, closest, largest, moved, before, after)


@np.errstate(all="ignore")
def _scores(pair: Pair) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays `closest`, `largest` and `moved` of a `Routing`, from both runs' scores."""
    assert pair.base and pair.base.load and pair.comparison and pair.comparison.load
    base, comparison = (
        widen(load().values()).reshape(-1, pair.base.shape[-1]) for load in (pair.base.load, pair.comparison.load)
    )
    best = -np.sort(-base, axis=1)[:, : _MOST_CHOSEN + 1]
    return (-np.diff(best, axis=1)).min(axis=1), np.abs(best).max(axis=1), np.abs(comparison - base).max(axis=1)


@np.errstate(all="ignore")
def _token_errors(pair: Pair | None, tokens: int) -> np.ndarray | None:
    """Return a pair's relative error for each token, or None if its elements cannot be assigned to tokens."""
    if not (pair and pair.base and pair.base.load and pair.comparison and pair.comparison.load):
        return None
    stored = pair.base.load(), pair.comparison.load()
    if any(tensor.problem for tensor in stored):
        return None
    size = math.prod(pair.base.shape)
    base, comparison = (widen(tensor.values()).reshape(-1) for tensor in stored)
    stride = stride_of(size, len(base)) if pair.base.sampled else 1
    if not stride or not size or size % tokens or len(base) != len(comparison):
        return None
    token = np.arange(len(base)) * stride // (size // tokens)
    error, norm = (np.bincount(token, values**2, tokens) for values in (comparison - base, base))
    return np.sqrt(np.nan_to_num(error / np.maximum(norm, np.finfo(float).tiny), nan=np.inf))
