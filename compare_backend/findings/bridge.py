"""From the base's mean step to the comparison's, row by row, with nothing left over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.beans.idle_places import idle_places
from compare_backend.findings.explain.named_work import NamedWork
from compare_backend.findings.explain.reasons import IdlePlace, Swap
from compare_backend.findings.finding import Finding, Subject
from compare_backend.findings.levels import Level, Levels
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause
from compare_backend.statistics.thresholds import DEVICE_REPEATS_TO

Part = Literal["compute", "communication", "idle"]
PARTS: tuple[Part, ...] = ("compute", "communication", "idle")
_OWN_ROW = 0.25  # of all that changed under its cause


class RestOfCompute(Notice, frozen=True):
    is_all: bool


class IgnoredWork(Notice, frozen=True):
    pass


class EitherName(Notice, frozen=True):
    """What the sides call one thing, in an order that does not depend on which is the base."""

    names: tuple[Subject, ...]


@dataclass(frozen=True)
class BridgeRow:
    """Nanoseconds of the mean step."""

    part: Part
    subject: Subject
    times: Both[float]
    believed: bool = False  # a finding stands behind it

    @property
    def diff(self) -> float:
        return self.times[1] - self.times[0]


def bridge(pair: ProfilePair, levels: Levels, findings: Sequence[Finding]) -> list[BridgeRow]:
    """Compute, then communication, then idle time; in each, the largest changes first."""
    believed = {finding.subject for finding in findings if finding.kind == "communication" and not finding.hidden}
    stalled = {_place_of(f.subject) for f in findings if isinstance(f.subject, IdlePlace)}
    rows = [*_compute(pair, levels, findings), *_communication(pair, believed), *_idle(pair, levels, stalled)]
    return sorted((row for row in rows if any(row.times)), key=lambda row: (PARTS.index(row.part), -abs(row.diff)))


def _walls(pair: ProfilePair, sites: Both[np.ndarray]) -> Both[float]:
    return both(lambda side: float(pair.site_wall[side][sites[side]].sum()))


def _compute(pair: ProfilePair, levels: Levels, findings: Sequence[Finding]) -> Iterator[BridgeRow]:
    computes = both(lambda side: pair[side].sites.kind != Kind.COMMUNICATION)
    ignored = both(lambda side: computes[side] & (levels.of_site[side] == Level.IGNORED))
    rest = both(lambda side: computes[side] & ~ignored[side])
    named = [f for f in findings if f.sites and f.kind != "communication" and f.timing not in ("same", "unknown")]
    for finding in named:
        assert finding.sites
        yield BridgeRow("compute", _either_name(finding), _walls(pair, finding.sites), believed=True)
        for side, sites in enumerate(finding.sites):
            rest[side][sites] = False
    yield BridgeRow("compute", RestOfCompute(is_all=not named), _walls(pair, rest))
    yield BridgeRow("compute", IgnoredWork(), _walls(pair, ignored))


def _either_name(finding: Finding) -> Subject:
    subject, other = finding.subject, finding.base_subject
    if isinstance(subject, Swap):
        return Swap(subject.noun, min(subject.old, subject.new), max(subject.old, subject.new), either_way=True)
    return (
        EitherName(tuple(sorted((subject, other))))
        if isinstance(subject, str) and isinstance(other, str) and other != subject
        else subject
    )


def _communication(pair: ProfilePair, believed: set[Subject]) -> Iterator[BridgeRow]:
    work = NamedWork(pair, both(lambda side: np.flatnonzero(pair[side].sites.kind == Kind.COMMUNICATION)), "collective")
    for item, name in enumerate(work.names[0]):
        yield BridgeRow("communication", name, _walls(pair, work.sites_of([item])), name in believed)


def _place_of(place: IdlePlace) -> tuple[IdleCause, str]:
    return place.cause, place.place


def _idle(pair: ProfilePair, levels: Levels, stalled: set[tuple[IdleCause, str]]) -> Iterator[BridgeRow]:
    """A row for each cause, and for each place that stands out in it."""
    idle = both(lambda side: pair[side].idle)
    places = idle_places(pair, idle, by_module=levels.finest == Level.MODULE)
    causes = both(lambda side: idle[side].cause)
    joined = Joined.by(causes, places.modules, places.labels)
    walls = both(
        lambda side: pair.usual_sampling.mean_by(side, idle[side].step, joined.rows[side], idle[side].wall, joined.size)
    )
    cause, size = joined.either(causes).astype(np.int64), np.abs(walls[1] - walls[0])
    step = min(float(pair.site_wall[side].sum() + walls[side].sum()) for side in (0, 1))
    apart = (size > DEVICE_REPEATS_TO * step) & (size > _OWN_ROW * np.bincount(cause, size)[cause])
    for row in np.flatnonzero(apart).tolist():
        names = sorted({places.name(side, first[row]) for side, first in enumerate(joined.first) if first[row] >= 0})
        apart[row] = bool(names[0])
        if apart[row]:
            subject = IdlePlace(IdleCause(cause[row]), names[0])
            believed = any((subject.cause, name) in stalled for name in names)
            yield BridgeRow("idle", subject, (float(walls[0][row]), float(walls[1][row])), believed)
    for each in IdleCause:
        times = both(lambda side, each=each: float(walls[side][(cause == each) & ~apart].sum()))  # type: ignore[misc]
        yield BridgeRow("idle", IdlePlace(each), times, (each, "") in stalled)
