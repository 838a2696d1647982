"""OperatorCompareStatistic and OperatorCompare: the outermost operators, by name and call by call."""

import numpy as np

from compare_backend.beans.call_cells import call_columns, kernel_lines, unlaunched, work_rows
from compare_backend.beans.context import Context
from compare_backend.beans.figures import MS, US, diff, order_id, per_side, ratio, reordered, where_different
from compare_backend.beans.operator_totals import total_operators
from compare_backend.model.columns import sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.trees.pair import NO_LAUNCH_NAME, both

STATISTIC, DETAIL = "OperatorCompareStatistic", "OperatorCompare"


def operator_statistic(context: Context) -> Sheet:
    totals = total_operators(context, context.compared_operators)
    tones = context.tones(totals.duration) * _recorded_alike(context)
    columns = [
        Column("Operator Name", Format.NAME, totals.name),
        *per_side(
            lambda side: [
                ("{side} Device Duration(ms)", Format.MILLISECONDS, totals.duration[side] / MS),
                ("{side} Operator Number", Format.COUNT, totals.calls[side]),
            ]
        ),
        Column("Diff Duration(ms)", Format.MILLISECONDS, diff(totals.duration) / MS, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(totals.duration), tones=tones),
        Column("Comparison Operator Name", Format.TEXT, where_different(totals.name, totals.comparison_name)),
    ]
    order = np.argsort(-diff(totals.duration), kind="stable")
    return Sheet(STATISTIC, [order_id(totals.size, "Top"), *reordered(columns, order)], frozen_columns=2)


def operator_detail(context: Context) -> Sheet:
    pair, aligned = context.pair, context.listed_calls
    has_unlaunched = both(lambda side: bool(unlaunched(context, side).any()))
    spans = both(lambda side: np.append(aligned.spans[side], np.full(int(any(has_unlaunched)), -1)))
    size = len(spans[0])
    work_row = both(lambda side: work_rows(context, side, aligned.operators[side], spans[side], size - 1))
    duration = both(lambda side: sum_by(work_row[side], pair[side].trace.work.duration, size))
    names = both(lambda side: context.names(side, spans[side], None))
    for side in np.flatnonzero(has_unlaunched):
        names[side][-1] = NO_LAUNCH_NAME
    tones = context.call_tones(duration, spans) * _recorded_alike(context)
    columns = [
        order_id(size),
        *per_side(
            lambda side: [
                *call_columns(pair[side].trace, spans[side], names[side]),
                ("Kernel Details", Format.LINES, kernel_lines(pair[side].trace, work_row[side], size)),
                ("Device Duration(us)", Format.DECIMAL, duration[side] / US),
            ]
        ),
        Column("Diff Duration(us)", Format.DECIMAL, diff(duration) / US, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(duration), tones=tones),
    ]
    return Sheet(DETAIL, columns, context.detail_note, frozen_columns=2)


def _recorded_alike(context: Context) -> bool:
    """A run recorded without its operators has not lost or gained any."""
    return len({bool(tree.is_operator.any()) for tree in context.pair}) == 1
