"""ModuleCompareStatistic: each module's total over the capture, then each of its operators'."""

from typing import Any

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import MS, diff, lines_by_row, order_id, per_side, ratio, reordered, where_different
from compare_backend.beans.module_rows import ModuleEntries
from compare_backend.beans.operator_totals import total_operators
from compare_backend.model.columns import count_by, group, inverse, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.trace import Trace
from compare_backend.trees.pair import both

NAME = "ModuleCompareStatistic"
TOTAL = "[ TOTAL ]"


def module_statistic(context: Context) -> Sheet:
    pair, entries = context.pair, ModuleEntries(context.pair)
    operators = total_operators(context, both(lambda side: pair[side].module_operators), entries.of_spans)
    own = both(lambda side: sum_by(operators.section, operators.duration[side], len(entries)))
    total = both(lambda side: entries.with_descendants(side, own[side]))
    calls = both(lambda side: count_by(entries.of_spans(side, pair[side].calls), len(entries)))
    occupied = both(lambda side: calls[side] + sum_by(operators.section, operators.calls[side], len(entries)))
    present = both(lambda side: entries.with_descendants(side, occupied[side]) > 0)
    heads = np.flatnonzero(present[0] | present[1])

    def rows(of_modules: Any, of_operators: Any) -> np.ndarray:
        parts = np.broadcast_to(of_modules, len(entries))[heads], np.broadcast_to(of_operators, operators.size)
        return np.concatenate(parts)

    entry, is_total = rows(np.arange(len(entries)), operators.section), rows(True, False)
    self_time = both(lambda side: rows(own[side], operators.duration[side]))
    total_time = both(lambda side: rows(total[side], np.nan))
    exists = both(lambda side: rows(present[side], operators.calls[side] > 0))
    compared = both(lambda side: np.where(is_total, total_time[side], self_time[side]))
    self_tones = context.tones(self_time)
    stacks = both(lambda side: entries.stacks(side, np.arange(len(entries)), np.full(len(entries), -1)))
    kernels = both(lambda side: _kernel_totals(pair[side].trace, operators.work_row[side], operators.size))
    columns = [
        *entries.leading_columns(entry),
        Column("Operator Name", Format.TEXT, rows(np.array(TOTAL, object), operators.name)),
        *per_side(
            lambda side: [
                ("Kernel Details", Format.LINES, rows(None, kernels[side])),
                ("Device Self Time(ms)", Format.MILLISECONDS, self_time[side] / MS),
                ("Number", Format.COUNT, rows(calls[side], operators.calls[side])),
                ("Device Total Time(ms)", Format.MILLISECONDS, total_time[side] / MS),
            ]
        ),
        Column("Device Total Time Diff(ms)", Format.MILLISECONDS, diff(total_time) / MS),
        Column("Device Self Time Diff(ms)", Format.MILLISECONDS, diff(self_time) / MS, tones=self_tones),
        # A parent is not coloured for what its children did.
        Column(
            "Diff Total Ratio",
            Format.PERCENT,
            ratio(compared),
            tones=self_tones * (self_tones == context.tones(compared)),
        ),
        Column("Base Call Stack", Format.LINES, rows(stacks[0], None)),
        Column("Comparison Call Stack", Format.LINES, rows(stacks[1], None)),
        *entries.trailing_columns(entry),
        Column(
            "Comparison Operator Name",
            Format.TEXT,
            rows(None, where_different(operators.name, operators.comparison_name)),
        ),
        Column("Only In", Format.TEXT, np.array([None, "base", "comparison", None])[exists[0] + 2 * exists[1]]),
    ]
    order = np.argsort(inverse(entries.reading_order())[entry], kind="stable")
    depth = np.repeat(pair.module_pairs.depth, 2)[entry] + ~is_total
    columns = [order_id(len(order)), *reordered(columns, order)]
    return Sheet(NAME, columns, frozen_columns=5, outline=depth[order], headings=is_total[order])


def _kernel_totals(trace: Trace, work_row: np.ndarray, size: int) -> np.ndarray:
    groups, first = group(work_row, trace.work.name)
    counts, durations = count_by(groups, len(first)), sum_by(groups, trace.work.duration, len(first)) / MS
    lines = (
        f"{name}, [number: {count}], [duration_ms: {duration:.3f}]"
        for name, count, duration in zip(
            trace.text[trace.work.name[first]], counts.tolist(), durations.tolist(), strict=True
        )
    )
    return lines_by_row(work_row[first], lines, size)
