"""Finds the modules whose own time cannot be compared, because one side may count their work under another module."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import extreme_by
from compare_backend.model.nesting import nearest
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.statistics.thresholds import DEVICE_REPEATS_TO
from compare_backend.trees.modules import NO_MODULE


def is_placed(pair: ProfilePair) -> Both[bool]:
    """Whether a side has work whose module is borrowed or inferred."""
    return both(lambda side: bool((pair[side].sites.placement >= Placement.BORROWED).any()))


def fused_into(pair: ProfilePair) -> np.ndarray:
    """For each module pair, the row that it must be judged together with. For most that is their own.

    If one run fuses some of a module's work into the kernels of a caller, it is that caller.
    """
    rows = np.arange(len(pair.module_pairs))

    def outer_row(side: int) -> np.ndarray:
        claims = pair[side].claims.take(~_are_doubts(pair[side]))
        claimant, row = pair.module_pairs.rows[side][claims.module], pair.module_rows[side][claims.site]
        outermost = extreme_by(np.minimum, claimant, row, len(rows), len(rows))  # parents come first
        # A module whose kernels took in a claimant's work is judged wherever that claimant is.
        followed = extreme_by(np.minimum, row, outermost[claimant], len(rows), len(rows))
        return np.minimum.reduce([outermost, followed, rows])

    base, comparison = both(outer_row)
    return nearest(np.minimum(base, comparison), base == comparison)


def unsure_modules(pair: ProfilePair) -> np.ndarray:
    """For each module pair, whether it seems faster on a side whose unplaced work could make up most of that."""
    size = len(pair.module_pairs)

    def doubt(side: int) -> np.ndarray:
        claims = pair[side].claims.take(_are_doubts(pair[side]))
        return np.bincount(pair.module_pairs.rows[side][claims.module], pair.site_time[side][claims.site], size)

    if not any(len(profile.claims) for profile in pair):
        return np.zeros(size, bool)
    own = both(lambda side: np.bincount(pair.module_rows[side], pair.site_time[side], size))
    loss, more_doubt = own[0] - own[1], doubt(1) - doubt(0)
    return (more_doubt * np.sign(loss) > np.abs(loss) / 2) & (np.abs(loss) > DEVICE_REPEATS_TO * np.minimum(*own))


def _are_doubts(profile: Profile) -> np.ndarray:
    """For each claim, whether it is on unplaced work, as opposed to a kernel fused into a caller."""
    return (profile.sites.module[profile.claims.site] == NO_MODULE) | bool(profile.layers)


def uncomparable(pair: ProfilePair) -> np.ndarray:
    """For each module pair, whether the difference in its own time says nothing."""
    into = fused_into(pair)
    fused = into != np.arange(len(into))
    return fused | np.isin(np.arange(len(into)), into[fused]) | unsure_modules(pair)
