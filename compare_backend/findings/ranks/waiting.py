"""Tells the rank that causes a delay from those that wait for it, by comparing each rank with its base.

A collective that only got longer because its rank waits for another is called an echo of that rank's change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from compare_backend.findings.finding import WORSE, Finding, Subject
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.step import StepChanges
from compare_backend.findings.verdict import timing_verdict
from compare_backend.findings.work.collectives import changes_of
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Phase
from compare_backend.statistics.thresholds import OTHERS_EXPLAIN_WAITING, RANKS_ALIKE
from compare_backend.statistics.totals import Change

_HOST_BOUND = 0.1  # of the step; a device that is idle for longer follows its host's drift
_OF_THE_CHANGE = 0.5  # a collective's change is put down to waiting, or to its transfer, if that is this much of it


class RankRole(Notice, frozen=True):
    role: Literal["origin", "cause", "late", "slower", "slower_like_all", "unreadable", "not_timed", "not_checked"]


class WaitsFor(Notice, frozen=True):
    ranks: tuple[int, ...]


class MissingFrom(Notice, frozen=True):
    side: int


@dataclass
class Waiting:
    """What the changes in collectives say about who waits for whom."""

    waits_for: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    awaited: set[int] = field(default_factory=set)
    echoes: set[tuple[int, Subject]] = field(default_factory=set)  # (rank, collective) that mirrors another change
    host_bound: bool = False


def own_delay(outcome: Outcome) -> float:
    """Add up a rank's slowdowns outside collectives."""
    return sum(f.diff for f in outcome.findings if f.timing in WORSE and f.kind != "communication")


def _own_change(outcome: Outcome) -> float:
    return sum(f.diff for f in outcome.findings if f.timing != "same" and f.kind != "communication")


def _lateness(outcome: Outcome) -> float:
    """Return how much longer the step is outside collectives, whether or not a finding says why."""
    return sum(row.diff for row in outcome.timed.bridge if row.part != "communication") if outcome.timed else 0


def _is_host_bound(outcomes: Iterable[Outcome]) -> bool:
    """Whether in both runs some rank's device waits for its host for much of the step."""
    splits = zip(*((outcome.runs[0].split, outcome.runs[1].split) for outcome in outcomes), strict=True)
    return all(any(split and split.idle > _HOST_BOUND * sum(split) for split in side) for side in splits)


def _may_be_drift(finding: Finding, outcome: Outcome, on_every_rank: bool) -> bool:
    """Whether a collective's change may only be waiting for a host that drifted.

    If all ranks wait, it may be for one that was not captured, so only their own steps can tell.
    """
    wait, transfer = (change / finding.diff for change in changes_of(finding))
    if on_every_rank:
        return wait >= _OF_THE_CHANGE and outcome.timed is not None and not outcome.timed.judged.step.is_shown
    return not transfer >= _OF_THE_CHANGE  # it may be unknown


def who_waits(every: dict[int, Outcome]) -> Waiting:
    """Work out which ranks wait for which.

    The network is the same for all, so a collective that changed on some ranks and not on others shows waiting.
    """
    outcomes = {rank: outcome for rank, outcome in every.items() if outcome.timed and not outcome.timing_unfit}
    changes: dict[tuple[Subject, int], dict[int, Finding]] = defaultdict(dict)
    for rank, outcome in outcomes.items():
        for finding in outcome.findings:
            if finding.kind == "communication" and finding.timing in ("slower", "faster"):
                changes[finding.subject, 1 if finding.timing == "slower" else -1][rank] = finding
    own = {rank: _own_change(outcome) for rank, outcome in outcomes.items()}
    waiting = Waiting(host_bound=_is_host_bound(outcomes.values()))
    for (name, sign), findings in changes.items():
        sizes = {rank: abs(finding.diff) for rank, finding in findings.items()}
        others = [rank for rank in outcomes if rank not in sizes]
        if waiting.host_bound:  # hosts drift, and only the rank that is awaited can show that its host did more
            doubted = (rank for rank, one in findings.items() if _may_be_drift(one, outcomes[rank], not others))
            waiting.echoes |= {(rank, name) for rank in doubted}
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
    exposed = {rank: split.exposed_communication for rank, one in outcomes.items() if (split := one.runs[1].split)}
    unexplained = {
        rank: _awaited_by(rank, one, own, exposed) for rank, one in outcomes.items() if not waiting.waits_for[rank]
    }
    for rank, late in unexplained.items():
        waiting.waits_for[rank] = {other for other in late if not unexplained.get(other)}
        waiting.awaited |= waiting.waits_for[rank]
    return waiting


def _awaited_by(rank: int, outcome: Outcome, own: dict[int, float], exposed: dict[int, float]) -> set[int]:
    """Find whom a rank waits for from its bridge, since a collective that was long already may have no finding.

    Such a rank is among the last to arrive, and its findings put it behind by about as much as the waiting grew.
    """
    grown = sum(row.diff for row in outcome.timed.bridge if row.part == "communication") if outcome.timed else 0
    least, most = OTHERS_EXPLAIN_WAITING * grown, grown / OTHERS_EXPLAIN_WAITING
    shortest = min(exposed.values(), default=0)
    last = (other for other, time in exposed.items() if time < shortest + least)
    return {other for other in last if own[other] > 0 and least < own[other] - own[rank] < most}


def without_echoes(rank: int, outcome: Outcome, waiting: Waiting) -> Outcome:
    """Judge a rank again by the rest of its step, without the collectives that only mirror another rank's change."""
    echoes = [f for f in outcome.findings if f.kind == "communication" and (rank, f.subject) in waiting.echoes]
    if outcome.timed is None or not echoes:
        return outcome

    def doubted(change: Change, phase: Phase | None = None) -> Change:
        return change.without(sum(f.cost or 0 for f in echoes if phase in (None, f.serving)))

    def own(changes: StepChanges) -> StepChanges:
        phases = {phase: change and doubted(change, phase) for phase, change in changes.phases.items()}
        step, busy, net = map(doubted, (changes.step, changes.busy, changes.net))
        return replace(changes, step=step, busy=busy, net=net, phases=phases)

    timed, kept = outcome.timed, [f for f in outcome.findings if not any(f is echo for echo in echoes)]
    judged = own(timed.judged)
    measured = judged if timed.measured is timed.judged else own(timed.measured)
    verdict = timing_verdict(judged, kept)
    return replace(outcome, findings=kept, timed=replace(timed, measured=measured, judged=judged, verdict=verdict))


def roles(outcomes: dict[int, Outcome], waiting: Waiting) -> dict[int, tuple[Notice, ...]]:
    """Give each rank its role in the summary, such as causing the delay or waiting for another rank."""
    slowed = {rank for rank, outcome in outcomes.items() if own_delay(outcome) > 0}

    def delays_itself(rank: int) -> bool:
        """Whether its own step got longer. It may instead just wait less for a rank that is later still."""
        timed = outcomes[rank].timed
        return rank in slowed and timed is not None and timed.measured.step.diff > timed.measured.step.floor

    def of(rank: int) -> Iterator[Notice]:
        if any(finding.accuracy == "origin" for finding in outcomes[rank].findings):
            yield RankRole("origin")
        if rank in waiting.awaited and waiting.host_bound and outcomes[rank].timing_verdict != "regressed":
            yield RankRole("late")
        elif rank in waiting.awaited or (delays_itself(rank) and len(slowed) < len(outcomes) and not waiting.awaited):
            yield RankRole("cause")
        elif rank in slowed:
            yield RankRole("slower_like_all" if len(slowed) == len(outcomes) > 1 else "slower")
        if waiting.waits_for[rank]:
            yield WaitsFor(tuple(sorted(waiting.waits_for[rank])))

    return {rank: tuple(of(rank)) for rank in outcomes}
