"""Findings on gaps in which the device waits for the host. The total drifts, so only a stall at one place counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.beans.idle_places import idle_places
from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.explain.reasons import IdlePlace, Stall
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.levels import Level, Levels
from compare_backend.model.columns import extreme_by, inverse
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.profile import HostTimes, IdleCause
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import STALL_SHARE_OF_CPU_STEP, STALL_SHARE_OF_STEP
from compare_backend.statistics.totals import stalls


@dataclass(frozen=True)
class _Longest:
    gaps: HostTimes
    place: np.ndarray  # per gap
    table: np.ndarray  # samples x places


def idle_findings(pair: ProfilePair, levels: Levels, accuracy: AccuracyJoin) -> Iterator[Finding]:
    steps, pairs = pair.sampling.steps, pair.module_pairs
    samples = both(lambda side: inverse(steps[side], len(pair[side].steps))[pair[side].host_times.step])
    judged = both(lambda side: (samples[side] >= 0) & ~levels.ignored_modules[pairs.rows[side][pair[side].host_times.module]])
    gaps = both(lambda side: pair[side].host_times.take(judged[side]))
    places = idle_places(pair, gaps, by_module=levels.finest == Level.MODULE)
    loading = both(lambda side: gaps[side].cause == IdleCause.DATA_LOADING)
    joined = Joined.by(places.modules, places.labels, loading)

    def longest(side: int) -> _Longest:
        cells = samples[side][judged[side]] * joined.size + joined.rows[side]
        table = extreme_by(np.maximum, cells, gaps[side].wall, len(steps[side]) * joined.size, 0)
        return _Longest(gaps[side], joined.rows[side], table.reshape(len(steps[side]), joined.size))

    found = both(longest)
    share = STALL_SHARE_OF_CPU_STEP if pair.on_cpu else STALL_SHARE_OF_STEP
    for side in SIDES:
        margin = share * float(median(pair[1 - side].steps.duration[steps[1 - side]]))
        stalled = stalls(found[side].table, found[1 - side].table, margin)
        for place in np.flatnonzero(stalled.any(axis=0)).tolist():
            example = int(np.argmax(gaps[side].wall * (joined.rows[side] == place)))
            row = int(places.modules[side][example])
            verdict = accuracy.verdict([row])
            gap, text = gaps[side].take(np.array([example])), pair[side].text
            cause, name = IdleCause(gap.cause[0]), places.name(side, example)
            around = text[gap.asker[0]], "", text[gap.before[0]]
            times = _times(pair, found, place, bool(stalled[:, place].all()))
            yield Finding(
                "idle",
                IdlePlace(cause, name, "" if name else around[2]),
                "slower" if side else "faster",
                (Stall(side, int(stalled[:, place].sum()), len(stalled), cause, *around, pair.on_cpu),),
                times,
                cost=float(np.diff([pair.sampling.weights[own] @ found[own].table[:, place] for own in SIDES])[0]),
                accuracy="unknown" if verdict == "origin" else verdict,  # the module's own finding reports an origin
                link=Link("modules", name) if row >= 0 else Link("idle", name or 0),
            )


def _times(pair: ProfilePair, found: Both[_Longest], place: int, in_every_step: bool) -> Both[float]:
    """A stall in only some steps is spread over all."""
    gaps = both(lambda side: found[side].table[:, place])
    return both(lambda side: float(median(gaps[side]) if in_every_step else pair.sampling.weights[side] @ gaps[side]))
