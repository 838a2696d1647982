"""Pairs the single operator calls of two runs, for the sheets that list them one by one."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import count_by, group, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest, subtree_sums
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.trees.pair import TreePair
from compare_backend.trees.sequences import align, interleave
from compare_backend.trees.tree import Operators


class AlignedOperators(Frozen):
    spans: Both[np.ndarray]  # row by row; -1 on the side that lacks the call
    operators: Both[Operators]


class OperatorAligner:
    """Aligns operator calls within one scope at a time: a step, a module call or a parent operator."""

    def __init__(self, pair: TreePair, by_shape: bool) -> None:
        self._pair = pair
        self._required = _joined(pair.operator_keys, pair.shapes) if by_shape else pair.operator_keys
        in_pass = _joined(_joined(self._required, both(lambda side: pair[side].backward)), pair.module_rows)
        self._levels = [_joined(in_pass, pair.shapes), in_pass, self._required]

    def rows(self, spans: Both[np.ndarray], scopes: Both[np.ndarray]) -> tuple[Both[np.ndarray], np.ndarray]:
        """Put the given calls side by side, ordered by scope. Return the rows, and the scope of each."""
        order = both(lambda side: np.argsort(scopes[side], kind="stable"))
        spans, scopes = both(lambda side: spans[side][order[side]]), both(lambda side: scopes[side][order[side]])
        partner = np.full(len(spans[0]), -1)
        keys = [both(lambda side, level=level: level[side][spans[side]]) for level in self._levels]  # type: ignore[misc]
        required = both(lambda side: keys[-1][side].tolist())
        shared = np.intersect1d(*scopes)
        bounds = [np.searchsorted(scopes[side], shared, edge).tolist() for side in SIDES for edge in ("left", "right")]
        for start, stop, other_start, other_stop in zip(*bounds, strict=True):
            if required[0][start:stop] == required[1][other_start:other_stop]:
                partner[start:stop] = range(other_start, other_stop)
            else:
                found = align([(first[start:stop], second[other_start:other_stop]) for first, second in keys])
                partner[start:stop] = np.where(found >= 0, found + other_start, -1)
        left, right = interleave(partner, len(spans[1]))
        scope = np.maximum(pick(scopes[0], left, -2), pick(scopes[1], right, -2))
        by_scope = np.argsort(scope, kind="stable")
        return (pick(spans[0], left[by_scope]), pick(spans[1], right[by_scope])), scope[by_scope]

    def top_level(self, steps: Both[np.ndarray], max_kernels: int | None) -> AlignedOperators:
        """Align the outermost operators step by step.

        `steps` has each span's step, or -2 to leave it out. A pair that launches more than `max_kernels` is split into
        the operators inside it.
        """
        tops = both(lambda side: self._pair[side].top_operators.spans)
        tops = both(lambda side: tops[side][steps[side][tops[side]] > -2])
        spans, _ = self.rows(tops, both(lambda side: steps[side][tops[side]]))
        if max_kernels is None:
            return AlignedOperators(spans, both(lambda side: self._pair[side].top_operators))
        spans, split = self._descend(spans, max_kernels)

        def divided(side: int) -> Operators:
            tree = self._pair[side]
            listed = np.zeros(len(tree.parent), bool)
            listed[tree.top_operators.spans] = True
            listed[spans[side][spans[side] >= 0]] = True
            return tree.divided(nearest(tree.parent, listed))

        operators = both(divided)
        # An operator that was split stays as a row only for what it launched or allocated itself.
        keeps_something = np.zeros(len(split), bool)
        for side in SIDES:
            allocating = pick(operators[side].of_span, self._pair[side].allocator)
            keeps_something |= np.isin(spans[side], np.concatenate([operators[side].of_work, allocating]))
        return AlignedOperators(both(lambda side: spans[side][~split | keeps_something]), operators)

    def _descend(self, spans: Both[np.ndarray], max_kernels: int) -> tuple[Both[np.ndarray], np.ndarray]:
        """Insert below each pair with too many kernels the aligned operators inside it.

        Also flag the pairs so split.
        """
        above = [np.where(tree.is_operator, pick(tree.innermost_operator, tree.parent), -1) for tree in self._pair]
        kernels = [subtree_sums(tree.parent, count_by(tree.trace.work.launch, len(tree.parent))) for tree in self._pair]
        has_children = [count_by(parents, len(parents)) > 0 for parents in above]
        split, fresh = np.zeros(len(spans[0]), bool), np.ones(len(spans[0]), bool)
        while True:
            splitting = fresh & (np.maximum(*(pick(kernels[side], spans[side]) for side in SIDES)) > max_kernels)
            splitting &= pick(has_children[0], spans[0], False) & pick(has_children[1], spans[1], False)
            if not splitting.any():
                return spans, split
            children, scopes = [], []
            for side in SIDES:
                row_of = np.full(len(above[side]), -1)
                row_of[spans[side][splitting]] = np.flatnonzero(splitting)
                children.append(np.flatnonzero(pick(row_of, above[side]) >= 0))
                scopes.append(row_of[above[side][children[side]]])
            inner, after = self.rows((children[0], children[1]), (scopes[0], scopes[1]))
            spans = np.insert(spans[0], after + 1, inner[0]), np.insert(spans[1], after + 1, inner[1])
            split = np.insert(split | splitting, after + 1, False)
            fresh = np.insert(np.zeros(len(fresh), bool), after + 1, True)


def _joined(first: Both[np.ndarray], second: Both[np.ndarray]) -> Both[np.ndarray]:
    ids = group(np.concatenate(first), np.concatenate(second))[0]
    return ids[: len(first[0])], ids[len(first[0]) :]
