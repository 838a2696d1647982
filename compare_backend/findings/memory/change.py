"""Decides how peak memory changed between two sides, and which of the differences are worth reporting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Literal

from compare_backend.findings.memory.doubts import MemoryUnseen, doubt_about
from compare_backend.findings.memory.rows import Grouping, MemoryRow, rows_of
from compare_backend.findings.memory.side import Owner, SideMemory, model_source, side_memory
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.profiles.memory.tables import MemoryUse, Purpose

PEAK_MOVED = 0.05  # of the smaller peak. Real reruns have the same peak to the byte, so this is no allowance for noise
_GROWTH_MATTERS = 1e-4  # of the peak, a step: it would double in 10,000 steps
_RESERVE_MATTERS = 64 * 2**20  # bytes. The allocator takes 20 MiB at a time, so a few segments come and go by chance
_GROWS_ALIKE = 0.1  # how far two rates may differ, as a share of the larger


class MemoryChange(Frozen):
    """Both sides' memory. A side without memory records is None, and a run that is looked at alone is on both sides."""

    sides: Both[SideMemory | None]

    @property
    def peaks(self) -> Both[int | None]:
        return both(lambda side: one.peak if (one := self.sides[side]) else None)

    @property
    def rise(self) -> float | None:
        """The change in the peak as a share of the base's."""
        base, comparison = self.peaks
        return comparison / base - 1 if base and comparison else None

    @property
    def median_rise(self) -> float | None:
        """The rise between the sides' median recordings, which one high recording of the base cannot hide."""
        base, comparison = (median(one.peaks) if one else 0 for one in self.sides)
        return comparison / base - 1 if base and comparison else None

    @property
    def moved(self) -> bool:
        base, comparison = self.peaks
        return bool(base and comparison and abs(comparison - base) > PEAK_MOVED * min(base, comparison))

    def doubt(self, budget: float = PEAK_MOVED) -> MemoryUnseen | None:
        """Return the reason why we cannot tell whether the peak rose by more than this share, or None if we can."""
        base, comparison = self.sides
        return doubt_about(base, comparison, budget) if base and comparison else None

    def recordings_differ(self, side: int) -> bool:
        one = self.sides[side]
        return bool(one and one.peak > (1 + PEAK_MOVED) * min(one.peaks))

    @property
    def has_owners(self) -> bool:
        return all(one.owners for one in self.sides if one)

    @cached_property
    def views(self) -> list[Grouping]:
        """The groupings for which both sides have data, with the most telling first."""
        present = [one for one in self.sides if one]
        shows = {
            Grouping.MODULE: lambda one: one.has_modules,
            Grouping.OPERATOR: lambda one: any(owner.operator for owner in one.owners),
            Grouping.SOURCE: lambda one: one.is_snapshot or any(owner.file for owner in one.owners),
            Grouping.PASS: lambda one: any(owner.step_pass for owner in one.owners),
            Grouping.PURPOSE: lambda one: not one.is_snapshot,
        }
        views = [view for view, test in shows.items() if self.has_owners and all(map(test, present))]
        if Grouping.SOURCE in views and any(one.is_snapshot for one in present):
            views.sort(key=lambda view: view is not Grouping.SOURCE)
        return views or [Grouping.OPERATOR]

    @cached_property
    def rows(self) -> list[MemoryRow]:
        return self.rows_by(self.views[0])

    def rows_by(self, view: Grouping) -> list[MemoryRow]:
        if not self.has_owners:
            whole = both(lambda side: [Owner(self.peaks[side] or 0, Purpose.UNKNOWN)])
            return [MemoryRow("owners not recorded", whole)]
        return rows_of(view, both(lambda side: one.owners if (one := self.sides[side]) else []))

    def grows(self, side: int) -> bool:
        """Whether the side's memory rises fast enough to matter."""
        one = self.sides[side]
        return bool(one and one.growth and one.growth >= _GROWTH_MATTERS * one.peak)

    @property
    def growth_differs(self) -> bool:
        rates = [(one and one.growth) or 0 for one in self.sides]
        return self.grows(int(rates[1] > rates[0])) and max(rates) - min(rates) > _GROWS_ALIKE * max(rates)

    @property
    def unused_reserve_moved(self) -> bool:
        """Whether what the allocator takes from the device changed, and mostly in the part that it leaves unused."""
        base, comparison = self.sides
        if not (base and comparison and base.reserved and comparison.reserved):
            return False
        taken, used = comparison.reserved - base.reserved, comparison.peak - base.peak
        least = max(PEAK_MOVED * min(base.reserved, comparison.reserved), _RESERVE_MATTERS)
        return abs(taken) > least and abs(taken - used) > max(least, abs(used))

    @property
    def ran_out(self) -> Both[bool]:
        return both(lambda side: bool((one := self.sides[side]) and one.out_of_memory))

    @property
    def verdict(self) -> Literal["regressed", "improved", "unchanged", "inconclusive"]:
        """The verdict for runs that hold nothing but memory. A run that ran out needed more than its peak shows."""
        if self.ran_out[1]:
            return "inconclusive" if self.ran_out[0] else "regressed"
        if self.rise is None:
            return "inconclusive"
        if self.ran_out[0]:
            return "improved" if self.rise <= 0 else "inconclusive"
        if self.moved and self.rise > 0:
            return "regressed"
        if (self.median_rise or 0) > PEAK_MOVED:
            return "inconclusive"
        return "improved" if self.moved else "unchanged"


def compare_memory(
    recordings: Both[Sequence[MemoryUse]], names: Both[Mapping[str, str]] = ({}, {})
) -> MemoryChange | None:
    """Compare both sides' recordings. `names` maps each side's module frames to names that both sides share."""
    if not any(recordings):
        return None
    source = model_source([use for side in recordings for use in side])
    return MemoryChange(
        both(lambda side: side_memory(recordings[side], names[side], source) if recordings[side] else None)
    )


def of_fullest_ranks(ranks: Mapping[int, MemoryChange | None]) -> MemoryChange | None:
    """Stand for a job's memory, on each side, by a rank that ran out, or else by the rank that needs most."""

    def fullest(side: int) -> SideMemory | None:
        known = [replace(one, rank=rank) for rank, own in sorted(ranks.items()) if own and (one := own.sides[side])]
        return max(known, key=lambda one: (one.out_of_memory is not None, one.peak), default=None)

    sides = both(fullest)
    return MemoryChange(sides) if any(sides) else None
