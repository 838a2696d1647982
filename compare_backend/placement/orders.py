"""Groups a run's steps by the order in which they launch their kernels, and says which work needs a module.

Each distinct order is placed once, however many steps share it.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.trees.modules import NO_MODULE


class Order(Frozen):
    """The kernels that some steps launch, in their sequence."""

    rows: np.ndarray  # rows of `Profile.costs`, as a table of steps by kernels
    site: np.ndarray  # each kernel's
    time: np.ndarray  # each kernel's mean over the steps
    step: int  # the first step with this order

    def total(self, chosen: np.ndarray) -> float:
        """The time of the chosen kernels in all its steps."""
        return float(self.time[chosen].sum() * len(self.rows))


def orders_of(profile: Profile) -> list[Order]:
    """Group a run's steps by the sequence of sites that they launch."""
    costs = profile.costs
    rows = np.flatnonzero((costs.position >= 0) & (costs.kernels > 0))
    rows = rows[np.lexsort((costs.position[rows], costs.step[rows]))]
    alike = defaultdict(list)
    for step in np.split(rows, np.flatnonzero(np.diff(costs.step[rows])) + 1) if len(rows) else ():
        alike[costs.site[step].tobytes()].append(step)
    tables = map(np.array, alike.values())
    return [Order(t, costs.site[t[0]], costs.busy[t].mean(axis=0), int(costs.step[t[0, 0]])) for t in tables]


def hidden_sites(profile: Profile) -> np.ndarray:
    """Which sites hide their module: replayed or compiled kernels, and all of a trace that has only kernels."""
    sites = profile.sites
    bare = not (profile.has_model or (profile.has_operators and sites.leaf.any()))
    return (sites.replayed | sites.compiled | bare) & (sites.placement < Placement.BORROWED)


def unplaced_sites(profile: Profile) -> np.ndarray:
    """Which sites may be given a module: the hidden ones, and in a run without modules all but the optimizer's."""
    module = profile.sites.module
    loose = (module == NO_MODULE) | (profile.modules.placement[module] == Placement.RANGE)
    return hidden_sites(profile) | (loose & (profile.has_ranges or not profile.has_model))


def share_of(profile: Profile, sites: np.ndarray) -> float:
    """The chosen sites' share of the run's device time."""
    return float(profile.site_device[sites].sum() / max(profile.site_device.sum(), 1))
