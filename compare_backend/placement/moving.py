"""Rewrites a profile's sites and costs, once each kernel's module has been decided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Columns, Interner, column, find_rows, group, pick, text_column
from compare_backend.placement.orders import Order
from compare_backend.profiles.profile import Placement, PossibleModules, Profile

STAYS = -1
ModuleSets = Interner[frozenset[int]]  # numbers the sets of possible modules; 0 is the empty set


class Moves(Columns):
    """Where each kernel of an order goes. A kernel that is given no operator keeps its own."""

    module: np.ndarray = column(np.int32, STAYS)
    backward: np.ndarray = column(np.bool_)
    possible: np.ndarray = column(np.int32)  # the kernel's other possible modules, as an id in `ModuleSets`
    operator: np.ndarray = text_column()
    shapes: np.ndarray = text_column()
    calls: np.ndarray = column(np.int32, 1)


def moved(profile: Profile, plans: Sequence[tuple[Order, Moves]], module_sets: ModuleSets, how: Placement) -> Profile:
    """The profile with these moves made. Moved work gets new sites, and sites that are left empty are dropped."""
    old, costs = profile.sites, profile.costs
    moves, source = Moves.concat([own for _, own in plans]), np.concatenate([order.site for order, _ in plans])
    changed = np.flatnonzero((moves.module != STAYS) | (moves.possible > 0))
    keys = source, moves.module, moves.backward, moves.possible, moves.operator, moves.shapes
    alike, first = group(*(key[changed] for key in keys))
    target = source.copy()
    target[changed] = len(old) + alike
    site, calls, done = costs.site.copy(), costs.calls.copy(), 0
    for order, own in plans:
        site[order.rows] = target[done : done + len(own)]
        calls[order.rows] = np.where((own.module != STAYS) & (own.operator > 0), own.calls, calls[order.rows])
        done += len(own)
    _follow_into_later_steps(profile, site)

    new, to = old.take(source[changed[first]]), moves.take(changed[first])
    goes, renamed = to.module != STAYS, (to.module != STAYS) & (to.operator > 0)
    new = replace(
        new,
        module=np.where(goes, to.module, new.module),
        backward=np.where(goes, to.backward, new.backward),
        placement=np.where(goes, np.int8(how), new.placement),
        operator=np.where(renamed, to.operator, new.operator),
        shapes=np.where(renamed, to.shapes, new.shapes),
    )
    used = np.bincount(site, minlength=len(old) + len(new)) > 0
    row, sets = np.cumsum(used, dtype=np.int32) - 1, module_sets.values()
    possible = [
        (row[len(old) + place], module)
        for place in np.flatnonzero(to.possible).tolist()
        for module in sorted(sets[to.possible[place]] - {new.module[place]})
    ]
    sites, modules = np.array(possible, np.int32).reshape(-1, 2).T
    return replace(
        profile,
        sites=old.concat([old, new]).take(used),
        costs=replace(costs, site=row[site], calls=calls),
        claims=PossibleModules(sites, modules),
    )


def _follow_into_later_steps(profile: Profile, site: np.ndarray) -> None:
    """Give a kernel's new site also to the row of costs for the time that it ran on into a later step."""
    costs = profile.costs
    strays = np.flatnonzero((costs.kernels == 0) & (costs.position >= 0))
    if len(strays):
        kernels = np.flatnonzero(costs.kernels > 0)
        keys = costs.site, costs.position
        found = pick(kernels, find_rows([key[kernels] for key in keys], [key[strays] for key in keys]))
        site[strays] = pick(site, found, site[strays])
