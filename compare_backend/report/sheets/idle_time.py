"""IdleTime: what the device waited for, and where."""

from __future__ import annotations

import numpy as np

from compare_backend.beans.figures import MS, Joined, diff, per_side, reordered
from compare_backend.beans.idle_places import idle_places
from compare_backend.findings.host.reasons import IdlePlace
from compare_backend.findings.outcome import Timed
from compare_backend.model.sheet import Column, Format, Sheet, Tone
from compare_backend.model.sides import both
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause
from compare_backend.report.sheets.step_bridge import bridge_tone
from compare_backend.report.words.host import IDLE_CAUSES

NAME = "IdleTime"
_NOTE = (
    "The mean step; the rows sum to its idle time. A gap is divided by what the thread that ended it did meanwhile. "
    "Host time is what those calls took, whether or not the device waited."
)


def idle_time(pair: ProfilePair, timed: Timed) -> Sheet:
    idle = both(lambda side: pair[side].idle)
    places = idle_places(pair, idle, by_module=pair.has_modules)
    causes, askers = both(lambda side: idle[side].cause), both(lambda side: pair[side].text[idle[side].asker])
    asker_keys = both(lambda side: pair.operator_keys[side][idle[side].asker])
    joined = Joined.by(causes, places.modules, places.labels, asker_keys)

    def means(side: int, times: np.ndarray) -> np.ndarray:
        return pair.sampling.mean_by(side, idle[side].step, joined.rows[side], times, joined.size)

    walls, hosts = both(lambda side: means(side, idle[side].wall)), both(lambda side: means(side, idle[side].host))
    cause = joined.either(causes).astype(np.int64)
    names = [
        places.name(0, first) if first >= 0 else places.name(1, other)
        for first, other in zip(*joined.first, strict=True)
    ]
    coloured = {row.subject: bridge_tone(row, timed) for row in timed.bridge if row.part == "idle"}
    tones = np.array(
        [coloured.get(IdlePlace(IdleCause(c), name), Tone.NEUTRAL) for c, name in zip(cause, names, strict=True)], int
    )
    columns = [
        Column("Cause", Format.NAME, [IDLE_CAUSES[IdleCause(one)] for one in cause]),
        Column("Place", Format.TEXT, np.array([name or None for name in names], object)),
        Column("Asked By", Format.TEXT, np.array([name or None for name in joined.either(askers)], object)),
        *per_side(
            lambda side: [
                ("Idle(ms)", Format.MILLISECONDS, walls[side] / MS),
                ("Share of Idle", Format.PERCENT, walls[side] / max(walls[side].sum(), 1)),
                ("Host Time(ms)", Format.MILLISECONDS, np.where(hosts[side] > 0, hosts[side] / MS, np.nan)),
            ]
        ),
        Column(
            "Diff(ms)", Format.MILLISECONDS, diff(walls) / MS, tones=tones * (np.abs(diff(walls)) > pair.least_change)
        ),
    ]
    size = np.maximum(*walls)
    listed = (size > 0) | (np.maximum(*hosts) > pair.least_change)
    of_cause = np.maximum(*both(lambda side: np.bincount(cause, walls[side])))
    order = np.lexsort((-size, cause, -of_cause[cause]))
    return Sheet(NAME, reordered(columns, order[listed[order]]), _NOTE, frozen_columns=2)
