"""Routing choices that rounding flipped: a few tokens go to another expert, each on a near tie of the router's."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compare_backend.accuracy.checks.comparison import Evidence, TensorComparison
from compare_backend.accuracy.diagnosis.case import Case
from compare_backend.accuracy.diagnosis.origins import GROWTH
from compare_backend.accuracy.dumps.dump import Call, CallNode, Key, Role
from compare_backend.accuracy.dumps.sampling import stride_of
from compare_backend.accuracy.tensors import widen

_ROUTER = re.compile(r"rout|gat(e|ing)", re.IGNORECASE)
_MOST_CHOSEN = 8  # experts for one token


@dataclass(frozen=True)
class Routing:
    """One call of a module that holds a router."""

    node: CallNode
    router: str
    scores: Key
    router_chooses: bool  # else it only scores, and the module's own code chooses

    @property
    def calls(self) -> set[Call]:
        return {node.call for node, _ in self.node.walk()}


class Routings:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._keys: dict[tuple[Call, Role], list[Key]] = defaultdict(list)
        for key, pair in case.pairs.items():
            if pair.base and pair.comparison:
                self._keys[key.call, key.role].append(key)
        self.all = list(self._find(case.paired.tree)) if case.paired.tree else []
        self.flipped: dict[str, None] = {}  # routers, in order

    @property
    def modules(self) -> set[str]:
        return {call.module for routing in self.all for call in routing.calls}

    def flipped_tensors(self) -> set[Key]:
        """What lies within each call whose output is wrong only for tokens on a near tie."""
        results, flipped = self._case.results, set()
        troubled = {key.call for key, row in results.items() if key.role.forward and (row.failed or row.one_sided)}
        for routing in self.all if self._case.by_default else ():
            calls, call = routing.calls, routing.node.call
            if calls.isdisjoint(troubled):
                continue
            inside = [key for key in results if key.call in calls and key.role in (Role.INPUT, Role.OUTPUT)]
            inside = [key for key in inside if (key.call, key.role) != (call, Role.INPUT)]
            tied = self.near_ties(routing)
            given, made = (self._row_errors(Key(call, role), len(tied)) for role in (Role.INPUT, Role.OUTPUT))
            if made is None or given is None or not given.any():
                continue
            wrong = made > np.maximum(2 * self._case.precision.rounding, 2 * GROWTH * given)
            chose_otherwise = any(_is_another_choice(results[key]) for key in inside)
            if tied.any() and not (wrong & ~tied).any() and (wrong.any() or chose_otherwise):
                flipped.update(inside)
                self.flipped[routing.router] = None
        return flipped

    def near_ties(self, routing: Routing) -> np.ndarray:
        """For each token, whether two of its best scores are no further apart than the runs' rounding."""
        pair = self._case.pairs[routing.scores]
        assert pair.base and pair.base.load and pair.comparison and pair.comparison.load
        base, comparison = (
            widen(side().values()).reshape(-1, pair.base.shape[-1]) for side in (pair.base.load, pair.comparison.load)
        )
        best = -np.sort(-base, axis=1)[:, : _MOST_CHOSEN + 1]
        rounding = np.abs(comparison - base).max(axis=1) + self._case.precision.epsilon * np.abs(best).max(axis=1) / 2
        return (-np.diff(best, axis=1)).min(axis=1) <= 2 * rounding

    def _find(self, tree: CallNode) -> Iterator[Routing]:
        """A router is named like one, and gives fewer numbers for a token than it gets, unlike a gated MLP's gate."""
        classes, pairs = self._case.paired.classes, self._case.pairs
        for node, ended in tree.walk():
            for child in () if ended else node.children:
                name, given = child.call.module, pairs.get(Key(child.call, Role.INPUT))
                if not (_ROUTER.search(f"{name.rpartition('.')[2]} {classes.get(name)}") and given and given.base):
                    continue
                outputs = [key for inner, ends in child.walk() if ends for key in self._keys[inner.call, Role.OUTPUT]]
                widths = {
                    key: record.shape[-1]
                    for key in outputs
                    if (record := pairs[key].base) and record.load and len(record.shape) > 1
                    if self._case.examined[key].evidence is Evidence.VALUES and not self._case.examined[key].of_integers
                    if 1 < record.shape[-1] < math.prod(given.base.shape[-1:])
                }
                if widths:
                    chooses = any(self._case.examined[key].of_integers for key in outputs)
                    yield Routing(node, name, max(widths, key=widths.__getitem__), chooses)

    def _row_errors(self, key: Key, rows: int) -> np.ndarray | None:
        pair = self._case.pairs.get(key)
        if not (pair and pair.base and pair.base.load and pair.comparison and pair.comparison.load):
            return None
        size = math.prod(pair.base.shape)
        base, comparison = (widen(load().values()).reshape(-1) for load in (pair.base.load, pair.comparison.load))
        stride = stride_of(size, len(base)) if pair.base.sampled else 1
        if not stride or not size or size % rows or len(base) != len(comparison):
            return None
        row = np.arange(len(base)) * stride // (size // rows)
        error, norm = (np.bincount(row, values**2, rows) for values in (comparison - base, base))
        return np.sqrt(np.nan_to_num(error / np.maximum(norm, np.finfo(float).tiny), nan=np.inf))


def _is_another_choice(result: TensorComparison) -> bool:
    """Other indices, another number of tokens for an expert, or an expert that only one side called."""
    return result.one_sided or (result.failed and (result.of_integers or not result.shape_match))
