"""The Ranks sheet: each rank's step, its verdict, and whether it causes a delay or waits for one."""

from __future__ import annotations

from dataclasses import astuple

import numpy as np

from compare_backend.beans.figures import MS, per_side, per_side_at_end
from compare_backend.findings.outcome import RankSummary
from compare_backend.findings.ranks.waiting import WaitsFor
from compare_backend.model.sheet import Column, Format, Sheet, Tone, Values
from compare_backend.model.sides import both
from compare_backend.report.words.ranks import role_of

NAME = "Ranks"
_HEADERS = ("Step Time(ms)", "Compute(ms)", "Exposed Communication(ms)", "Idle(ms)")
_NOTE = (
    "Each rank's median step. A rank that only waits is judged by its own work. "
    "Waiting and transfer include what is hidden behind compute."
)
_VERDICT_TONES = {"regressed": Tone.WORSE, "improved": Tone.BETTER, "inconclusive": Tone.CAUTION}


def ranks_sheet(ranks: list[RankSummary]) -> Sheet:
    def parts(side: int) -> np.ndarray:
        splits = np.array([rank.splits[side] or [np.nan] * 3 for rank in ranks], np.float64).T / MS
        return np.vstack([splits.sum(axis=0), splits])

    def collectives(side: int) -> list[tuple[str, Format, Values]]:
        splits = (rank.collectives[side] for rank in ranks)
        wait, transfer, rest, _, bandwidth = np.array([astuple(one) if one else [np.nan] * 5 for one in splits]).T
        return [
            ("Waiting(ms)", Format.MILLISECONDS, wait / MS),
            ("Transfer(ms)", Format.MILLISECONDS, transfer / MS),
            ("Unattributed(ms)", Format.MILLISECONDS, rest / MS),
            ("Bandwidth(GB/s)", Format.DECIMAL, bandwidth),
        ]

    times = both(parts)
    tones = [_VERDICT_TONES.get(rank.verdict, Tone.NEUTRAL) for rank in ranks]
    role_tones = [
        Tone.NEUTRAL if not rank.roles else Tone.CAUTION if isinstance(rank.roles[0], WaitsFor) else tone
        for rank, tone in zip(ranks, tones, strict=True)
    ]
    columns = [
        Column("Rank", Format.COUNT, [rank.rank for rank in ranks]),
        *per_side(lambda side: [(h, Format.MILLISECONDS, part) for h, part in zip(_HEADERS, times[side], strict=True)]),
        *(
            Column(f"Diff {h}", Format.MILLISECONDS, part)
            for h, part in zip(_HEADERS, times[1] - times[0], strict=True)
        ),
        Column("Verdict", Format.TEXT, [rank.verdict for rank in ranks], tones=tones),
        Column("Role", Format.TEXT, [role_of(rank) or None for rank in ranks], tones=role_tones),
        *per_side_at_end(collectives),
    ]
    return Sheet(NAME, columns, _NOTE)
