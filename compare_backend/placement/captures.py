"""Pairs replayed kernels with the launches that were captured into their graph. They match one for one."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.placement.kernels import Kernels
from compare_backend.placement.matching import Match
from compare_backend.profiles.profile import GraphNodes
from compare_backend.statistics.thresholds import MANY, MUCH


def match_graphs(own: Kernels, names: np.ndarray, replayed: np.ndarray, nodes: GraphNodes) -> Match:
    """Each unbroken run of replayed kernels is one or more whole graphs. Pieces of one length are taken in turn."""
    bounds = np.append(np.flatnonzero(np.diff(nodes.graph, prepend=-1)), len(nodes))
    partner, done = np.full(len(own), -1), 0
    for start, stop in np.flatnonzero(np.diff(replayed, prepend=False, append=False)).reshape(-1, 2).tolist():
        firsts = bounds[np.isin(bounds + stop - start, bounds)]
        for first in np.roll(firsts, -np.searchsorted(firsts, done)).tolist():
            asked = nodes.kernel[first : first + stop - start]
            if ((asked > 0) & (asked != names[start:stop])).mean() <= MUCH:
                done = first + stop - start
                partner[start:stop] = np.arange(first, done)
                break
    paired = partner >= 0
    lent = Kernels.of(
        len(nodes), **{name: getattr(nodes, name) for name in ("module", "backward", "operator", "calls")}
    )
    sure = paired.sum() >= MANY or pick(nodes.kernel, partner, 0).any()
    fit = own.time[paired].sum() / max(own.time[replayed].sum(), 1) * sure
    return Match(own, lent, np.full(len(own), -1), partner, float(fit))
