"""Decides whether the timing of two runs can be judged at all. If not, the verdict is `inconclusive`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from compare_backend.findings.fitness.lost_from_graphs import lost_from_graphs
from compare_backend.findings.fitness.notices import (
    NoBatchInCommon,
    OfSide,
    PhaseWithoutPartner,
    UnequalWork,
    UnrelatedModels,
)
from compare_backend.findings.work.levels import time_shares
from compare_backend.model.columns import pick
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind, Phase
from compare_backend.parsers.names.script_parts import only_prepares
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement
from compare_backend.statistics.thresholds import RELATED
from compare_backend.trees.lost_work import CutShort
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.steps.notices import ColdStart, LookUnrelated, LoopsDiffer, SetAsideWorkChanged

_MODULES_IN_MODEL = 12  # a benchmark of two ways to write one block has fewer
_OPERATORS_IN_MODEL = 5  # distinct ones; attention by hand has more, but the fused call that replaces it has not
_SET_ASIDE_CHANGE = {False: 0.05, True: 0.25}  # of the whole capture's computing; on a CPU, a cold pass varies more
_SAME_KERNEL_COUNT = 0.1  # how far the counts may differ
_MAIN_PHASE_SHARE = 0.5


def unfit_cause(pair: ProfilePair) -> Notice | None:
    """Return the first reason why the timing cannot be judged, or None if it can."""
    for side in SIDES:
        lost = pair[side].lost_work
        if lost and not (isinstance(lost, CutShort) and lost == pair[1 - side].lost_work):  # both end alike
            return OfSide(side, lost)
    if cold := tuple(side for side in SIDES if pair[side].cold_start):
        if all(repeats := both(lambda side: pair[side].capture.merged_steps)) and repeats[0] != repeats[1]:
            return LoopsDiffer(repeats)
        return ColdStart(cold, tuple(pair[side].warm_up for side in cold))
    if pair.serves and not pair.batches_meet:
        return NoBatchInCommon()
    if lost := lost_from_graphs(pair):
        return lost
    if (shared := kinship(pair)) is not None and shared < RELATED and _are_two_models(pair):
        return UnrelatedModels(shared)
    if pair.unequal_work:
        base, comparison = pair.changes(both(lambda side: np.zeros(len(pair[side].sites), np.int64)), 1).times()
        return UnequalWork(both(lambda side: round(pair.site_kernels[side].sum())), comparison / max(base, 1) - 1)
    return None


def unjudged_phase(pair: ProfilePair) -> Notice | None:
    """Report a serving phase that both runs spend most of their time in, but never on the same batch."""
    for phase in set(list(Phase)[1:]) - {one.phase for one in pair.by_phase()} if pair.serves else ():
        share = min(
            steps.duration[steps.phase == phase].sum() / max(steps.duration.sum(), 1)
            for steps in (pair[0].steps, pair[1].steps)
        )
        if share > _MAIN_PHASE_SHARE:
            return PhaseWithoutPartner(phase.name.lower(), float(share))
    return None


def change_outside_steps(pair: ProfilePair, verdict: str) -> Notice | None:
    """Report a change in the work that was set aside, such as a prefill, if it contradicts the verdict.

    More warm-up iterations are no change. So the work must be as many kernels in both runs, or else kernels that no
    step runs. A compiler's trials are such kernels too, so a compiled run is let pass.
    """
    times, kernels, wholes, apart = [], [], [], []
    for profile in pair:
        sites, costs = profile.sites, profile.captured
        computes = ((sites.kind == Kind.COMPUTE) & ~profile.map_text(sites.kernel, only_prepares, bool))[costs.site]
        aside = computes & pick(profile.steps.warm_up, costs.step, not profile.ledger.queued_before_recording)
        times.append(int(costs.device[aside].sum()))
        kernels.append(costs.kernels[aside].sum())
        wholes.append(costs.device[computes].sum())
        in_steps = np.isin(sites.label, sites.label[costs.site[pick(profile.steps.typical, costs.step, False)]])
        apart.append(int(costs.device[aside & ~in_steps[costs.site]].sum()))
    is_same_work = abs(kernels[1] - kernels[0]) <= _SAME_KERNEL_COUNT * kernels[0]
    change, least = times[1] - times[0], _SET_ASIDE_CHANGE[pair.on_cpu] * min(wholes)
    has_more = verdict == "unchanged" and min(change, apart[1] - apart[0]) > least and not pair[1].sites.compiled.any()
    contradicts = verdict == "unchanged" or (verdict == "improved" and change > 0 and wholes[1] > wholes[0])
    has_changed = has_more or (is_same_work and abs(change) > least and contradicts)
    return SetAsideWorkChanged((times[0], times[1])) if has_changed else None


def kinship_notices(pair: ProfilePair) -> list[Notice]:
    return [LookUnrelated(shared)] if (shared := kinship(pair)) is not None and shared < RELATED else []


def _are_two_models(pair: ProfilePair) -> bool:
    """Runs that have steps are compared step by step, unless their own modules show two whole models."""
    if not all(profile.has_steps for profile in pair):
        return True
    return all((profile.modules.placement == Placement.RECORDED).sum() > _MODULES_IN_MODEL for profile in pair)


def kinship(pair: ProfilePair) -> float | None:
    """Return the strongest sign that both runs are of one model, from 0 to 1, or None if the captures can show none.

    A port keeps its modules and shapes, another batch size keeps the number of calls, a graph keeps its kernels, and
    another depth keeps their names. Other kernels prove nothing: a change of precision or a rebuild replaces them all.
    """
    kernels, sites = pair.names(pair.kernel_column), both(lambda side: pair[side].sites)
    if min(len(np.unique(own.top_operator[own.leaf > 0])) for own in sites) < _OPERATORS_IN_MODEL:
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
    return max([*signs, *_same_calls(pair, kernels)]) if signs else None


def _share(pair: ProfilePair, agrees: Callable[[int], np.ndarray]) -> float:
    """Return the share of time that agrees, in the run where it is larger. A regression can dwarf what both share."""
    return max(time_shares(pair, both(agrees)))


def _same_calls(pair: ProfilePair, keys: Both[np.ndarray]) -> tuple[float, float]:
    """Return the share of time in what both runs call equally often, and a measure of how many names they share."""
    size = max(int(own.max(initial=0)) for own in keys) + 1
    calls = both(lambda side: np.bincount(keys[side], pair.site_kernels[side], size))
    equal = np.isclose(*calls) & (np.minimum(*calls) > 0)
    overlap = (np.minimum(*calls) > 0).sum() / max((np.maximum(*calls) > 0).sum(), 1)
    return min(time_shares(pair, both(lambda side: equal[keys[side]]))), float(
        overlap
    ) ** 2  # any two models share many operators
