"""Which cells are coloured: those whose change the estimator confirms."""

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
    return _BY_SIGN[signs]


def device_tones(pair: ProfilePair, rows: Both[np.ndarray], size: int) -> np.ndarray:
    """For rows that sum the device time of sites. `rows` gives each site's, or -1."""
    heavy, changes = heavy_changes(pair, rows, size)
    return tones_of(pick(changes.signs, heavy, 0)) if changes else np.zeros(size, np.int64)


def heavy_changes(pair: ProfilePair, rows: Both[np.ndarray], size: int) -> tuple[np.ndarray, Changes | None]:
    """Each row's item in the changes, or -1 if it is too light to matter. A table of all rows could be huge."""
    if not len(pair.sampling.steps[0]):
        return np.full(size, -1), None
    means = both(lambda side: np.bincount(rows[side] + 1, pair.site_time[side], size + 1)[1:])
    heavy = np.flatnonzero(np.maximum(*means) > pair.least_change)
    item = inverse(heavy, size)
    return item, pair.changes(both(lambda side: pick(item, rows[side])), len(heavy))


def total_tones(pair: ProfilePair, totals: Both[np.ndarray], floors: Floors, noise: float = 0) -> np.ndarray:
    """For figures that are known only for the whole capture. The floors' whole is the sum of the base's."""
    per_step = both(lambda side: totals[side] / pair[side].captured_steps)
    return tones_of(signs_of(per_step, floors, float(min(map(np.sum, per_step))), noise))
