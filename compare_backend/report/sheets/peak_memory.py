"""The PeakMemory sheet: what is alive at each run's peak, grouped in several ways that each sum to the peak."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from compare_backend.beans.figures import per_side
from compare_backend.beans.operators import MEMORY_STATISTIC
from compare_backend.findings.memory.change import PEAK_MOVED, MemoryChange
from compare_backend.findings.memory.rows import Grouping, MemoryRow, rows_of
from compare_backend.findings.memory.side import ModelSource, Owner
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Column, Format, Sheet, Tone
from compare_backend.model.sides import Both, both
from compare_backend.report.words.memory import INFERRED_MODEL, growth_rows, origin_of, peak_place

NAME = "PeakMemory"
MIB = 2**20
_LARGEST = "largest tensors"


class _Line(NamedTuple):
    name: str
    sizes: Both[int | None]
    view: str | None = None  # None on a heading
    tensors: Both[int] = (0, 0)
    origins: Both[str] = ("", "")
    tone: Tone = Tone.NEUTRAL


def row_tone(change: MemoryChange, row: MemoryRow) -> Tone:
    """A row is coloured if the peak moved, and the row carries a good part of that."""
    base, comparison = (peak or 0 for peak in change.peaks)
    if not change.moved or abs(row.diff) <= PEAK_MOVED * abs(comparison - base):
        return Tone.NEUTRAL
    return Tone.WORSE if row.diff > 0 else Tone.BETTER


def with_peak_memory_sheet(outcome: Outcome) -> list[Sheet]:
    """Return the outcome's sheets with PeakMemory before the other memory sheets, if there are memory records."""
    sheets = outcome.sheets
    place = next((place for place, sheet in enumerate(sheets) if sheet.name == MEMORY_STATISTIC), len(sheets))
    return [*sheets[:place], _sheet(outcome, outcome.memory), *sheets[place:]] if outcome.memory else sheets


def _sheet(outcome: Outcome, change: MemoryChange) -> Sheet:
    lines = [*_views(change), *_largest_tensors(change), *_further(change)]
    if snapshots := outcome.snapshots:
        rows = snapshots.rows_by(Grouping.SOURCE)
        lines += _section("Allocator snapshots, by source line", "snapshot", snapshots.peaks, rows, snapshots)
        lines += _further(snapshots)
    lines += _ranks(outcome)
    sizes = np.array([line.sizes for line in lines], np.float64).T / MIB
    # The n-th largest tensors of two runs have nothing to do with each other.
    diffs = np.where([line.view == _LARGEST for line in lines], np.nan, sizes[1] - sizes[0])
    columns = [
        Column("Name", Format.NAME, [line.name for line in lines]),
        Column("View", Format.TEXT, [line.view for line in lines]),
        Column("Diff(MiB)", Format.DECIMAL, diffs, tones=[line.tone for line in lines]),  # in sight without scrolling
        *per_side(
            lambda side: [
                ("Size(MiB)", Format.DECIMAL, sizes[side]),
                ("Tensors", Format.COUNT, [line.tensors[side] or np.nan for line in lines]),
                ("Mostly From", Format.TEXT, [line.origins[side] or None for line in lines]),
            ]
        ),
    ]
    place = peak_place(change, alone=outcome.shares is not None)
    note = "What is alive at the peak. Each view sums to it." + (place and f" The peak: {place}.")
    sources = {one.model_source for one in change.sides if one and one.hints}
    if ModelSource.INFERRED in sources:
        note += f" On a CPU, {INFERRED_MODEL}."
    elif ModelSource.NONE in sources:
        note += " A CPU's trace lacks what was allocated before it began; record() adds the model and its optimizer."
    is_heading = np.array([line.view is None for line in lines])
    return Sheet(NAME, columns, note, outline=(~is_heading).astype(int), headings=is_heading)


def _views(change: MemoryChange) -> Iterator[_Line]:
    for view in change.views:
        yield from _section(f"By {view.value}", view.value, change.peaks, change.rows_by(view), change)


def _section(
    title: str, view: str, totals: Both[int | None], rows: Sequence[MemoryRow], change: MemoryChange | None = None
) -> Iterator[_Line]:
    """Yield a heading with the totals, then its rows. They are coloured only if they are parts of a `change`."""
    yield _Line(title, totals)
    for row in rows:
        sizes = [None if total is None else size for size, total in zip(row.sizes, totals, strict=True)]
        base, comparison = (sum(owner.tensors for owner in owners) for owners in row.owners)
        tone = row_tone(change, row) if change else Tone.NEUTRAL
        origins = origin_of(row.owners[0]), origin_of(row.owners[1])
        yield _Line(row.name, (sizes[0], sizes[1]), view, (base, comparison), origins, tone)


def _ranks(outcome: Outcome) -> Iterator[_Line]:
    """Yield each rank's peak, and name what leads its change or else holds most of it."""
    if ranks := {rank.rank: rank.memory for rank in outcome.ranks if rank.memory}:
        yield _Line("The peak of each rank", (None, None))
    for rank, change in ranks.items():
        leader = change.rows[0].name if change.rows else ""
        tone = Tone.NEUTRAL if not change.moved else Tone.WORSE if (change.rise or 0) > 0 else Tone.BETTER
        yield _Line(f"Rank {rank}", change.peaks, "rank", origins=(leader, leader), tone=tone)


def _largest_tensors(change: MemoryChange) -> Iterator[_Line]:
    def described(tensor: Owner | None) -> str:
        parts = (
            [tensor.module, origin_of([tensor]), tensor.step_pass.name.lower() * bool(tensor.step_pass)]
            if tensor
            else []
        )
        return ", ".join(filter(None, parts))

    for place, (base, comparison) in enumerate(zip_longest(*(one.tensors if one else [] for one in change.sides)), 1):
        if place == 1:
            yield _Line("The largest tensors at the peak", (None, None))
        sizes = base.size if base else None, comparison.size if comparison else None
        yield _Line(f"Tensor {place}", sizes, _LARGEST, origins=(described(base), described(comparison)))


def _further(change: MemoryChange) -> Iterator[_Line]:
    """Yield the growth per step, what was allocated when memory ran out, and the allocator's reserve, where known."""
    sides = change.sides
    if any(rates := both(lambda side: one.growth if (one := sides[side]) else None)):
        yield from _section("Growth in a step", "growth", rates, growth_rows(change))
    if any(failures := both(lambda side: one.out_of_memory if (one := sides[side]) else None)):
        rows = rows_of(Grouping.SOURCE, both(lambda side: one.owners if (one := failures[side]) else []))
        allocated = both(lambda side: one.allocated if (one := failures[side]) else None)
        yield from _section("Allocated when memory ran out", "out of memory", allocated, rows)
    if any(reserved := both(lambda side: one.reserved or None if (one := sides[side]) else None)):
        yield _Line("Reserved by the allocator", reserved)
