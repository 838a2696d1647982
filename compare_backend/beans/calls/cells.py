"""The cells that describe single operator calls."""

import numpy as np

from compare_backend.beans.calls.context import LEFT_OUT, Context
from compare_backend.beans.figures import US, lines_by_row
from compare_backend.model.columns import inverse, pick
from compare_backend.model.sheet import Format, Values
from compare_backend.model.trace import Trace
from compare_backend.trees.tree import Operators


def work_rows(context: Context, side: int, operators: Operators, spans: np.ndarray, unlaunched_row: int) -> np.ndarray:
    """For each piece of work, the row of `spans` that lists it; -1 if its step is not listed."""
    tree = context.pair[side]
    rows = pick(inverse(spans, len(tree.parent)), operators.of_work)
    return np.where(unlaunched(context, side), unlaunched_row, rows)


def unlaunched(context: Context, side: int) -> np.ndarray:
    """Which work of the listed steps has no recorded launch."""
    tree = context.pair[side]
    return (tree.trace.work.launch < 0) & (context.detail_scope(side, tree.work_step) != LEFT_OUT)


def kernel_lines(trace: Trace, work_row: np.ndarray, size: int) -> np.ndarray:
    """The Kernel Details cell of each row, with a line for each kernel in msprof-analyze's form."""
    work, text = trace.work.take(work_row >= 0), trace.text
    fields = (
        text[work.name],
        work.task_id.tolist(),
        text[work.task_type],
        text[work.shapes],
        (work.duration / US).tolist(),
    )
    lines = (
        f"{name}, {task}, {kind}{shapes and f', [input shapes: {shapes}]'} [duration: {duration}]"
        if task >= 0
        else f"{name} [duration: {duration}]"
        for name, task, kind, shapes, duration in zip(*fields, strict=True)
    )
    return lines_by_row(work_row[work_row >= 0], lines, size)


def call_columns(trace: Trace, spans: np.ndarray, names: np.ndarray) -> list[tuple[str, Format, Values]]:
    """The name, input shapes and input types of each operator call. Span -1 gives blank cells."""

    def recorded(ids: np.ndarray) -> np.ndarray:
        ids = pick(ids, spans, 0)
        return np.where(ids > 0, trace.text[ids], np.array([None, "N/A"])[(spans >= 0).astype(int)])

    return [
        ("Operator Name", Format.NAME, names),
        ("Input Shape", Format.LINES, recorded(trace.host.shapes)),
        ("Input Type", Format.LINES, recorded(trace.host.dtypes)),
    ]
