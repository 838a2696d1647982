"""MemoryCompare: what each operator call allocated."""

import numpy as np

from compare_backend.beans.calls.cells import call_columns
from compare_backend.beans.calls.context import Context
from compare_backend.beans.figures import US, diff, lines_by_row, order_id, per_side, ratio
from compare_backend.beans.operators import ADDS_UP_ALLOCATIONS
from compare_backend.beans.tones import tones_of
from compare_backend.model.columns import inverse, pick, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import both
from compare_backend.model.trace import NEVER
from compare_backend.statistics.parts import signs_of
from compare_backend.trees.tree import Tree

NAME = "MemoryCompare"
_KB = 2**10
_DECIMALS = np.array([f".{number:03}" for number in range(1000)], object)


def memory_detail(context: Context) -> Sheet:
    pair, aligned = context.pair, context.listed_calls
    spans, rows = aligned.spans, len(aligned.spans[0])
    call = both(lambda side: pick(aligned.operators[side].of_span, pair[side].allocator))
    row = both(lambda side: pick(inverse(spans[side], len(pair[side].parent)), call[side]))
    size = both(lambda side: sum_by(row[side], pair[side].trace.allocations.size, rows))
    whole = min(profile.top_operators.allocated.sum() / profile.captured_steps for profile in context.profiles)
    tones = tones_of(signs_of(size, context.profiles.memory_floors, whole)) * (np.minimum(*spans) >= 0) * bool(whole)
    columns = [
        order_id(rows),
        *per_side(
            lambda side: [
                *call_columns(pair[side].trace, spans[side], context.names(side, spans[side], None)),
                ("Allocated Details", Format.LINES, _allocation_lines(pair[side], row[side], rows)),
                ("Size(KB)", Format.DECIMAL, size[side] / _KB),
            ]
        ),
        Column("Diff Size(KB)", Format.DECIMAL, diff(size) / _KB, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(size), tones=tones),
    ]
    return Sheet(NAME, columns, f"{ADDS_UP_ALLOCATIONS} {context.detail_note}".strip(), frozen_columns=2)


def _allocation_lines(tree: Tree, row: np.ndarray, rows: int) -> np.ndarray:
    """The Allocated Details cell of each row, with a line for each block in msprof-analyze's form."""
    memory = tree.trace.allocations.take(row >= 0)
    names = tree.trace.text[np.where(memory.name > 0, memory.name, tree.trace.host.name[tree.allocator[row >= 0]])]
    fields = _stamps(memory.time), _stamps(memory.release), (memory.held / US).tolist(), (memory.size / _KB).tolist()
    lines = (
        f"{name}, ({time}, {release}), [duration: {held}], [size: {size}]"
        for name, time, release, held, size in zip(names, *fields, strict=True)
    )
    return lines_by_row(row[row >= 0], lines, rows)


def _stamps(nanoseconds: np.ndarray) -> list[str]:
    """Spell times as microseconds with three decimals. A float would round them."""
    whole, decimals = np.divmod(nanoseconds, 1000)
    spelt = np.array(list(map(str, whole.tolist())), object) + _DECIMALS[decimals]
    return np.where(nanoseconds == NEVER, np.array("None", object), spelt).tolist()
