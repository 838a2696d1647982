"""Makes two sides' profiles fit to be set side by side."""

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
    """Each side's recordings as one profile; the row there of each module of the first; and the side's source."""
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
