"""Builds ModuleCompare: a TOTAL row for each call of a module, and under it a row for each of its operators.

This is the only place that sums the sheet's times and lays out its columns. Its rows come from the traces, call by call
(`calls/modules.py`). Where modules are borrowed or inferred no trace shows their calls, and the rows come from the
profiles, step by step (`module_steps.py`).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.beans.figures import US, diff, order_id, per_side, ratio, reordered
from compare_backend.beans.module_rows import ModuleEntries, source_columns
from compare_backend.model.columns import sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import subtree_sums
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair

NAME = "ModuleCompare"


class ModuleCompareRows(Frozen):
    """The sheet's rows before they are sorted: all the modules', then all the operators'. Times are nanoseconds."""

    entry: np.ndarray  # of each module row, in `ModuleEntries`
    caller: Both[np.ndarray]  # of each module row, or -1
    owner: np.ndarray  # the module row of each operator row
    durations: Both[np.ndarray]  # of each operator row

    @cached_property
    def module(self) -> np.ndarray:
        """For every row, its module row."""
        return np.append(np.arange(len(self.entry)), self.owner)

    @cached_property
    def is_total(self) -> np.ndarray:
        return np.arange(len(self.module)) < len(self.entry)

    @cached_property
    def self_time(self) -> Both[np.ndarray]:
        """Each row's device time. For a module that is the sum of its own operators."""
        own = both(lambda side: sum_by(self.owner, self.durations[side], len(self.entry)))
        return both(lambda side: np.append(own[side], self.durations[side]))

    @cached_property
    def totals(self) -> Both[np.ndarray]:
        """Each module row's device time, with that of the modules that it calls."""
        return both(lambda side: subtree_sums(self.caller[side], self.self_time[side][self.is_total]))

    def sheet(
        self,
        pair: ProfilePair,
        *,
        names: Both[np.ndarray],
        kernels: Both[np.ndarray],
        stacks: Both[np.ndarray],
        tones: np.ndarray,
        order: np.ndarray,
        note: str,
    ) -> Sheet:
        """Lay out the sheet. `kernels` has a cell for each operator row, and the other arrays one for every row."""
        entries, entry = ModuleEntries(pair.module_pairs), self.entry[self.module]
        total_time = both(lambda side: np.append(self.totals[side], np.full(len(self.owner), np.nan)))
        compared = both(lambda side: np.append(self.totals[side], self.durations[side]))
        columns = [
            *entries.leading_columns(entry),
            *per_side(
                lambda side: [
                    ("Operator Name", Format.TEXT, names[side]),
                    ("Kernel Details", Format.LINES, np.append(np.full(len(self.entry), None), kernels[side])),
                    ("Device Self Time(us)", Format.DECIMAL, self.self_time[side] / US),
                    ("Device Total Time(us)", Format.DECIMAL, total_time[side] / US),
                ]
            ),
            Column("Device Total Time Diff(us)", Format.DECIMAL, diff(total_time) / US),
            Column("Device Self Time Diff(us)", Format.DECIMAL, diff(self.self_time) / US, tones=tones),
            Column("Diff Total Ratio", Format.PERCENT, ratio(compared)),
            Column("Base Call Stack", Format.STACK, stacks[0]),
            Column("Comparison Call Stack", Format.STACK, stacks[1]),
            *entries.trailing_columns(entry),
            *source_columns(pair, entry // 2),  # each module has two entries, forward and backward
        ]
        columns = [order_id(len(order)), *reordered(columns, order)]
        totals = self.is_total[order]
        return Sheet(NAME, columns, note, frozen_columns=4, outline=(~totals).astype(int), headings=totals)
