"""Operator calls grouped by name, within whatever else divides them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import Joined
from compare_backend.model.columns import count_by, inverse, pick, sum_by
from compare_backend.trees.pair import Both, both
from compare_backend.trees.tree import Operators


@dataclass(frozen=True)
class OperatorTotals:
    """Work without a launch has a row too, which counts its kernels as calls."""

    size: int
    section: np.ndarray
    name: np.ndarray
    comparison_name: np.ndarray
    calls: Both[np.ndarray]
    duration: Both[np.ndarray]
    span_row: Both[np.ndarray]  # the row of each span that is a call
    work_row: Both[np.ndarray]


def total_operators(
    context: Context, operators: Both[Operators], section_of: Callable[[int, np.ndarray], np.ndarray] | None = None
) -> OperatorTotals:
    """`section_of(side, spans)` keeps apart calls of one name; span -1 stands for work without a launch."""
    pair = context.pair
    unlaunched = both(lambda side: operators[side].of_work < 0)
    spans = both(lambda side: np.append(operators[side].spans, np.full(int(unlaunched[side].any()), -1)))
    sections = both(lambda side: section_of(side, spans[side]) if section_of else np.zeros(len(spans[side]), np.int64))
    joined = Joined.by(sections, both(lambda side: pick(pair.operator_keys[side], spans[side], 0)))
    span_row = both(lambda side: pick(joined.rows[side], inverse(spans[side], len(pair[side].parent))))
    last_row = both(lambda side: joined.rows[side][-1] if len(spans[side]) else -1)
    work_row = both(lambda side: pick(span_row[side], operators[side].of_work, last_row[side]))
    names = both(lambda side: context.names(side, spans[side]))
    called = both(lambda side: np.append(span_row[side], work_row[side][unlaunched[side]]))
    return OperatorTotals(
        joined.size,
        joined.either(sections),
        joined.either(names),
        joined.firsts(names)[1],
        both(lambda side: count_by(called[side], joined.size)),
        both(lambda side: sum_by(work_row[side], pair[side].trace.work.duration, joined.size)),
        span_row,
        work_row,
    )
