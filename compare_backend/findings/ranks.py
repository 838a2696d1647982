"""The outcomes of a job's ranks -> one outcome, which tells the rank that causes a delay from those that wait."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from compare_backend.beans.figures import per_side
from compare_backend.findings.finding import WORSE, Finding, ranked
from compare_backend.findings.outcome import Outcome, RankSummary
from compare_backend.model.sheet import Column, Format, Sheet, Tone

SHEET = "Ranks"
_NAMED_RANKS = 8
_PARTS = {
    "Step Time(ms)": "total",
    "Compute(ms)": "compute",
    "Exposed Communication(ms)": "exposed_communication",
    "Idle(ms)": "idle",
}


def worst_rank(outcomes: dict[int, Outcome]) -> int:
    """Error origins count first, then time lost by the rank's own doing, then time lost waiting."""

    def badness(rank: int) -> tuple[float, ...]:
        outcome = outcomes[rank]
        origins = sum(finding.accuracy == "origin" for finding in outcome.findings)
        return origins, outcome.inaccurate, _own_delay(outcome), outcome.slower, len(outcome.findings) > 0

    return max(sorted(outcomes), key=badness)


def combine(outcomes: dict[int, Outcome], unreadable: dict[int, str], detailed: Outcome, detailed_rank: int) -> Outcome:
    culprits = [rank for rank, outcome in outcomes.items() if _own_delay(outcome) > 0]
    # A collective that got no slower on a rank that is itself slower only shows the others waiting for that rank.
    awaited: dict[str, list[int]] = {
        name: [rank for rank in culprits if name not in _slower_collectives(outcomes[rank])]
        for name in set().union(*map(_slower_collectives, outcomes.values()))
    }
    ranks, kept = [], {}
    for rank, outcome in sorted(outcomes.items()):
        waits_for = sorted({other for name in _slower_collectives(outcome) for other in awaited[name]})
        kept[rank] = [f for f in outcome.findings if not (f.kind == "communication" and awaited.get(f.name))]
        roles = [
            "error origin" if any(finding.accuracy == "origin" for finding in outcome.findings) else "",
            ("slower, like every rank" if len(culprits) == len(outcomes) else "causes the delay")
            if rank in culprits
            else "",
            f"waits for {name_ranks(waits_for)}" if waits_for else "",
        ]
        verdict = replace(outcome, findings=kept[rank]).verdict
        ranks.append(
            RankSummary(rank, verdict, "; ".join(filter(None, roles)), (outcome.runs[0].split, outcome.runs[1].split))
        )
    ranks += [RankSummary(rank, "inconclusive", "unreadable", (None, None)) for rank in unreadable]
    ranks.sort(key=lambda summary: summary.rank)
    return replace(
        detailed,
        findings=ranked(_merged(kept)),
        warnings=[*(f"rank {rank} could not be read: {why}" for rank, why in unreadable.items()), *_warnings(outcomes)],
        timed=any(outcome.timed for outcome in outcomes.values()),
        tensors_compared=sum(outcome.tensors_compared for outcome in outcomes.values()),
        tensors_failed=sum(outcome.tensors_failed for outcome in outcomes.values()),
        sheets=[_sheet(ranks), *detailed.sheets],
        ranks=ranks,
        detailed_rank=detailed_rank,
        unreadable_ranks=sorted(unreadable),
    )


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    more = f" and {len(numbers) - _NAMED_RANKS} more" if len(numbers) > _NAMED_RANKS else ""
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers[:_NAMED_RANKS])}{more}"


def _own_delay(outcome: Outcome) -> float:
    return sum(f.diff_ms or 0 for f in outcome.findings if f.timing in WORSE and f.kind != "communication")


def _slower_collectives(outcome: Outcome) -> set[str]:
    return {f.name for f in outcome.findings if f.kind == "communication" and f.timing == "slower"}


def _merged(by_rank: dict[int, list[Finding]]) -> Iterator[Finding]:
    """A finding that every rank has appears once, with the figures of the rank where it is largest."""
    alike = defaultdict(list)
    for rank, findings in by_rank.items():
        for finding in findings:
            alike[finding.kind, finding.name, finding.timing, finding.accuracy].append(replace(finding, rank=rank))
    for findings in alike.values():
        if len({finding.rank for finding in findings}) == len(by_rank) > 1:
            yield replace(ranked(findings)[0], rank=None)
        else:
            yield from findings


def _warnings(outcomes: dict[int, Outcome]) -> Iterator[str]:
    """Warnings that differ only in their figures are one."""
    alike: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, outcome in sorted(outcomes.items()):
        for warning in outcome.warnings:
            alike["".join(letter for letter in warning if letter.isalpha())][rank] = warning
    for texts in alike.values():
        (rank, text), *others = texts.items()
        if len(texts) == len(outcomes) and len(set(texts.values())) == 1:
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
