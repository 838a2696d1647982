"""Warns when the runs call other operators, although no finding shows a change in their time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from compare_backend.findings.reasons import CallCount
from compare_backend.findings.work.sources import leading_source, sums_by_name
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import ProfilePair

_OTHER_WORK = 0.02  # of the calls of a step; they repeat exactly between reruns
_COUNTS_SHOWN = 3


class WorkDiffers(Notice, frozen=True):
    """The runs call some operators a different number of times, and no finding covers those calls."""

    totals: tuple[float, float]  # kernels a step; on a CPU, operators
    on_cpu: bool
    counts: tuple[CallCount, ...]
    source: str | None


def call_count_notices(pair: ProfilePair, explained: Sequence[Both[np.ndarray]]) -> Iterator[Notice]:
    """Warn if the number of calls changed outside the sites that findings and causes have `explained`.

    Counts have no noise, so a change in what runs is certain even where its time is not.
    """
    if not all(profile.has_steps and profile.has_operators and not profile.sites.replayed.any() for profile in pair):
        return
    computes = both(lambda side: pair[side].sites.kind == Kind.COMPUTE)
    unstated = both(lambda side: computes[side].copy())
    for sites in explained:
        unstated[0][sites[0]] = unstated[1][sites[1]] = False
    counts, changes = _counts_by_operator(pair, unstated)
    totals = both(lambda side: float(pair.site_kernels[side][computes[side]].sum()))
    # Where findings state most of the change, the rest is its tail.
    least = max(_OTHER_WORK * min(totals), _counts_by_operator(pair, computes)[1].total() / 2, 1)
    if changes.total() >= least and _same_in_every_step(pair):
        leading = [name for name, _ in changes.most_common() if name][:_COUNTS_SHOWN]
        shown = tuple(CallCount(name, counts[0][name], counts[1][name]) for name in leading)
        sites = both(lambda side: np.flatnonzero(unstated[side]))
        yield WorkDiffers(totals, pair.on_cpu, shown, leading_source(pair, sites, pair.site_kernels))


def _counts_by_operator(pair: ProfilePair, sites: Both[np.ndarray]) -> tuple[Both[Counter[str]], Counter[str]]:
    """Count each side's kernels in a step by operator, and also return by how many they differ."""
    names = both(lambda side: pair[side].text[pair[side].sites.leaf[sites[side]]])
    counts = both(lambda side: sums_by_name(names[side], pair.site_kernels[side][sites[side]]))
    return counts, (counts[1] - counts[0]) + (counts[0] - counts[1])


def _same_in_every_step(pair: ProfilePair) -> bool:
    """Tell whether at least one run launches as many kernels in every step.

    If the counts follow the data in both runs, their means differ by chance.
    """
    kernels = both(lambda side: pair[side].by_step(pair[side].costs.kernels, pair[side].sites.kind == Kind.COMPUTE))
    return any(np.ptp(own[steps]) == 0 for own, steps in zip(kernels, pair.sampling.steps, strict=True) if len(steps))
