"""Points a finding on device work to the function in the user's code that launches that work."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from compare_backend.findings.finding import Finding
from compare_backend.findings.host.paired_calls import function_keys
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.python_frames import source_of
from compare_backend.profiles.pairing.pair import ProfilePair


def with_source(finding: Finding, pair: ProfilePair) -> Finding:
    if finding.sites is None:
        return finding
    return replace(finding, source=leading_source(pair, finding.sites, pair.site_time))


def leading_source(pair: ProfilePair, sites: Both[np.ndarray], amounts: Both[np.ndarray]) -> str | None:
    """Return the file and line of the function whose work changed most in the direction of the whole.

    The line is the comparison's if that run calls the function.
    """
    sums = both(
        lambda side: sums_by_name(pair[side].text[pair[side].sites.source[sites[side]]], amounts[side][sites[side]])
    )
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


def sums_by_name(names: np.ndarray, amounts: np.ndarray) -> Counter[str]:
    sums: Counter[str] = Counter()
    for name, amount in zip(names.tolist(), amounts.tolist(), strict=True):
        sums[name] += amount
    return sums
