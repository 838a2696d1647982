"""The pieces of a timeline: a slice is a named span of time, and a lane stacks slices in one or more rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from compare_backend.model.columns import Columns, column, members, order_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import depths, nest


class Slices(Columns):
    """Slices as columns. Times are nanoseconds from the start of the step, and slices of one row do not overlap."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = column(object)
    row: np.ndarray = column(np.int64)  # on a stream, where kernels overlap; elsewhere, how deep it is nested
    node: np.ndarray = column(np.int64, -1)  # of the flame graph
    source: np.ndarray = column(np.int64, -1)  # the trace's host span or piece of work


class Lane(Frozen):
    title: str
    kind: Literal["host", "modules", "stream", "idle"]
    slices: Slices


def nested(slices: Slices) -> Slices:
    """Give each slice its depth as its row, and trim it to lie inside its parent and after its earlier siblings.

    Recorded spans do not nest exactly, because clocks round and Python frames cross operators.
    """
    slices = slices.take(order_by(slices.start, -slices.end))
    parent = nest(slices.start, slices.end, np.zeros(len(slices), np.int32))
    start, end, depth = slices.start.copy(), slices.end.copy(), depths(parent)
    for level, rows in members(depth):
        if level:
            start[rows], end[rows] = (
                np.clip(own[rows], start[parent[rows]], end[parent[rows]]) for own in (start, end)
            )
        before = np.maximum.accumulate(end[rows])
        start[rows[1:]], end[rows] = np.maximum(start[rows[1:]], before[:-1]), before
    return replace(slices, start=start, end=end, row=depth)


def rows_without_overlap(starts: Sequence[int], ends: Sequence[int]) -> np.ndarray:
    """Put each slice, in order of start, into the first row that is free by then."""
    busy_until: list[int] = []
    rows = []
    for start, end in zip(starts, ends, strict=True):
        row = next((row for row, until in enumerate(busy_until) if until <= start), len(busy_until))
        busy_until[row : row + 1] = [end]
        rows.append(row)
    return np.array(rows)
