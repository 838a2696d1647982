"""Whether two runs' timing can be judged at all."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from compare_backend.findings.levels import time_shares
from compare_backend.findings.lost_from_graphs import lost_from_graphs
from compare_backend.findings.notices import NoBatchInCommon, OfSide, PhaseWithoutPartner, UnequalWork, UnrelatedModels
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Phase
from compare_backend.profiles.pair import ProfilePair
from compare_backend.statistics.thresholds import MANY, MOSTLY, RELATED
from compare_backend.trees.lost_work import CutShort
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.notices import ColdStart


def unfit_cause(pair: ProfilePair) -> Notice | None:
    for side in SIDES:
        lost = pair[side].lost_work
        if lost and not (isinstance(lost, CutShort) and lost == pair[1 - side].lost_work):  # both end alike
            return OfSide(side, lost)
    if cold := tuple(side for side in SIDES if pair[side].cold_start):
        return ColdStart(cold, tuple(pair[side].warm_up for side in cold))
    if pair.serves and not pair.batches_meet:
        return NoBatchInCommon()
    if lost := lost_from_graphs(pair):
        return lost
    if (shared := kinship(pair)) is not None and shared < RELATED:
        return UnrelatedModels(shared)
    if pair.unequal_work:
        base, comparison = pair.changes(both(lambda side: np.zeros(len(pair[side].sites), np.int64)), 1).times()
        return UnequalWork(both(lambda side: round(pair.site_kernels[side].sum())), comparison / max(base, 1) - 1)
    return None


def unjudged_phase(pair: ProfilePair) -> Notice | None:
    """A phase that both runs spend most of their time in, but never on the same batch."""
    for phase in set(list(Phase)[1:]) - {one.phase for one in pair.by_phase()} if pair.serves else ():
        share = min(
            steps.duration[steps.phase == phase].sum() / max(steps.duration.sum(), 1)
            for steps in (pair[0].steps, pair[1].steps)
        )
        if share > MOSTLY:
            return PhaseWithoutPartner(phase.name.lower(), float(share))
    return None


def kinship(pair: ProfilePair) -> float | None:
    """The strongest sign that both runs are of one model, from 0 to 1; None if their captures could show none.

    A port keeps its modules and shapes, another batch size keeps the number of calls, a graph keeps its kernels, and
    another depth keeps their names.
    """
    kernels, sites = pair.names(pair.kernel_column), both(lambda side: pair[side].sites)
    if len(np.union1d(*kernels)) <= MANY:
        return None
    signs = []
    if pair.has_modules and not pair[0].has_ranges and not pair[0].layers:  # any two models may be equally deep
        pairs = pair.module_pairs
        alike = pairs.paired & (np.array(pairs.classes[0]) == np.array(pairs.classes[1]))
        alike &= [frame.startswith(MODULE_PREFIX) for frame in pairs.frames[0]]  # any two models share an optimizer
        signs.append(_share(pair, lambda side: (sites[side].module != NO_MODULE) & alike[pair.module_rows[side]]))
    shapes = both(lambda side: pair.shapes[side][sites[side].leaf_shapes])
    if all(map(np.any, shapes)):
        signs.append(_share(pair, lambda side: (shapes[side] > 0) & np.isin(shapes[side], shapes[1 - side])))
    if min(time_shares(pair, both(lambda side: (sites[side].leaf > 0) & ~sites[side].replayed))) > RELATED:
        signs += _same_calls(pair, pair.operators("leaf"))
    devices = {profile.capture.device for profile in pair}
    return max([*signs, *_same_calls(pair, kernels)]) if signs or len(devices) == 1 else None


def _share(pair: ProfilePair, agrees: Callable[[int], np.ndarray]) -> float:
    """Of the side that agrees more, since a regression can dwarf all that the runs have in common."""
    return max(time_shares(pair, both(agrees)))


def _same_calls(pair: ProfilePair, keys: Both[np.ndarray]) -> tuple[float, float]:
    """How much time is in what both run equally often, and how much of what either runs the other runs too."""
    size = max(int(own.max(initial=0)) for own in keys) + 1
    calls = both(lambda side: np.bincount(keys[side], pair.site_kernels[side], size))
    equal = np.isclose(*calls) & (np.minimum(*calls) > 0)
    overlap = (np.minimum(*calls) > 0).sum() / max((np.maximum(*calls) > 0).sum(), 1)
    return min(time_shares(pair, both(lambda side: equal[keys[side]]))), float(
        overlap
    ) ** 2  # any two models share many operators
