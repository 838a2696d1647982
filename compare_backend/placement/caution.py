"""Finds the modules whose self time cannot be compared, because one side may count their work under another module.

That happens when a compiler fuses their work into a caller's kernel, or when some work could not be placed.
For both cases a profile's `claims` list the other modules that a site's work may belong to.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import extreme_by
from compare_backend.model.nesting import nearest
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.statistics.thresholds import DEVICE_NOISE_SHARE
from compare_backend.trees.modules import NO_MODULE


def is_placed(pair: ProfilePair) -> Both[bool]:
    """Whether a side has work whose module is borrowed or inferred."""
    return both(lambda side: bool((pair[side].sites.placement >= Placement.BORROWED).any()))


def fused_into(pair: ProfilePair) -> np.ndarray:
    """For each module pair, return the row under which it must be judged. For most that is their own.

    If only one run fuses some of a module's work into the kernels of a caller, it is that caller's row.
    """
    rows = np.arange(len(pair.module_pairs))

    def outer_row(side: int) -> np.ndarray:
        fused = pair[side].claims.take(~_are_unplaced(pair[side]))
        inner, row = pair.module_pairs.rows[side][fused.module], pair.module_rows[side][fused.site]
        outermost = extreme_by(np.minimum, inner, row, len(rows), len(rows))  # parents come first
        # If a kernel holds the work of two modules, both go under the same outer row.
        followed = extreme_by(np.minimum, row, outermost[inner], len(rows), len(rows))
        return np.minimum.reduce([outermost, followed, rows])

    base, comparison = both(outer_row)
    # Where the sides disagree, go outwards to the first module that both count alike.
    return nearest(np.minimum(base, comparison), base == comparison)


def unsure_modules(pair: ProfilePair) -> np.ndarray:
    """For each module pair, whether most of its change could be work that one side failed to place.

    Such a module looks faster on that side, though it may not be.
    """
    size = len(pair.module_pairs)

    def doubt(side: int) -> np.ndarray:
        possible = pair[side].claims.take(_are_unplaced(pair[side]))
        return np.bincount(pair.module_pairs.rows[side][possible.module], pair.site_time[side][possible.site], size)

    if not any(len(profile.claims) for profile in pair):
        return np.zeros(size, bool)
    own = both(lambda side: np.bincount(pair.module_rows[side], pair.site_time[side], size))
    loss, more_doubt = own[0] - own[1], doubt(1) - doubt(0)
    return (more_doubt * np.sign(loss) > np.abs(loss) / 2) & (np.abs(loss) > DEVICE_NOISE_SHARE * np.minimum(*own))


def _are_unplaced(profile: Profile) -> np.ndarray:
    """For each row of `profile.claims`, whether its site is unplaced work rather than a fused kernel.

    With inferred layers all are, since inference lists possible modules only for work that is in no layer.
    """
    return (profile.sites.module[profile.claims.site] == NO_MODULE) | bool(profile.layers)


def uncomparable(pair: ProfilePair) -> np.ndarray:
    """For each module pair, whether fusion or unplaced work makes the change in its self time meaningless."""
    into = fused_into(pair)
    fused = into != np.arange(len(into))
    return fused | np.isin(np.arange(len(into)), into[fused]) | unsure_modules(pair)
