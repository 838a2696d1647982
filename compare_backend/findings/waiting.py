"""Tells the rank that causes a delay from those that wait for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from compare_backend.findings.finding import WORSE, Subject
from compare_backend.findings.outcome import Outcome
from compare_backend.model.notice import Notice
from compare_backend.statistics.thresholds import OTHERS_EXPLAIN_WAITING, RANKS_ALIKE


class RankRole(Notice, frozen=True):
    role: Literal["origin", "cause", "slower", "slower_like_all", "unreadable", "not_timed", "not_checked"]


class WaitsFor(Notice, frozen=True):
    ranks: tuple[int, ...]


class MissingFrom(Notice, frozen=True):
    side: int


@dataclass
class Waiting:
    """What the changes in collectives say about who waits for whom."""

    waits_for: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    awaited: set[int] = field(default_factory=set)
    echoes: set[tuple[int, Subject]] = field(default_factory=set)  # (rank, collective) that mirrors another finding


def own_delay(outcome: Outcome) -> float:
    return sum(f.diff for f in outcome.findings if f.timing in WORSE and f.kind != "communication")


def _own_change(outcome: Outcome) -> float:
    return sum(f.diff for f in outcome.findings if f.timing != "same" and f.kind != "communication")


def _lateness(outcome: Outcome) -> float:
    """How much longer the step is outside collectives, whether or not a finding says why."""
    return sum(row.diff for row in outcome.timed.bridge if row.part != "communication") if outcome.timed else 0


def who_waits(outcomes: dict[int, Outcome]) -> Waiting:
    """A collective that changed on some ranks and not on others shows waiting, for the network is the same for all."""
    changes: dict[tuple[Subject, int], dict[int, float]] = defaultdict(dict)
    for rank, outcome in outcomes.items():
        for finding in outcome.findings:
            if finding.kind == "communication" and finding.timing in ("slower", "faster"):
                changes[finding.subject, 1 if finding.timing == "slower" else -1][rank] = abs(finding.diff)
    own = {rank: _own_change(outcome) for rank, outcome in outcomes.items()}
    waiting = Waiting()
    for (name, sign), sizes in changes.items():
        others = [rank for rank, outcome in outcomes.items() if rank not in sizes and outcome.timed]
        if not others:
            continue
        # A rank that arrives earlier waits longer, and the other way round.
        cancelled = {rank for rank, size in sizes.items() if -sign * own[rank] >= RANKS_ALIKE * size}
        waiting.echoes |= {(rank, name) for rank in cancelled}
        if not (waiters := sizes.keys() - cancelled):
            continue
        enough = OTHERS_EXPLAIN_WAITING * float(np.median([sizes[rank] for rank in waiters]))
        causes = {rank for rank in others if sign * own[rank] >= enough}
        if not causes and sum(max(sign * own[rank], 0) for rank in others) >= enough:  # a pipeline's delays add up
            causes = {rank for rank in others if sign * own[rank] > 0}
        if causes:
            waiting.echoes |= {(rank, name) for rank in waiters}
        if sign > 0:
            causes = causes or {rank for rank in others if _lateness(outcomes[rank]) >= enough}
            waiting.awaited |= causes
            for rank in waiters:
                waiting.waits_for[rank] |= causes
    return waiting


def roles(outcomes: dict[int, Outcome], waiting: Waiting) -> dict[int, tuple[Notice, ...]]:
    slowed = {rank for rank, outcome in outcomes.items() if own_delay(outcome) > 0}

    def of(rank: int) -> Iterator[Notice]:
        if any(finding.accuracy == "origin" for finding in outcomes[rank].findings):
            yield RankRole("origin")
        if rank in waiting.awaited or (rank in slowed and len(slowed) < len(outcomes) and not waiting.awaited):
            yield RankRole("cause")
        elif rank in slowed:
            yield RankRole("slower_like_all" if len(slowed) == len(outcomes) > 1 else "slower")
        if waiting.waits_for[rank]:
            yield WaitsFor(tuple(sorted(waiting.waits_for[rank])))

    return {rank: tuple(of(rank)) for rank in outcomes}
