"""Makes the one profile a side that is compared, and gives modules to work that shows none, such as a graph's."""

from __future__ import annotations

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.sides import Both, both
from compare_backend.pipeline.saved.file import Recorded
from compare_backend.placement.orders import hidden_sites
from compare_backend.profiles.pairing.preparing import one_a_side
from compare_backend.profiles.profile import Profile
from compare_backend.report.words import say


def placed_sides(recorded: Both[Recorded], source_is_given: bool) -> tuple[Both[Profile], Both[np.ndarray]]:
    """Returns both profiles, and for each module of a side's first recording its row in that side's profile."""
    profiles, pooled_rows, sources = one_a_side(
        both(lambda side: recorded[side].profiles), both(lambda side: recorded[side].module_source)
    )
    if not source_is_given and not any(hidden_sites(profile).any() for profile in profiles):
        return profiles, pooled_rows
    from compare_backend.placement.sides import UnfitSourceError, placed

    try:
        profiles, rows = placed(profiles, sources, source_is_given)
    except UnfitSourceError as error:
        raise InputError(say(error.notice)) from error
    return profiles, both(lambda side: rows[side][pooled_rows[side]])
