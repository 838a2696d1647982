"""Gives a run the modules of another run of the same model, or says why that one does not fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import group
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Kind
from compare_backend.placement import notices
from compare_backend.placement.adoption import with_modules_of, with_operators_of
from compare_backend.placement.ancestry import Ancestry
from compare_backend.placement.captures import match_graphs
from compare_backend.placement.gaps import moves_of
from compare_backend.placement.inference import LayerFinder
from compare_backend.placement.kernels import Kernels, in_one_text, kernels_of
from compare_backend.placement.matching import Match, match
from compare_backend.placement.moving import STAYS, Claimants, Moves, moved
from compare_backend.placement.orders import Order, hidden_sites, orders_of, share_of
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.statistics.thresholds import MOSTLY, MUCH
from compare_backend.trees.modules import NO_MODULE

_A_LAYER_MORE = 0.002  # of the time: less than one layer of any model


@dataclass(frozen=True)
class _Attempt:
    order: Order
    match: Match | None
    refusal: Notice | None


class Loan:
    def __init__(self, borrower: Profile, lender: Profile) -> None:
        self.lender_path = lender.capture.path
        self._own, self._lender = in_one_text(borrower, lender)
        self._kernels = kernels_of((self._own, self._lender))
        self._layers = LayerFinder(self._own), LayerFinder(self._lender)

    @cached_property
    def refusal(self) -> Notice | None:
        """Each step stands alone, since a lender may know only some of a server's batches."""
        if not can_lend(self._lender):
            return notices.NoModulesToLend()
        times = [attempt.order.total(self._kernels[0].movable[attempt.order.site]) for attempt in self._attempts]
        fitting = sum(time for time, attempt in zip(times, self._attempts, strict=True) if attempt.refusal is None)
        if fitting > MUCH * sum(times):
            return None
        refused = [(time, attempt.refusal) for time, attempt in zip(times, self._attempts, strict=True)]
        return max((one for one in refused if one[1]), key=lambda one: one[0], default=(0, notices.OtherKernels(0)))[1]

    @cached_property
    def slowdown(self) -> float:
        """How much longer than their partners most kernels take, in the step that agrees best; 1 if unknown."""
        captures = self._own.capture, self._lender.capture
        if captures[0].device != captures[1].device or captures[0].platform == "CPU":
            return 1
        ratios = [_usual_ratio(one.match) for one in self._attempts if one.match and one.refusal is None]
        return min(ratios, key=lambda ratio: abs(np.log(ratio)))

    def taken(self) -> tuple[Profile, np.ndarray]:
        """The borrower with its modules, and the new row of each module that it had."""
        own, lender, movable = self._own, self._lender, self._kernels[0].movable
        ancestry = Ancestry(lender.modules.parent)
        claimants = Claimants(frozenset(), frozenset(lender.sites.module.tolist()) - {NO_MODULE})
        plans = []
        for one in self._attempts:
            if one.match and one.refusal is None:
                plans.append((one.order, moves_of(one.match, own.text, ancestry, claimants)))
            else:  # any module may have work in it
                plans.append((one.order, Moves.of(len(one.order.site), claimants=len(claimants) > 1)))
        own, rows = with_modules_of(own, lender, plans)
        ancestry = Ancestry(own.modules.parent)
        plans = [
            (order, _allowed(moves, own.sites.module[order.site], movable[order.site], ancestry))
            for order, moves in plans
        ]
        return with_operators_of(moved(own, plans, claimants, Placement.BORROWED), lender), rows

    @cached_property
    def _attempts(self) -> list[_Attempt]:
        computes = self._kernels[0].movable & (self._kernels[0].kind == Kind.COMPUTE)
        orders = [order for order in orders_of(self._own) if computes[order.site].any()]
        # Lengths that vary from step to step cannot be the lender's in every one.
        varies = len({self._kernels[0].size[order.site].sum() for order in orders}) > 1
        return [self._attempt(order, varies) for order in orders]

    @cached_property
    def _offers(self) -> list[tuple[Order, Kernels, np.ndarray]]:
        lender, kernels = self._lender, self._kernels[1]
        orders = [order for order in orders_of(lender) if (kernels.kind[order.site] == Kind.COMPUTE).any()]
        return [(order, kernels.in_order(order, lender), self._census(kernels, order)) for order in orders]

    def _census(self, kernels: Kernels, order: Order) -> np.ndarray:
        return np.bincount(kernels.label[order.site], minlength=len(self._own.text))[self._labels]

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.union1d(self._kernels[0].label, self._kernels[1].label)

    def _attempt(self, order: Order, shapes_vary: bool) -> _Attempt:
        own, sites = self._kernels[0].in_order(order, self._own), self._own.sites
        if len(graphs := self._lender.graphs):
            found = match_graphs(own, sites.kernel[order.site], sites.replayed[order.site], graphs)
            if found.fit >= MOSTLY:
                return _Attempt(order, found, None)
        if not self._offers:
            return _Attempt(order, None, notices.NoGraphFits())
        census = self._census(self._kernels[0], order)
        offered, lent, _ = min(self._offers, key=lambda offer: np.abs(offer[2] - census).sum())
        found = match(own, lent)
        refusal = self._other_depth(found, order, offered)
        if refusal is None and found.fit < MOSTLY:
            refusal = notices.OtherKernels(found.fit)
        elif refusal is None and not (found.same_shapes or shapes_vary):
            refusal = notices.OtherShapes()
        return _Attempt(order, found, refusal)

    def _other_depth(self, found: Match, own: Order, offered: Order) -> Notice | None:
        """Layers are alike, so an alignment would skip any of them."""
        if max(found.surplus) < _A_LAYER_MORE:
            return None
        layers = self._layers[0].layers(own), self._layers[1].layers(offered)
        if not (layers[0] and layers[1]) or (counts := (layers[0].count, layers[1].count))[0] == counts[1]:
            return None
        explained = found.surplus[counts[1] > counts[0]] > MOSTLY * (1 - min(counts) / max(counts))
        return notices.OtherDepth(counts[1], counts[0]) if explained else None


def can_lend(profile: Profile) -> bool:
    return profile.has_model and (len(profile.graphs) > 0 or share_of(profile, hidden_sites(profile)) < MOSTLY)


def _usual_ratio(found: Match) -> float:
    own = found.anchors
    times = found.own.time[own] + 1, found.lent.time[found.anchor[own]] + 1
    if not len(own):
        return 1
    order = np.argsort(ratios := times[0] / times[1])
    weights = np.cumsum(np.minimum(*times)[order])
    return float(ratios[order[np.searchsorted(weights, weights[-1] / 2)]])


def _allowed(moves: Moves, recorded: np.ndarray, movable: np.ndarray, ancestry: Ancestry) -> Moves:
    """What the trace does show stands: work stays within the module that launched it."""
    alike, first = group(recorded, moves.module)
    pairs = zip(recorded[first].tolist(), moves.module[first].tolist(), strict=True)
    inside = np.array([module == STAYS or ancestry.holds(outer, module) for outer, module in pairs])[alike]
    return replace(moves, module=np.where(movable & inside, moves.module, STAYS), claimants=moves.claimants * movable)
