"""CommunicationCompare: a row per kind of collective, and under it a row per kind of task."""

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import US, Joined, averages, diff, order_id, per_side, ratio, reordered
from compare_backend.model.columns import extreme_by, pick
from compare_backend.model.sheet import Column, Format, Sheet, Values
from compare_backend.model.trace import Kind, Trace

NAME = "CommunicationCompare"


def communication(context: Context) -> Sheet:
    pair = context.pair
    kind, task, duration = zip(*(_collectives_then_tasks(tree.trace) for tree in pair), strict=True)
    kind_ids = pair.shared_ids(kind.__getitem__)
    joined = Joined.by(kind_ids, pair.shared_ids(task.__getitem__))
    total, calls = joined.sums(duration), joined.counts()
    average, longest, shortest = (
        averages(total, calls),
        *(joined.extremes(f, duration) for f in (np.maximum, np.minimum)),
    )
    is_task = joined.either(task) > 0

    def cells(side: int) -> list[tuple[str, Format, Values]]:
        text = pair[side].trace.text
        operation = np.where(task[side] > 0, np.array("|", object), text[kind[side]])
        names = pick(operation, joined.first[side], None)
        tasks = pick(np.where(task[side] > 0, text[task[side]], np.array(None)), joined.first[side], None)
        return [
            ("Communication OP Name", Format.NAME, names),
            ("Task Name", Format.TEXT, tasks),
            ("Calls", Format.COUNT, calls[side]),
            ("Total Duration(us)", Format.DECIMAL, total[side] / US),
            ("Avg Duration(us)", Format.DECIMAL, average[side] / US),
            ("Max Duration(us)", Format.DECIMAL, longest[side] / US),
            ("Min Duration(us)", Format.DECIMAL, shortest[side] / US),
        ]

    tones = context.tones(total) * ~is_task
    columns = [
        *per_side(cells),
        Column("Diff Duration(us)", Format.DECIMAL, np.where(is_task, np.nan, diff(total) / US), tones=tones),
        Column("Diff Ratio", Format.PERCENT, np.where(is_task, np.nan, ratio(total)), tones=tones),
    ]
    kinds = joined.either(kind_ids)
    heading = extreme_by(np.minimum, kinds[~is_task], np.flatnonzero(~is_task), int(kinds.max()) + 1, -1)
    order = np.lexsort((is_task, heading[kinds]))
    columns = [order_id(joined.size), *reordered(columns, order)]
    return Sheet(NAME, columns, outline=is_task[order].astype(int), headings=~is_task[order])


def _collectives_then_tasks(trace: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's kind of collective, task name (0 for a collective) and duration."""
    collectives, tasks = trace.work.take(trace.work.kind == Kind.COMMUNICATION), trace.tasks.take(trace.tasks.work >= 0)
    return (
        np.append(collectives.collective, trace.work.collective[tasks.work]),
        np.append(np.zeros(len(collectives), np.int32), tasks.name),
        np.append(collectives.duration, tasks.end - tasks.start),
    )
