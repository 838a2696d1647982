"""Tells kernels that the profiler lost from every replay of a graph from kernels that were really removed.

A graph runs its kernels back to back. Removing one shortens the graph, while losing its record leaves a hole.
"""

from __future__ import annotations

import numpy as np

from compare_backend.findings.explain.changed_work import ChangedWork
from compare_backend.findings.fitness.notices import OfSide
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.sampling import median
from compare_backend.trees.lost_work import HARMLESS_LOSS


class LostFromGraphs(Notice, frozen=True):
    kernel: str  # the one with the most time missing
    kernels: int  # a step
    time: float


def lost_from_graphs(pair: ProfilePair) -> Notice | None:
    """Report a run that lacks kernels which the other replays, and has holes of about their length in their place."""
    sites = both(lambda side: np.flatnonzero(pair[side].sites.replayed & (pair.site_kernels[side] > 0)))
    if not all(map(len, sites)):
        return None
    work = ChangedWork(pair, sites)
    rows, size = work.by_kernel.rows, work.by_kernel.size
    counts = both(lambda side: np.bincount(rows[side], work.kernels[side], size))
    times = both(lambda side: np.bincount(rows[side], work.time[side], size))
    holes = both(lambda side: float(median(pair[side].steps.graph_holes[pair.sampling.steps[side]])))
    fewer = both(lambda side: np.maximum(counts[1 - side] - counts[side], 0))
    missing = both(lambda side: fewer[side] * times[1 - side] / np.maximum(counts[1 - side], 1e-9))
    for side in SIDES:
        lost, grown = float(missing[side].sum()), holes[side] - max(holes[1 - side], 0)
        matters = lost > HARMLESS_LOSS * times[1 - side].sum() and missing[1 - side].sum() < lost / 2
        if matters and lost / 2 < grown < 4 * lost:  # a short kernel's hole also holds the gaps around it
            site = sites[1 - side][work.by_kernel.first[1 - side][missing[side].argmax()]]
            kernel = pair[1 - side].text[pair[1 - side].sites.type[site]]
            return OfSide(side, LostFromGraphs(kernel, max(round(fewer[side].sum()), 1), lost))
    return None
