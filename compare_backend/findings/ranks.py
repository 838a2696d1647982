"""The outcomes of a job's ranks -> one outcome, which tells the rank that causes a delay from those that wait."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from compare_backend.beans.figures import MS, per_side
from compare_backend.findings.finding import WORSE, Finding, milliseconds, ranked
from compare_backend.findings.outcome import Outcome, RankSummary
from compare_backend.model.sheet import Column, Format, Sheet, Tone

SHEET = "Ranks"
UNREADABLE = "unreadable"
_NAMED_RANKS = 8
_EXPLAINS = 0.5  # the least share of a collective's change that other ranks' own work must account for
_CANCELS = 0.75  # the same for the rank's own work, which is measured on the same clock
_ALIKE = 0.75
_PARTS = {
    "Step Time(ms)": "total",
    "Compute(ms)": "compute",
    "Exposed Communication(ms)": "exposed_communication",
    "Idle(ms)": "idle",
}


@dataclass
class _Waiting:
    """What the changes in collectives say about who waits for whom."""

    waits_for: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    awaited: set[int] = field(default_factory=set)
    echoes: set[tuple[int, str]] = field(default_factory=set)  # (rank, collective) that only mirrors another finding


def worst_rank(outcomes: dict[int, Outcome]) -> int:
    """Error origins count first, then time lost by the rank's own doing, then time lost waiting."""
    awaited = _waiting(outcomes).awaited

    def badness(rank: int) -> tuple[float, ...]:
        outcome = outcomes[rank]
        origins = sum(finding.accuracy == "origin" for finding in outcome.findings)
        changed = sum(abs(finding.diff_ms or 0) for finding in outcome.findings)
        return origins, outcome.inaccurate, rank in awaited, _own_delay(outcome), outcome.slower, changed

    return max(sorted(outcomes), key=badness)


def combine(
    outcomes: dict[int, Outcome], gaps: dict[int, str], failures: dict[int, str], detailed: Outcome, detailed_rank: int
) -> Outcome:
    """`gaps` are the ranks that were not, or not wholly, compared; `failures` says why the unreadable ones were not."""
    waiting = _waiting(outcomes)
    slowed = {rank for rank, outcome in outcomes.items() if _own_delay(outcome) > 0}
    ranks = {rank: RankSummary(rank, "inconclusive", gap, (None, None)) for rank, gap in gaps.items()}
    kept = {}
    for rank, outcome in sorted(outcomes.items()):
        kept[rank] = [f for f in outcome.findings if f.kind != "communication" or (rank, f.name) not in waiting.echoes]
        verdict = replace(outcome, findings=kept[rank]).verdict
        if rank in gaps and verdict != "regressed":
            verdict = "inconclusive"
        roles = [*_roles(rank, outcome, waiting, slowed, len(outcomes)), *([gaps[rank]] if rank in gaps else [])]
        ranks[rank] = RankSummary(rank, verdict, "; ".join(roles), (outcome.runs[0].split, outcome.runs[1].split))
    summaries = [ranks[rank] for rank in sorted(ranks)]
    warnings = {rank: [f"could not be read, which fails --fail_on: {why}"] for rank, why in failures.items()}
    return replace(
        detailed,
        findings=ranked(_merged(kept, detailed_rank)),
        warnings=[
            *_warnings(warnings, len(ranks)),
            *_warnings({rank: outcome.warnings for rank, outcome in outcomes.items()}, len(outcomes)),
        ],
        timed=any(outcome.timed for outcome in outcomes.values()),
        tensors_compared=sum(outcome.tensors_compared for outcome in outcomes.values()),
        tensors_failed=sum(outcome.tensors_failed for outcome in outcomes.values()),
        tensors_missing=sum(outcome.tensors_missing for outcome in outcomes.values()),
        sheets=[_sheet(summaries), *detailed.sheets],
        ranks=summaries,
        detailed_rank=detailed_rank,
    )


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    more = f" and {len(numbers) - _NAMED_RANKS} more" if len(numbers) > _NAMED_RANKS else ""
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers[:_NAMED_RANKS])}{more}"


def _own_delay(outcome: Outcome) -> float:
    return sum(f.diff_ms or 0 for f in outcome.findings if f.timing in WORSE and f.kind != "communication")


def _own_change(outcome: Outcome) -> float:
    return sum(f.diff_ms or 0 for f in outcome.findings if f.timing != "same" and f.kind != "communication")


def _lateness(outcome: Outcome) -> float:
    """How much longer the step is outside collectives, whether or not a finding says why."""
    base, comparison = (run.split for run in outcome.runs)
    return comparison.compute + comparison.idle - base.compute - base.idle if base and comparison else 0


def _waiting(outcomes: dict[int, Outcome]) -> _Waiting:
    """A collective that changed on some ranks and not on others shows waiting, for the network is the same for all."""
    changes: dict[tuple[str, int], dict[int, float]] = defaultdict(dict)
    for rank, outcome in outcomes.items():
        for finding in outcome.findings:
            if finding.kind == "communication" and finding.timing in ("slower", "faster"):
                changes[finding.name, 1 if finding.timing == "slower" else -1][rank] = abs(finding.diff_ms or 0)
    own = {rank: _own_change(outcome) for rank, outcome in outcomes.items()}
    waiting = _Waiting()
    for (name, sign), sizes in changes.items():
        others = [rank for rank, outcome in outcomes.items() if rank not in sizes and outcome.timed]
        if not others:
            continue
        # A rank that arrives earlier waits longer, and the other way round.
        cancelled = {rank for rank, size in sizes.items() if -sign * own[rank] >= _CANCELS * size}
        waiting.echoes |= {(rank, name) for rank in cancelled}
        if not (waiters := sizes.keys() - cancelled):
            continue
        enough = _EXPLAINS * float(np.median([sizes[rank] for rank in waiters]))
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


def _roles(rank: int, outcome: Outcome, waiting: _Waiting, slowed: set[int], compared: int) -> Iterator[str]:
    if any(finding.accuracy == "origin" for finding in outcome.findings):
        yield "error origin"
    if rank in waiting.awaited or (rank in slowed and len(slowed) < compared and not waiting.awaited):
        yield "causes the delay"
    elif rank in slowed:
        yield "slower, like every rank" if len(slowed) == compared > 1 else "slower"
    if waiting.waits_for[rank]:
        yield f"waits for {name_ranks(waiting.waits_for[rank])}"


def _merged(by_rank: dict[int, list[Finding]], detailed_rank: int) -> Iterator[Finding]:
    """A finding that every rank has appears once, with the figures of the rank where it is largest."""
    alike = defaultdict(list)
    for rank, findings in by_rank.items():
        for finding in findings:
            alike[finding.kind, finding.name, finding.timing, finding.accuracy].append(replace(finding, rank=rank))
    for findings in alike.values():
        if len({finding.rank for finding in findings}) == len(by_rank) > 1:
            yield _shared(ranked(findings), detailed_rank)
        else:  # a link would lead to another rank's row
            yield from (f if f.rank == detailed_rank else replace(f, _link=None) for f in findings)


def _shared(largest_first: list[Finding], detailed_rank: int) -> Finding:
    largest, least = largest_first[0], largest_first[-1].diff_ms or 0
    reason = largest.reason
    if abs(least) < _ALIKE * abs(largest.diff_ms or 0):
        reason += f"; most on rank {largest.rank}, and down to {milliseconds(least * MS)} on the others"
    link = next(finding._link for finding in largest_first if finding.rank == detailed_rank)
    return replace(largest, rank=None, reason=reason, _link=link)


def _warnings(by_rank: dict[int, list[str]], every: int) -> Iterator[str]:
    """Warnings that differ only in their figures are one, and one that `every` rank has names none."""
    alike: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, warnings in sorted(by_rank.items()):
        for warning in warnings:
            alike["".join(letter for letter in warning if letter.isalpha())][rank] = warning
    for texts in alike.values():
        (rank, text), *others = texts.items()
        if len(texts) == every and len(set(texts.values())) == 1:
            yield text
        else:
            yield f"rank {rank}: {text}" + (f" (likewise {name_ranks(dict(others))})" if others else "")


def _sheet(ranks: list[RankSummary]) -> Sheet:
    def part(side: int, name: str) -> np.ndarray:
        return np.array([getattr(rank.splits[side], name, None) for rank in ranks], np.float64)

    verdict_tones = {"regressed": Tone.WORSE, "improved": Tone.BETTER, "inconclusive": Tone.CAUTION}
    tones = [verdict_tones.get(rank.verdict, Tone.NEUTRAL) for rank in ranks]
    role_tones = [
        Tone.CAUTION if rank.role.startswith("waits") else tone * bool(rank.role)
        for rank, tone in zip(ranks, tones, strict=True)
    ]
    columns = [
        Column("Rank", Format.COUNT, [rank.rank for rank in ranks]),
        *per_side(lambda side: [(header, Format.MILLISECONDS, part(side, name)) for header, name in _PARTS.items()]),
        *(
            Column(f"Diff {header}", Format.MILLISECONDS, part(1, name) - part(0, name))
            for header, name in _PARTS.items()
        ),
        Column("Verdict", Format.TEXT, [rank.verdict for rank in ranks], tones=tones),
        Column("Role", Format.TEXT, [rank.role or None for rank in ranks], tones=role_tones),
    ]
    return Sheet(SHEET, columns, "Each rank's step of median length.")
