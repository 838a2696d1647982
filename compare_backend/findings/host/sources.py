"""Point findings on device work to the user's code, and state work that differs although no time shows it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from compare_backend.findings.finding import Finding
from compare_backend.findings.host.paired_calls import function_keys
from compare_backend.findings.host.reasons import CallCount, WorkDiffers
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.parsers.names.python_frames import source_of
from compare_backend.profiles.pairing.pair import ProfilePair

_OTHER_WORK = 0.02  # of the calls of a step; they repeat exactly between reruns
_COUNTS_SHOWN = 3


def with_source(finding: Finding, pair: ProfilePair) -> Finding:
    if finding.sites is None:
        return finding
    return replace(finding, source=_source(pair, finding.sites, pair.site_time))


def _source(pair: ProfilePair, sites: Both[np.ndarray], amounts: Both[np.ndarray]) -> str | None:
    """The function whose work changed most in the direction of the whole. Its line is the comparison's if possible."""
    sums = both(lambda side: _sums(pair[side].text[pair[side].sites.source[sites[side]]], amounts[side][sites[side]]))
    if not all(profile.sites.source.any() for profile in pair):  # a run without frames has nothing to subtract
        frames = [frame for frame, _ in (sums[0] + sums[1]).most_common() if frame]
    else:
        keys = function_keys(both(lambda side: pair[side].text[np.unique(pair[side].sites.source)].tolist()))
        sign = 1 if sums[1].total() >= sums[0].total() else -1
        change: dict[object, float] = defaultdict(float)
        for side, of_side in enumerate(sums):
            for frame, amount in of_side.items():
                change[keys[side][frame]] += sign * amount * (2 * side - 1) if frame else -np.inf
        leading = sorted(change, key=lambda key: -change[key])[:1]
        frames = [frame for side in (1, 0) for frame, _ in sums[side].most_common() if keys[side][frame] in leading]
    return source_of(frames[0]) if frames else None


def _sums(names: np.ndarray, amounts: np.ndarray) -> Counter[str]:
    sums: Counter[str] = Counter()
    for name, amount in zip(names.tolist(), amounts.tolist(), strict=True):
        sums[name] += amount
    return sums


def work_notices(pair: ProfilePair, findings: Sequence[Finding]) -> Iterator[Notice]:
    """Counts have no noise, so a change in what runs is certain even where its time is not."""
    if not all(profile.has_steps and profile.has_operators and not profile.sites.replayed.any() for profile in pair):
        return
    computes = both(lambda side: pair[side].sites.kind == Kind.COMPUTE)
    unstated = both(lambda side: computes[side].copy())
    for sites in (finding.sites for finding in findings if finding.sites is not None):
        unstated[0][sites[0]] = unstated[1][sites[1]] = False
    counts, changes = _counts_by_operator(pair, unstated)
    totals = both(lambda side: float(pair.site_kernels[side][computes[side]].sum()))
    # Where findings state most of the change, the rest is its tail.
    least = max(_OTHER_WORK * min(totals), _counts_by_operator(pair, computes)[1].total() / 2, 1)
    if changes.total() >= least and _same_in_every_step(pair):
        leading = [name for name, _ in changes.most_common() if name][:_COUNTS_SHOWN]
        shown = tuple(CallCount(name, counts[0][name], counts[1][name]) for name in leading)
        sites = both(lambda side: np.flatnonzero(unstated[side]))
        yield WorkDiffers(totals, pair.on_cpu, shown, _source(pair, sites, pair.site_kernels))


def _counts_by_operator(pair: ProfilePair, sites: Both[np.ndarray]) -> tuple[Both[Counter[str]], Counter[str]]:
    """Each side's kernels a step, and by how many they differ."""
    names = both(lambda side: pair[side].text[pair[side].sites.leaf[sites[side]]])
    counts = both(lambda side: _sums(names[side], pair.site_kernels[side][sites[side]]))
    return counts, (counts[1] - counts[0]) + (counts[0] - counts[1])


def _same_in_every_step(pair: ProfilePair) -> bool:
    """In one run at least. Where the counts follow the data in both, their means differ by chance."""
    kernels = both(lambda side: pair[side].by_step(pair[side].costs.kernels, pair[side].sites.kind == Kind.COMPUTE))
    return any(np.ptp(own[steps]) == 0 for own, steps in zip(kernels, pair.sampling.steps, strict=True) if len(steps))
