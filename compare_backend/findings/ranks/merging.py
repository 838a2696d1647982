"""Merges the outcomes of a job's ranks into one outcome for the job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from msgspec.structs import astuple

from compare_backend.findings.finding import Finding, ranked
from compare_backend.findings.fitness.notices import OfRanks
from compare_backend.findings.memory.change import of_fullest_ranks
from compare_backend.findings.outcome import Checked, Outcome, RankSummary
from compare_backend.findings.ranks.training import of_whole_job
from compare_backend.findings.ranks.waiting import own_delay, roles, who_waits, without_echoes
from compare_backend.findings.reasons import UnevenAcrossRanks
from compare_backend.findings.verdict import Ground, TimingVerdict
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Phase
from compare_backend.profiles.building.collectives import ALL_KINDS, CollectiveSplit
from compare_backend.statistics.thresholds import RANKS_ALIKE

_FASTER_RANKS = 0.5  # the share of ranks that must be faster for the job to be
_WORST_FIRST = ("regressed", "inconclusive", "improved", "unchanged")


def worst_rank(outcomes: dict[int, Outcome]) -> int:
    """Choose the rank whose details are shown.

    An origin of error counts first, then being waited for, then having the job's verdict, and then the time lost by the
    rank's own doing.
    """
    waiting = who_waits(outcomes)
    own = {rank: without_echoes(rank, outcome, waiting) for rank, outcome in sorted(outcomes.items())}
    deciding = set(_deciding_ranks(outcomes, own))

    def badness(rank: int) -> tuple[float, ...]:
        outcome = own[rank]
        origins = sum(finding.accuracy == "origin" for finding in outcome.findings)
        changed = sum(abs(finding.diff) for finding in outcome.findings)
        return (
            origins,
            outcome.inaccurate,
            rank in waiting.awaited,
            rank in deciding,
            own_delay(outcome),
            outcome.slower,
            changed,
        )

    return max(sorted(outcomes), key=badness)


def combine(outcomes: dict[int, Outcome], gaps: dict[int, Notice], detailed: Outcome, detailed_rank: int) -> Outcome:
    """Build the job's outcome around that of the detailed rank. `gaps` says why some ranks were not wholly compared."""
    waiting = who_waits(outcomes)
    own = {rank: without_echoes(rank, outcome, waiting) for rank, outcome in sorted(outcomes.items())}
    ranks = {rank: RankSummary(rank, "inconclusive", (gap,), is_gap=True) for rank, gap in gaps.items()}
    role_of, deciding = roles(own, waiting), _deciding_ranks(outcomes, own)
    # The step and its bridge are the detailed rank's, unless that would contradict the verdict.
    shown = detailed_rank if detailed_rank in deciding or not deciding else deciding[0]
    timed = own[shown].timed
    # Waiting is in doubt only if no rank shows a change behind it.
    believed = own if timed and timed.verdict.verdict in ("unchanged", "inconclusive") else outcomes
    changes = {rank: outcome.timed for rank, outcome in believed.items() if outcome.timed}
    for rank, outcome in own.items():
        ranks[rank] = RankSummary(
            rank,
            "inconclusive" if rank in gaps and outcome.verdict != "regressed" else outcome.verdict,
            (*role_of[rank], *([gaps[rank]] if rank in gaps else [])),
            (outcome.runs[0].split, outcome.runs[1].split),
            changes[rank].judged if rank in changes else None,
            rank in gaps,
            _of_all_collectives(outcome),
            memory=outcome.memory,
            own_times=(outcome.runs[0].own_times, outcome.runs[1].own_times),
        )
    peaks = both(lambda side: max((o.runs[side].peak_memory or 0 for o in outcomes.values()), default=0) or None)
    return replace(
        detailed,
        runs=both(lambda side: replace(detailed.runs[side], peak_memory=peaks[side])),
        findings=ranked(_merged({rank: outcome.findings for rank, outcome in own.items()}, detailed_rank)),
        warnings=list(merged_notices({rank: outcome.warnings for rank, outcome in own.items()}, len(own))),
        timed=timed and replace(changes[shown], verdict=timed.verdict),
        timing_unfit=next((OfRanks((rank,), o.timing_unfit) for rank, o in own.items() if o.timing_unfit), None),
        tensors=_tensors(own, detailed),
        training=of_whole_job({rank: outcome.training for rank, outcome in own.items()}, detailed_rank),
        ranks=[ranks[rank] for rank in sorted(ranks)],
        detailed_rank=detailed_rank,
        memory=of_fullest_ranks({rank: outcome.memory for rank, outcome in outcomes.items()}),
        snapshots=of_fullest_ranks({rank: outcome.snapshots for rank, outcome in outcomes.items()}),
    )


def _deciding_ranks(outcomes: dict[int, Outcome], own: dict[int, Outcome]) -> list[int]:
    """Return the ranks that set the job's verdict: the worst, unless most steps got shorter and none longer."""
    timed = {rank: outcome.timed for rank, outcome in own.items() if outcome.timed}
    steps = [outcome.timed.judged.step.answer for outcome in outcomes.values() if outcome.timed]
    gains = [rank for rank, one in timed.items() if one.verdict == TimingVerdict("improved", Ground.STEP)]
    if gains and "slower" not in steps and steps.count("faster") > _FASTER_RANKS * len(steps):
        return gains
    worst = min((one.verdict.verdict for one in timed.values()), key=_WORST_FIRST.index, default=None)
    return [rank for rank, one in timed.items() if one.verdict.verdict == worst]


def _of_all_collectives(outcome: Outcome) -> Both[CollectiveSplit | None]:
    return both(lambda side: outcome.runs[side].collectives.get((ALL_KINDS, Phase.NONE)))


def _tensors(outcomes: dict[int, Outcome], detailed: Outcome) -> Checked:
    """Add up the ranks' tensor checks. A rank whose tensors fail decides, whatever other ranks could not judge."""
    checked = [outcome.tensors for outcome in outcomes.values()]
    unfit = next((OfRanks((rank,), o.tensors.unfit) for rank, o in outcomes.items() if o.tensors.unfit), None)
    return Checked(
        sum(one.compared for one in checked),
        sum(one.failed for one in checked),
        sum(one.missing for one in checked),
        None if any(outcome.tensors_fail for outcome in outcomes.values()) else unfit,
        detailed.tensors.highlights,
        detailed.tensors.modules,
        max((one.quality for one in checked if one.quality), key=lambda quality: quality.kl, default=None),
        max((one.quantised for one in checked if one.quantised), key=lambda one: not one.passed, default=None),
    )


def _merged(by_rank: dict[int, list[Finding]], detailed_rank: int) -> Iterator[Finding]:
    """Yield the findings of all ranks. One that every rank has appears only once."""
    alike = defaultdict(list)
    for rank, findings in by_rank.items():
        for finding in findings:
            alike[finding.kind, finding.subject, finding.timing, finding.accuracy, finding.serving].append(
                replace(finding, rank=rank)
            )
    for findings in alike.values():
        if len({finding.rank for finding in findings}) == len(by_rank) > 1:
            yield _shared(ranked(findings), detailed_rank)
        else:  # a link would lead to another rank's row
            yield from (f if f.rank == detailed_rank else replace(f, link=None) for f in findings)


def _shared(largest_first: list[Finding], detailed_rank: int) -> Finding:
    """Take the detailed rank's figures, which agree with the bridge, or the largest if the ranks differ widely."""
    largest, least = largest_first[0], largest_first[-1].diff
    uneven = (UnevenAcrossRanks(largest.rank or 0, least),) * (abs(least) < RANKS_ALIKE * abs(largest.diff))
    detailed = next(finding for finding in largest_first if finding.rank == detailed_rank)
    shown = largest if uneven else detailed
    return replace(shown, rank=None, reasons=(*shown.reasons, *uneven), link=detailed.link)


def merged_notices(by_rank: dict[int, list[Notice]], every: int) -> Iterator[Notice]:
    """Merge the notices that differ only in their figures. One that all of the `every` ranks have names no rank."""
    alike: dict[Hashable, dict[int, list[Notice]]] = defaultdict(lambda: defaultdict(list))
    for rank, notices in sorted(by_rank.items()):
        for notice in notices:
            alike[_without_figures(notice)][rank].append(notice)
    for of_rank in alike.values():
        first, *others = of_rank.values()
        everywhere = len(of_rank) == every and all(other == first for other in others)
        yield from (notice if everywhere else OfRanks(tuple(of_rank), notice) for notice in first)


def _without_figures(fact: object) -> Hashable:
    if isinstance(fact, Notice):
        return type(fact), getattr(fact, "side", None), *map(_without_figures, astuple(fact))
    return fact if isinstance(fact, str) else None
