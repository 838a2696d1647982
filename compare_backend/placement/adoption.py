"""Makes the lender's modules the borrower's. The few that the borrower recorded are numbered in their own way."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find_rows, group, pick
from compare_backend.placement.ancestry import Ancestry
from compare_backend.placement.moving import STAYS, Moves
from compare_backend.placement.orders import Order, unplaced_sites
from compare_backend.profiles.profile import OperatorCalls, Placement, Profile
from compare_backend.profiles.routing import with_modules
from compare_backend.trees.modules import NO_MODULE, class_of


def with_modules_of(own: Profile, lender: Profile, plans: Sequence[tuple[Order, Moves]]) -> tuple[Profile, np.ndarray]:
    """And the new row of each of its old modules. The lender's keep theirs."""
    lent, twins = lender.modules, _twins(own, lender, plans)
    places = {place: row for row, place in enumerate(zip(lent.parent.tolist(), lent.frame.tolist(), strict=True))}
    works = np.isin(np.arange(len(own.modules)), own.sites.module[~unplaced_sites(own)])
    rows, added, parents = [NO_MODULE], list[int](), []
    for module, (parent, frame) in enumerate(zip(own.modules.parent.tolist(), own.modules.frame.tolist(), strict=True)):
        if module == NO_MODULE:
            continue
        outer = rows[parent] if parent >= 0 else NO_MODULE
        row = twins.get(module, places.get((outer or -1, frame)))
        if row is None and works[module]:
            row = len(lent) + len(added)
            added.append(module)
            parents.append(outer or -1)
        rows.append(outer if row is None else row)  # the compiler's wrappers go

    scale = own.captured_steps / lender.captured_steps
    calls = {
        name: np.ceil(getattr(lent, name) * scale).astype(np.int64) for name in ("forward_calls", "backward_calls")
    }
    recorded = np.isin(np.arange(len(lent)), np.array(rows)[works]) | (lent.placement == Placement.RANGE)
    recorded[NO_MODULE] = True
    lent = replace(lent, placement=np.where(recorded, lent.placement, np.int8(Placement.BORROWED)), **calls)
    kept = replace(own.modules.take(np.array(added, np.int64)), parent=np.array(parents, np.int64))
    row_of = np.array(rows)
    return replace(with_modules(own, row_of), modules=lent.concat([lent, kept]), has_model=True), row_of


def with_operators_of(own: Profile, lender: Profile) -> Profile:
    """The calls whose work has moved go. The lender's come uncounted, since modules are paired by their shapes."""
    calls, sites = own.operator_calls, own.sites
    stayed = sites.take(sites.placement < Placement.BORROWED)
    remains = find_rows([stayed.module, stayed.operator], [calls.module, calls.name]) >= 0
    launched = np.isin(calls.name, np.concatenate([sites.operator, sites.top_operator, sites.leaf]))
    lent = lender.operator_calls.take(own.modules.placement[lender.operator_calls.module] == Placement.BORROWED)
    uncounted = replace(lent, calls=np.zeros_like(lent.calls))
    return replace(own, operator_calls=OperatorCalls.concat([calls.take(remains | ~launched), uncounted]))


def _twins(own: Profile, lender: Profile, plans: Sequence[tuple[Order, Moves]]) -> dict[int, int]:
    """For a recorded module, the lender's module of its class in which most of its work found partners."""
    classes = [profile.map_text(profile.modules.frame, class_of, object) for profile in (own, lender)]
    paths = [Ancestry(profile.modules.parent).paths for profile in (own, lender)]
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
