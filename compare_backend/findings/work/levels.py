"""Decides for each piece of device work whether it is compared by module, by operator or only by kernel.

Modules say most, but a trace may lack them, and a replayed graph hides even its operators.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.placement.caution import is_placed, unsure_modules
from compare_backend.placement.orders import hidden_sites
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement
from compare_backend.trees.modules import NO_MODULE

_UNPAIRED_SHARE = 0.5  # of device time; with more in modules that have no partner, operators are compared
_HIDDEN_MISMATCH = 0.1  # of device time; if one side hides this much more than the other, kernels are compared
_HIDDEN_SHARE = 0.5  # of device time; with more that has no operator or module, kernels are compared
_LOOSE_COPIES = 0.1  # of the time in copies; with more outside any operator, copies are compared by themselves
Ignores = Callable[[str], bool]


class Level(IntEnum):
    """What a site's work is compared by. The first three go from the most telling to the least."""

    MODULE = 0
    OPERATOR = 1
    KERNEL = 2
    COPIES = 3
    COMMUNICATION = 4
    IGNORED = 5


class Levels(Frozen):
    """The level of every site in both runs. `finest` is the most telling level that the two runs allow."""

    finest: Level
    of_site: Both[np.ndarray]
    unpaired_modules: Both[float]  # the share of each side's time in modules that the other lacks
    ignored_modules: np.ndarray  # per module pair
    unsure_modules: np.ndarray  # likewise; some of their work may be unplaced, so it is all judged by kernel


def time_shares(pair: ProfilePair, chosen: Both[np.ndarray], kind: Kind = Kind.COMPUTE) -> Both[float]:
    """Return the chosen sites' share of each side's time in this kind of work."""
    among = both(lambda side: pair.site_time[side] * (pair[side].sites.kind == kind))
    return both(lambda side: float(among[side][chosen[side]].sum() / max(among[side].sum(), 1)))


def choose_levels(pair: ProfilePair, ignores: Ignores | None) -> Levels:
    """Give every site its level.

    A level is used only if both runs attribute about as much work to it. Otherwise work that merely moved to another
    level would look like a change in time.
    """
    sites = both(lambda side: pair[side].sites)
    blind = both(lambda side: sites[side].replayed | (sites[side].leaf == 0))
    in_module = both(lambda side: sites[side].module != NO_MODULE)
    if pair.has_modules and pair[0].has_ranges:  # a range that one run lacks only labels work that both may do
        labelled = nearest(pair.module_pairs.parent, pair.module_pairs.paired) >= 0
        in_module = both(lambda side: (sites[side].module != NO_MODULE) & labelled[pair.module_rows[side]])
    given = is_placed(pair)
    if any(given) and pair[0].layers:  # beside layers, a module counts only if both runs show its work
        shown = both(lambda side: pair.module_pairs.paired[pair.module_rows[side]] & ~hidden_sites(pair[side]))
        in_module = both(lambda side: (sites[side].module != NO_MODULE) & shown[side])
    unpaired, finest = (0.0, 0.0), Level.OPERATOR
    if pair.has_modules:
        lone = ~pair.module_pairs.paired & (not (any(given) and pair[0].layers))
        unpaired = time_shares(pair, both(lambda side: lone[pair.module_rows[side]]))
        finest = Level.MODULE if min(unpaired) < _UNPAIRED_SHARE else Level.OPERATOR
    # The module that launches a graph says nothing of what is in it.
    placed = both(
        lambda side: in_module[side] & (~sites[side].replayed | (sites[side].placement >= Placement.BORROWED))
    )
    hidden = time_shares(pair, both(lambda side: blind[side] & ~(placed[side] & (finest == Level.MODULE))))
    # What stays unplaced where modules were given is on record, and cannot pass for a module's gain.
    accounted = (
        finest == Level.MODULE and all(given[side] or hidden[side] <= _HIDDEN_MISMATCH for side in SIDES) and any(given)
    )
    if (
        not accounted and (max(hidden) > _HIDDEN_SHARE or abs(hidden[0] - hidden[1]) > _HIDDEN_MISMATCH)
    ) or pair.unequal_work:
        finest = Level.KERNEL
    unsure = unsure_modules(pair) & (finest == Level.MODULE)
    lacks_operators = any(given[side] and (blind[side].any() or hidden_sites(pair[side]).any()) for side in SIDES)
    loose_copies = (
        max(time_shares(pair, both(lambda side: (sites[side].operator == 0) & ~placed[side]), Kind.COPY))
        > _LOOSE_COPIES
    )
    ignored = _ignored_modules(pair, ignores)

    def levels(side: int) -> np.ndarray:
        return np.select(
            [
                ignored[pair.module_rows[side]],
                sites[side].kind == Kind.COMMUNICATION,
                (sites[side].kind == Kind.COPY) & loose_copies,
                in_module[side] & (finest == Level.MODULE) & ~unsure[pair.module_rows[side]],
                blind[side] | (finest == Level.KERNEL or lacks_operators),
            ],
            [Level.IGNORED, Level.COMMUNICATION, Level.COPIES, Level.MODULE, Level.KERNEL],
            Level.OPERATOR,
        )

    return Levels(finest, both(levels), unpaired, ignored, unsure)


def _ignored_modules(pair: ProfilePair, ignores: Ignores | None) -> np.ndarray:
    """Mark the modules whose name or class `--ignore` matches in either run, and everything that they call."""
    pairs = pair.module_pairs
    if ignores is None:
        return np.zeros(len(pairs), bool)
    names = (
        (pairs.name(row, 0), pairs.name(row), *(own[row] for own in pairs.classes)) for row in range(len(pairs) - 1)
    )
    return nearest(pairs.parent, np.array([*(any(map(ignores, own)) for own in names), False])) >= 0
