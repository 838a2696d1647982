"""MemoryCompareStatistic and MemoryCompare: what each operator allocated. Frees are not subtracted."""

import numpy as np

from compare_backend.beans.call_cells import call_columns
from compare_backend.beans.context import Context
from compare_backend.beans.figures import MS, US, diff, lines_by_row, order_id, per_side, ratio, reordered
from compare_backend.beans.operator_totals import total_operators
from compare_backend.model.columns import count_by, inverse, pick, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.trace import NEVER, Allocations
from compare_backend.trees.pair import Both, both
from compare_backend.trees.tree import Tree

STATISTIC, DETAIL = "MemoryCompareStatistic", "MemoryCompare"
_KB, _MB = 2**10, 2**20


def memory_statistic(context: Context) -> Sheet:
    pair, operators = context.pair, context.compared_operators
    totals = total_operators(context, operators)
    memory = both(lambda side: pair[side].trace.allocations)
    outside = totals.size  # one more row, for what no operator allocated
    row = both(lambda side: pick(totals.span_row[side], pick(operators[side].of_span, _allocator(pair[side])), outside))
    size = both(lambda side: sum_by(row[side], memory[side].size, outside + 1))
    held = both(lambda side: sum_by(row[side], _held(memory[side]), outside + 1))
    calls = both(lambda side: np.append(count_by(totals.span_row[side], outside), (row[side] == outside).sum()))
    tones = _tones(context, size, context.step_counts)
    columns = [
        Column("Operator Name", Format.NAME, np.append(totals.name, np.array("[ NO OPERATOR ]", object))),
        *per_side(
            lambda side: [
                ("{side} Allocated Duration(ms)", Format.MILLISECONDS, held[side] / MS),
                ("{side} Allocated Memory(MB)", Format.DECIMAL, size[side] / _MB),
                ("{side} Operator Number", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Memory(MB)", Format.DECIMAL, diff(size) / _MB, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(size), tones=tones),
    ]
    order = np.argsort(-diff(size), kind="stable")
    order = order[(calls[0] + calls[1])[order] > 0]
    return Sheet(STATISTIC, [order_id(len(order), "Top"), *reordered(columns, order)], frozen_columns=2)


def memory_detail(context: Context) -> Sheet:
    pair, aligned = context.pair, context.listed_calls
    spans, rows = aligned.spans, len(aligned.spans[0])
    allocator = both(lambda side: _allocator(pair[side]))
    call = both(lambda side: pick(aligned.operators[side].of_span, allocator[side]))
    row = both(lambda side: pick(inverse(spans[side], len(pair[side].parent)), call[side]))
    size = both(lambda side: sum_by(row[side], pair[side].trace.allocations.size, rows))
    tones = _tones(context, size, (1, 1)) * ((spans[0] >= 0) & (spans[1] >= 0))
    columns = [
        order_id(rows),
        *per_side(
            lambda side: [
                *call_columns(pair[side].trace, spans[side], context.names(side, spans[side], None)),
                ("Allocated Details", Format.LINES, _allocation_lines(pair[side], allocator[side], row[side], rows)),
                ("Size(KB)", Format.DECIMAL, size[side] / _KB),
            ]
        ),
        Column("Diff Size(KB)", Format.DECIMAL, diff(size) / _KB, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(size), tones=tones),
    ]
    return Sheet(DETAIL, columns, context.detail_note, frozen_columns=2)


def _allocator(tree: Tree) -> np.ndarray:
    memory = tree.trace.allocations
    return tree.spans_at(memory.requested, memory.thread, tree.is_operator)


def _held(memory: Allocations) -> np.ndarray:
    return np.where(memory.release == NEVER, 0, memory.release - memory.time)


def _tones(context: Context, sizes: Both[np.ndarray], steps: Both[int]) -> np.ndarray:
    """None when only one run recorded memory: the other did not allocate less."""
    recorded = [tree.trace.allocations.size.sum() for tree in context.pair]
    return context.floors.tones(sizes, recorded[0] / context.step_counts[0], steps) * all(recorded)


def _allocation_lines(tree: Tree, allocator: np.ndarray, row: np.ndarray, rows: int) -> np.ndarray:
    memory = tree.trace.allocations.take(row >= 0)
    names = tree.trace.text[np.where(memory.name > 0, memory.name, tree.trace.host.name[allocator[row >= 0]])]
    fields = memory.time, memory.release, _held(memory) / US, memory.size / _KB
    lines = (
        f"{name}, ({_stamp(time)}, {_stamp(release)}), [duration: {held}], [size: {size}]"
        for name, time, release, held, size in zip(names, *(field.tolist() for field in fields), strict=True)
    )
    return lines_by_row(row[row >= 0], lines, rows)


def _stamp(nanoseconds: int) -> str:
    return "None" if nanoseconds == NEVER else f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"
