"""Builds the bridge: the rows under `Step` in a report, whose changes add up exactly to the change in the step.

Each finding on compute or idle time has its own row. What no finding covers goes into rows such as "other compute".
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from compare_backend.findings.explain.named_work import NamedWork
from compare_backend.findings.finding import Finding, Subject
from compare_backend.findings.host.changes import HostChanges
from compare_backend.findings.step import StepChanges
from compare_backend.findings.subjects import IdlePlace, Swap
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import ProfilePair

StepPart = Literal["compute", "communication", "idle"]
PARTS: tuple[StepPart, ...] = ("compute", "communication", "idle")


class RestOfCompute(Notice, frozen=True):
    """Names the row of compute work that no finding covers. `is_all` says that no other row has compute work."""

    is_all: bool


class IgnoredWork(Notice, frozen=True):
    """Names the row of the modules that `--ignore` leaves out."""


class ProfilerOverhead(Notice, frozen=True):
    """Names the row that holds the difference between profiled and unprofiled steps."""


class EitherName(Notice, frozen=True):
    """Both sides' names for one thing, sorted so that swapping the runs gives the same row."""

    names: tuple[Subject, ...]


class BridgeRow(Frozen):
    """One share of the mean step on both sides, in nanoseconds."""

    part: StepPart
    subject: Subject
    times: Both[float]
    believed: bool = False  # a finding stands behind it

    @property
    def diff(self) -> float:
        return self.times[1] - self.times[0]


def bridge(pair: ProfilePair, levels: Levels, findings: Sequence[Finding], host: HostChanges) -> list[BridgeRow]:
    """List the rows for compute, then communication, then idle time. Within each, the largest change comes first."""
    believed = {finding.subject for finding in findings if finding.kind == "communication" and not finding.hidden}
    rows = [*_compute(pair, levels, findings), *_communication(pair, believed), *_idle(host)]
    return sorted((row for row in rows if any(row.times)), key=lambda row: (PARTS.index(row.part), -abs(row.diff)))


def overhead_rows(changes: StepChanges) -> list[BridgeRow]:
    """If the step was timed without the profiler, return the row that makes the traces' rows add up to that time."""
    step, profiled = changes.step, changes.profiled
    if profiled is None:
        return []
    return [BridgeRow("idle", ProfilerOverhead(), (step.base - profiled.base, step.comparison - profiled.comparison))]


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


def _idle(host: HostChanges) -> Iterator[BridgeRow]:
    yield from (BridgeRow("idle", one.subject, one.times, one.answer != "unknown") for one in host.remainders)
    yield from (BridgeRow("idle", IdlePlace(cause), times) for cause, times in host.rest.items())
