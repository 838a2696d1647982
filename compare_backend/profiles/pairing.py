"""Makes two sides' profiles fit to be set side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.profiles.profile import Profile
from compare_backend.profiles.repeats import with_repeat
from compare_backend.profiles.routing import pooled, routed_families


def one_a_side(recordings: Both[Sequence[Profile]]) -> tuple[Both[Profile], Both[np.ndarray]]:
    """Each side's recordings as one profile, and for each module of its first recording, its row there."""
    families = set().union(*(routed_families(profile) for side in recordings for profile in side))

    def joined(side: int) -> tuple[Profile, np.ndarray]:
        alike = recordings[side]
        if not families:
            return reduce(with_repeat, alike), np.arange(len(alike[0].modules))
        profiles, rows = zip(*(pooled(profile, families) for profile in alike), strict=True)
        return reduce(with_repeat, profiles), rows[0]

    base, comparison = both(joined)
    return (base[0], comparison[0]), (base[1], comparison[1])
