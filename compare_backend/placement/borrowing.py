"""Gives a run the modules of another run of the same model, or says why that one does not fit."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import group
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Kind
from compare_backend.placement import notices
from compare_backend.placement.assigning import moves_of
from compare_backend.placement.inference import LayerFinder
from compare_backend.placement.kernels import Kernels, in_one_text, kernels_of
from compare_backend.placement.matching import LEAST_FIT, Match, match, match_graphs
from compare_backend.placement.module_tree import Ancestry, with_modules_of, with_operators_of
from compare_backend.placement.moving import STAYS, ModuleSets, Moves, moved
from compare_backend.placement.orders import Order, hidden_sites, orders_of, share_of
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.trees.modules import NO_MODULE

_FITTING_STEPS = 0.1  # of the time to be placed must be in steps that fit
_A_LAYER_MORE = 0.002  # extra calls with a smaller share of the time cannot be a layer of any model


class _Attempt(Frozen):
    """The result of matching one order of the run against the source."""

    order: Order
    match: Match | None
    refusal: Notice | None


class Borrowing:
    """One run and one candidate source. If `refusal` is None, `taken` gives the run with the source's modules."""

    def __init__(self, own: Profile, source: Profile) -> None:
        self.source_path = source.capture.path
        self._own, self._source = in_one_text(own, source)
        self._kernels = kernels_of((self._own, self._source))
        self._layers = LayerFinder(self._own), LayerFinder(self._source)

    @cached_property
    def refusal(self) -> Notice | None:
        """Why the source does not fit, or None.

        It is enough that some steps fit, since a source may have seen only some of a server's batches.
        """
        if not can_be_source(self._source):
            return notices.SourceWithoutModules()
        times = [attempt.order.total(self._kernels[0].movable[attempt.order.site]) for attempt in self._attempts]
        fitting = sum(time for time, attempt in zip(times, self._attempts, strict=True) if attempt.refusal is None)
        if fitting > _FITTING_STEPS * sum(times):
            return None
        refused = [(time, attempt.refusal) for time, attempt in zip(times, self._attempts, strict=True)]
        return max((one for one in refused if one[1]), key=lambda one: one[0], default=(0, notices.OtherKernels(0)))[1]

    @cached_property
    def slowdown(self) -> float:
        """How much longer than their partners most kernels take, in the step that agrees best; 1 if unknown."""
        captures = self._own.capture, self._source.capture
        if captures[0].device != captures[1].device or captures[0].platform == "CPU":
            return 1
        ratios = [_usual_ratio(one.match) for one in self._attempts if one.match and one.refusal is None]
        return min(ratios, key=lambda ratio: abs(np.log(ratio)))

    def taken(self) -> tuple[Profile, np.ndarray]:
        """The run with its modules, and the new row of each module that it had."""
        own, source, movable = self._own, self._source, self._kernels[0].movable
        ancestry = Ancestry(source.modules.parent)
        module_sets = ModuleSets(frozenset(), frozenset(source.sites.module.tolist()) - {NO_MODULE})
        plans = []
        for one in self._attempts:
            if one.match and one.refusal is None:
                plans.append((one.order, moves_of(one.match, own.text, ancestry, module_sets)))
            else:  # any module may have work in it
                plans.append((one.order, Moves.of(len(one.order.site), possible=len(module_sets) > 1)))
        own, rows = with_modules_of(own, source, plans)
        ancestry = Ancestry(own.modules.parent)
        plans = [
            (order, _allowed(moves, own.sites.module[order.site], movable[order.site], ancestry))
            for order, moves in plans
        ]
        return with_operators_of(moved(own, plans, module_sets, Placement.BORROWED), source), rows

    @cached_property
    def _attempts(self) -> list[_Attempt]:
        computes = self._kernels[0].movable & (self._kernels[0].kind == Kind.COMPUTE)
        orders = [order for order in orders_of(self._own) if computes[order.site].any()]
        # Lengths that vary from step to step cannot be the source's in every one.
        varies = len({self._kernels[0].size[order.site].sum() for order in orders}) > 1
        return [self._attempt(order, varies) for order in orders]

    @cached_property
    def _source_orders(self) -> list[tuple[Order, Kernels, np.ndarray]]:
        """The source's orders, each with its kernels and how often it runs each."""
        source, kernels = self._source, self._kernels[1]
        orders = [order for order in orders_of(source) if (kernels.kind[order.site] == Kind.COMPUTE).any()]
        return [(order, kernels.in_order(order, source), self._counts(kernels, order)) for order in orders]

    def _counts(self, kernels: Kernels, order: Order) -> np.ndarray:
        """How often an order runs each kernel."""
        return np.bincount(kernels.label[order.site], minlength=len(self._own.text))[self._labels]

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.union1d(self._kernels[0].label, self._kernels[1].label)

    def _attempt(self, order: Order, shapes_vary: bool) -> _Attempt:
        """Match an order against the source's captured graphs, or else against its most similar step."""
        own, sites = self._kernels[0].in_order(order, self._own), self._own.sites
        if len(graphs := self._source.graphs):
            found = match_graphs(own, sites.kernel[order.site], sites.replayed[order.site], graphs)
            if found.fit >= LEAST_FIT:
                return _Attempt(order, found, None)
        if not self._source_orders:
            return _Attempt(order, None, notices.NoGraphFits())
        counts = self._counts(self._kernels[0], order)
        offered, kernels, _ = min(self._source_orders, key=lambda offer: np.abs(offer[2] - counts).sum())
        found = match(own, kernels)
        refusal = self._other_depth(found, order, offered)
        if refusal is None and found.fit < LEAST_FIT:
            refusal = notices.OtherKernels(found.fit)
        elif refusal is None and not (found.same_shapes or shapes_vary):
            refusal = notices.OtherShapes()
        return _Attempt(order, found, refusal)

    def _other_depth(self, found: Match, own: Order, offered: Order) -> Notice | None:
        """Refuse a source with another number of layers. Layers are alike, so a match would skip arbitrary ones."""
        if max(found.surplus) < _A_LAYER_MORE:
            return None
        layers = self._layers[0].layers(own), self._layers[1].layers(offered)
        if not (layers[0] and layers[1]) or (counts := (layers[0].count, layers[1].count))[0] == counts[1]:
            return None
        explained = found.surplus[counts[1] > counts[0]] > (1 - min(counts) / max(counts)) / 2
        return notices.OtherDepth(counts[1], counts[0]) if explained else None


def can_be_source(profile: Profile) -> bool:
    """Whether a run shows the modules of most of its work, or of the graphs that it captured."""
    return profile.has_model and (len(profile.graphs) > 0 or share_of(profile, hidden_sites(profile)) < 1 / 2)


def _usual_ratio(found: Match) -> float:
    """The median of the kernels' times over their partners', weighted by time."""
    own = found.anchors
    times = found.own.time[own] + 1, found.source.time[found.anchor[own]] + 1
    if not len(own):
        return 1
    order = np.argsort(ratios := times[0] / times[1])
    weights = np.cumsum(np.minimum(*times)[order])
    return float(ratios[order[np.searchsorted(weights, weights[-1] / 2)]])


def _allowed(moves: Moves, recorded: np.ndarray, movable: np.ndarray, ancestry: Ancestry) -> Moves:
    """Cancel the moves that contradict the trace: work stays within the module that launched it."""
    alike, first = group(recorded, moves.module)
    pairs = zip(recorded[first].tolist(), moves.module[first].tolist(), strict=True)
    inside = np.array([module == STAYS or ancestry.holds(outer, module) for outer, module in pairs])[alike]
    return replace(moves, module=np.where(movable & inside, moves.module, STAYS), possible=moves.possible * movable)
