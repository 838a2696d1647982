"""Gives a run that has no modules, and no source for them, a module for each layer: `layer 0`, `layer 1` and so on."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Kind
from compare_backend.parsers.names.compiled_code import is_traced_module
from compare_backend.parsers.names.gpu_kernels import is_named_backward, is_named_norm
from compare_backend.placement.layers import Launched, Layers, find_layers
from compare_backend.placement.moving import STAYS, ModuleSets, Moves, moved
from compare_backend.placement.orders import Order, orders_of, unplaced_sites
from compare_backend.profiles.profile import ModuleTree, Placement, Profile
from compare_backend.trees.modules import NO_MODULE, RANGE_PREFIX

_LEAST_IN_LAYERS = 0.1  # of the time; less is some other repetition
_ONLY_GRAPHS = 3  # a step with fewer launches is nothing but its graphs


class Inference(Frozen):
    """The layers found in each order of a run, not yet written into its profile."""

    profile: Profile
    count: int
    found: list[tuple[Order, Layers | None]]

    @property
    def passes(self) -> set[bool]:
        """The passes that were found: False for forward, True for backward."""
        return {one for _, own in self.found if own for one in np.unique(own.backward[own.layer >= 0]).tolist()}

    def applied(self, wanted: set[bool]) -> Profile:
        """Return the profile with a module for each layer, in the wanted passes.

        Work that is in no layer stays where it is, with every layer as a possible module.
        """
        profile, text = self.profile, Interner(*self.profile.text)
        first, movable = len(profile.modules), _movable(profile)
        module_sets = ModuleSets(frozenset(), frozenset(range(first, first + self.count)))
        plans, passes = [], np.zeros(2, np.int64)
        for order, layers in self.found:
            size, free = len(order.site), movable[order.site]
            backward = layers.backward if layers else np.zeros(size, bool)
            layer = np.where(np.isin(backward, list(wanted)), layers.layer, -1) if layers else np.full(size, -1)
            module = np.where(free & (layer >= 0), first + layer, STAYS)
            plans.append((order, Moves.of(size, module=module, backward=backward, possible=free & (layer < 0))))
            opens = (layer == 1) & (np.diff(layer, prepend=-1) != 0)
            recorded = (profile.steps.recording[profile.costs.step[order.rows[:, 0]]] == 0).sum()
            passes += np.bincount(backward[opens], minlength=2) * recorded
        names = [f"layer {number}" for number in range(self.count)]
        added = ModuleTree.of(
            self.count,
            frame=text.ids(RANGE_PREFIX + name for name in names),
            dotted=text.ids(names),
            named=True,
            forward_calls=passes[0],
            backward_calls=passes[1],
            placement=Placement.INFERRED,
        )
        modules = added.concat([profile.modules, added])
        profile = replace(profile, text=np.array(text.values(), object), modules=modules, has_model=True)
        return replace(moved(profile, plans, module_sets, Placement.INFERRED), layers=self.count)


def infer_layers(profile: Profile) -> Inference | None:
    """Find the number of layers that explains most of a run's time; None if none explains enough."""
    movable, finder = _movable(profile), LayerFinder(profile)
    found = [(order, finder.layers(order)) for order in orders_of(profile) if movable[order.site].any()]
    votes = Counter[int]()
    for order, layers in found:
        if layers:
            votes[layers.count] += round(order.total(movable[order.site] & (layers.layer >= 0)))
    count = max(votes, key=votes.__getitem__, default=0)
    if votes[count] <= _LEAST_IN_LAYERS * profile.costs.busy.sum():
        return None
    return Inference(profile, count, [(order, own if own and own.count == count else None) for order, own in found])


def _movable(profile: Profile) -> np.ndarray:
    """Which sites may go to a layer.

    Work stays in a recorded module that locates it better, such as a block that was compiled on its own. A module that
    holds most of the work, or that the compiler made, locates nothing.
    """
    unplaced, module = unplaced_sites(profile), profile.sites.module
    time = np.bincount(module, profile.site_device * unplaced, len(profile.modules))
    says_nothing = (time > time.sum() / 2) | profile.map_text(profile.modules.frame, is_traced_module, bool)
    return unplaced & ((module == NO_MODULE) | says_nothing[module])


class LayerFinder:
    """Finds the layers of a run's orders. Orders that differ only in shapes, as a server's do, are searched once."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._known = profile, dict[bytes, Layers | None]()
        self._named_backward = profile.map_text(profile.sites.type, is_named_backward, bool)
        self._named_norm = profile.map_text(profile.sites.type, is_named_norm, bool)

    def layers(self, order: Order) -> Layers | None:
        key = self._profile.sites.label[order.site].tobytes()
        if key not in self._known:
            self._known[key] = self._search(order)
        return self._known[key]

    def _search(self, order: Order) -> Layers | None:
        """Find the layers among an order's compute kernels, and put each copy and collective with its neighbour."""
        sites = self._profile.sites
        computes = np.flatnonzero(sites.kind[order.site] == Kind.COMPUTE)
        site = order.site[computes]
        hints = sites.backward[site], self._named_backward[site], self._named_norm[site]
        found = find_layers(Launched(sites.label[site], order.time[computes], *hints))
        if found is None or self._may_be_iterations(order, found, site):
            return None
        # A memset prepares the next kernel, and a collective sends what the last one made.
        place = np.searchsorted(computes, np.arange(len(order.site))) - (sites.kind[order.site] == Kind.COMMUNICATION)
        place[(place == len(computes)) | (np.arange(len(place)) < computes[0] - 1)] = -1
        return Layers(found.count, pick(found.layer, place), pick(found.backward, place, False))

    def _may_be_iterations(self, order: Order, found: Layers, site: np.ndarray) -> bool:
        """Whether what repeats could be whole iterations.

        A model runs something before and after its layers, unless the layers are all that a graph holds.
        """
        profile, first = self._profile, (found.layer == 0) & ~found.backward
        if profile.sites.backward[site[first]].any():
            return True
        opens, closes = found.layer[[0, -1]] >= 0
        if profile.sites.replayed[site].all() and 0 < profile.steps.launches[order.step] < _ONLY_GRAPHS:
            return False
        if not profile.has_steps:  # a window may begin in any layer
            return bool(opens or closes)
        return bool(opens and (closes or self._named_backward[site[first]].any()))
