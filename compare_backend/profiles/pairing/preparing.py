"""Merges each side's recordings into one profile, with the experts of a mixture pooled alike on both sides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.profiles.building.routing import pooled, routed_families
from compare_backend.profiles.profile import Profile
from compare_backend.profiles.repeats import with_repeat


def one_a_side(
    recordings: Both[Sequence[Profile]], sources: Both[Profile | None]
) -> tuple[Both[Profile], Both[np.ndarray], Both[Profile | None]]:
    """Return each side's one profile, the new row of each module of its first recording, and its module source."""
    every = [*recordings[0], *recordings[1], *filter(None, sources)]
    families = set().union(*map(routed_families, every))

    def joined(side: int) -> tuple[Profile, np.ndarray]:
        alike = recordings[side]
        if not families:
            return reduce(with_repeat, alike), np.arange(len(alike[0].modules))
        profiles, rows = zip(*(pooled(profile, families) for profile in alike), strict=True)
        return reduce(with_repeat, profiles), rows[0]

    def source(side: int) -> Profile | None:
        own = sources[side]
        return pooled(own, families)[0] if own and families else own

    base = joined(0)
    comparison = base if recordings[0] is recordings[1] else joined(1)
    return (base[0], comparison[0]), (base[1], comparison[1]), both(source)
