"""Which kernels of two runs are the same kernel, though two profilers may have spelt its name differently."""

import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.spellings import respellings
from compare_backend.profiles.profile import Profile


def kernel_ids(profiles: Both[Profile], known: Interner[str]) -> Both[np.ndarray]:
    """For each row of `sites`, the id in `known` of its kernel's name as the base spells it."""
    spelt = respellings(*(profile.text[profile.sites.label] for profile in profiles))
    return both(
        lambda side: profiles[side].map_text(
            profiles[side].sites.label, lambda name: known.id(spelt.get(name, name)), np.int64
        )
    )
