"""OperatorCompare: the outermost operators, call by call."""

import numpy as np

from compare_backend.beans.calls.cells import call_columns, kernel_lines, unlaunched, work_rows
from compare_backend.beans.calls.context import Context
from compare_backend.beans.figures import US, diff, order_id, per_side, ratio
from compare_backend.beans.operators import operators_recorded_alike
from compare_backend.model.columns import pick, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import both
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME

NAME = "OperatorCompare"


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
    tones = operators_recorded_alike(context.profiles) * context.call_tones(
        duration,
        spans,
        context.profiles.operators("top_operator"),
        lambda side: pick(pair.operator_keys[side], spans[side], 0),
    )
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
    return Sheet(NAME, columns, context.detail_note, frozen_columns=2)
