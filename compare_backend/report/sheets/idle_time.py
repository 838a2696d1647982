"""The IdleTime sheet: what the device waited for, and where in the program."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np

from compare_backend.beans.figures import MS, Joined, diff, per_side, reordered
from compare_backend.beans.idle_places import idle_places
from compare_backend.findings.finding import Subject
from compare_backend.findings.host.paired_calls import function_keys
from compare_backend.findings.outcome import Timed
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.columns import Interner
from compare_backend.model.sheet import Column, Format, Sheet, Tone
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.python_frames import function_name
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause
from compare_backend.report.sheets.step_bridge import bridge_tone
from compare_backend.report.words.host import IDLE_CAUSES, caller_name
from compare_backend.report.words.saying import say

NAME = "IdleTime"
FINDING = "Finding"
_NOTE = (
    "The mean step; the rows sum to its idle time. A gap is divided by what the thread that ended it did meanwhile. "
    "Host time is what those calls took, whether or not the device waited."
)


def idle_time(pair: ProfilePair, timed: Timed, found: Collection[Subject]) -> Sheet:
    """Build the sheet, with a row for each cause, place and function.

    `found` holds the subjects of the findings. Each finding on idle time marks one row, which its link leads to.
    """
    idle = both(lambda side: pair[side].idle)
    places = idle_places(pair, idle, by_module=pair.has_modules)
    causes, askers = both(lambda side: idle[side].cause), both(lambda side: pair[side].text[idle[side].asker])
    asker_keys = both(lambda side: pair.operator_keys[side][idle[side].asker])
    functions, function_ids = _functions(pair)
    joined = Joined.by(causes, places.modules, places.labels, asker_keys, function_ids)

    def means(side: int, times: np.ndarray) -> np.ndarray:
        return pair.sampling.mean_by(side, idle[side].step, joined.rows[side], times, joined.size)

    walls, hosts = both(lambda side: means(side, idle[side].wall)), both(lambda side: means(side, idle[side].host))
    cause = joined.either(causes).astype(np.int64)
    names = [
        places.name(0, first) if first >= 0 else places.name(1, other)
        for first, other in zip(*joined.first, strict=True)
    ]
    frames = np.where(joined.first[1] >= 0, *joined.firsts(functions, "")[::-1])
    tones, findings = np.full(joined.size, int(Tone.NEUTRAL)), np.full(joined.size, None, object)
    called = np.array([names, [function_name(frame) for frame in frames]], object)
    for row in timed.bridge:
        if not isinstance(subject := row.subject, IdlePlace) or not joined.size:
            continue
        tone, growth = bridge_tone(row, timed), diff(walls) * np.sign(row.diff)
        if subject not in found:
            tones[(cause == subject.cause) & (growth > 0) & (tones == Tone.NEUTRAL)] = tone
            continue
        # The row that changed most, of those at the finding's place, or else of its cause.
        at_place = (called == subject.place).any(axis=0) & bool(subject.place)
        own = np.lexsort((growth, (cause == subject.cause) | at_place, at_place, growth > abs(row.diff) / 10))[-1]
        tones[own], findings[own] = tone, findings[own] or say(subject)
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
        Column("Function", Format.TEXT, np.array([caller_name(frame) or None for frame in frames], object)),
        Column(FINDING, Format.TEXT, findings),
    ]
    size = np.maximum(*walls)
    listed = (size > 0) | (np.maximum(*hosts) > pair.least_change)
    of_cause = np.maximum(*both(lambda side: np.bincount(cause, walls[side])))
    order = np.lexsort((-size, cause, -of_cause[cause]))
    return Sheet(NAME, reordered(columns, order[listed[order]]), _NOTE, frozen_columns=2)


def _functions(pair: ProfilePair) -> tuple[Both[np.ndarray], Both[np.ndarray]]:
    """Return the user's Python frame for each row of idle time, and an id that is equal for one function in both runs.

    If either run has no frames, neither run's are used, since their rows could not pair.
    """
    sources = both(lambda side: pair[side].idle.source * all(profile.idle.source.any() for profile in pair))
    keys = function_keys(both(lambda side: pair[side].text[np.unique(sources[side])].tolist()))
    known: Interner[Hashable] = Interner("")
    ids = both(lambda side: pair[side].map_text(sources[side], lambda name: known.id(keys[side][name]), np.int64))
    return both(lambda side: pair[side].text[sources[side]]), ids
