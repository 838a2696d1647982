"""Gives a run the source's tree of modules, and fits in the few modules that the run recorded itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find_rows, group, pick
from compare_backend.placement.moving import STAYS, Moves
from compare_backend.placement.orders import Order, unplaced_sites
from compare_backend.profiles.building.routing import with_modules
from compare_backend.profiles.profile import OperatorCalls, Placement, Profile
from compare_backend.trees.modules import NO_MODULE, class_of


class Ancestry:
    """Answers which module of a tree is inside which."""

    def __init__(self, parents: np.ndarray) -> None:
        self.paths: list[tuple[int, ...]] = [()]  # per module, from its root down to itself
        for module, parent in enumerate(parents.tolist()[1:], 1):
            self.paths.append((*(self.paths[parent] if parent >= 0 else ()), module))

    def common_parent(self, modules: Iterable[int]) -> int:
        """The innermost module that is or calls each of them."""
        levels = zip(*(self.paths[module] for module in modules), strict=False)
        return next((level[0] for level in reversed(list(levels)) if len(set(level)) == 1), NO_MODULE)

    def holds(self, outer: int, inner: int) -> bool:
        """Whether `inner` is `outer` or is called within it. NO_MODULE contains everything."""
        return outer == NO_MODULE or outer in self.paths[inner]


def with_modules_of(own: Profile, source: Profile, plans: Sequence[tuple[Order, Moves]]) -> tuple[Profile, np.ndarray]:
    """The run with the source's modules, and the new row of each module that it had.

    The source's modules keep their rows. A recorded module that has work, but no counterpart there, is appended.
    """
    theirs, twins = source.modules, _twins(own, source, plans)
    places = {place: row for row, place in enumerate(zip(theirs.parent.tolist(), theirs.frame.tolist(), strict=True))}
    works = np.isin(np.arange(len(own.modules)), own.sites.module[~unplaced_sites(own)])
    rows, added, parents = [NO_MODULE], list[int](), []
    for module, (parent, frame) in enumerate(zip(own.modules.parent.tolist(), own.modules.frame.tolist(), strict=True)):
        if module == NO_MODULE:
            continue
        outer = rows[parent] if parent >= 0 else NO_MODULE
        row = twins.get(module, places.get((outer or -1, frame)))
        if row is None and works[module]:
            row = len(theirs) + len(added)
            added.append(module)
            parents.append(outer or -1)
        rows.append(outer if row is None else row)  # the compiler's wrappers go

    scale = own.captured_steps / source.captured_steps
    calls = {
        name: np.ceil(getattr(theirs, name) * scale).astype(np.int64) for name in ("forward_calls", "backward_calls")
    }
    recorded = np.isin(np.arange(len(theirs)), np.array(rows)[works]) | (theirs.placement == Placement.RANGE)
    recorded[NO_MODULE] = True
    theirs = replace(theirs, placement=np.where(recorded, theirs.placement, np.int8(Placement.BORROWED)), **calls)
    kept = replace(own.modules.take(np.array(added, np.int64)), parent=np.array(parents, np.int64))
    row_of = np.array(rows)
    return replace(with_modules(own, row_of), modules=theirs.concat([theirs, kept]), has_model=True), row_of


def with_operators_of(own: Profile, source: Profile) -> Profile:
    """Replace the operator calls whose work has moved by the source's operator calls.

    The source's are entered with a count of zero. They are needed only because modules pair by their operators' shapes.
    """
    calls, sites = own.operator_calls, own.sites
    stayed = sites.take(sites.placement < Placement.BORROWED)
    remains = find_rows([stayed.module, stayed.operator], [calls.module, calls.name]) >= 0
    launched = np.isin(calls.name, np.concatenate([sites.operator, sites.top_operator, sites.leaf]))
    theirs = source.operator_calls.take(own.modules.placement[source.operator_calls.module] == Placement.BORROWED)
    uncounted = replace(theirs, calls=np.zeros_like(theirs.calls))
    return replace(own, operator_calls=OperatorCalls.concat([calls.take(remains | ~launched), uncounted]))


def _twins(own: Profile, source: Profile, plans: Sequence[tuple[Order, Moves]]) -> dict[int, int]:
    """Map each module that the run recorded to the source's module of that class that holds most of its partners."""
    classes = [profile.map_text(profile.modules.frame, class_of, object) for profile in (own, source)]
    paths = [Ancestry(profile.modules.parent).paths for profile in (own, source)]
    recorded = np.concatenate([own.sites.module[order.site] for order, _ in plans])
    found = np.concatenate([moves.module for _, moves in plans])
    alike, first = group(recorded, found)
    times = np.bincount(alike, np.concatenate([order.time + 1 for order, _ in plans]))
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    for module, partner, time in zip(recorded[first], pick(found, first), times, strict=True):
        for outer in paths[0][module] if partner != STAYS else ():
            votes[outer].update(
                {twin: time for twin in paths[1][partner][::-1] if classes[1][twin] == classes[0][outer]}
            )
    return {module: counted.most_common(1)[0][0] for module, counted in votes.items() if counted}
