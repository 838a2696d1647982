"""Decides which cells are coloured as worse or better. A cell is coloured if the estimator confirms its change."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import inverse, pick
from compare_backend.model.sheet import Tone
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.parts import Changes, signs_of
from compare_backend.statistics.thresholds import Floors

_BY_SIGN = np.array([Tone.NEUTRAL, Tone.WORSE, Tone.BETTER])


def tones_of(signs: np.ndarray) -> np.ndarray:
    """Turn 1 into worse, -1 into better and 0 into neutral."""
    return _BY_SIGN[signs]


def device_tones(pair: ProfilePair, rows: Both[np.ndarray], size: int) -> np.ndarray:
    """Colour rows that sum the device time of sites. `rows` gives each site's row, or -1."""
    heavy, changes = heavy_changes(pair, rows, size)
    return tones_of(pick(changes.signs, heavy, 0)) if changes else np.zeros(size, np.int64)


def heavy_changes(pair: ProfilePair, rows: Both[np.ndarray], size: int) -> tuple[np.ndarray, Changes | None]:
    """Estimate the change of each row that takes enough time to matter, since all rows could be too many.

    Return each row's index in the estimates, or -1, and the estimates, or None if no steps can be compared.
    """
    if not len(pair.sampling.steps[0]):
        return np.full(size, -1), None
    means = both(lambda side: np.bincount(rows[side] + 1, pair.site_time[side], size + 1)[1:])
    heavy = np.flatnonzero(np.maximum(*means) > pair.least_change)
    item = inverse(heavy, size)
    return item, pair.changes(both(lambda side: pick(item, rows[side])), len(heavy))


def total_tones(pair: ProfilePair, totals: Both[np.ndarray], floors: Floors, noise: float = 0) -> np.ndarray:
    """Colour figures that are known only for the whole capture. Floors are shares of the smaller side's sum."""
    per_step = both(lambda side: totals[side] / pair[side].captured_steps)
    return tones_of(signs_of(per_step, floors, float(min(map(np.sum, per_step))), noise))
