"""Gathers the rows of ModuleCompare from the traces: each call of each module, and then its operator calls."""

import numpy as np

from compare_backend.beans.calls.cells import kernel_lines, unlaunched, work_rows
from compare_backend.beans.calls.context import LEFT_OUT, Context
from compare_backend.beans.figures import diff
from compare_backend.beans.module_compare import ModuleCompareRows
from compare_backend.beans.module_rows import ModuleEntries
from compare_backend.model.columns import find_rows, group, inverse, occurrence, pick, sum_by
from compare_backend.model.sheet import Sheet
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Role
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.sequences import interleave
from compare_backend.trees.tree import Tree


def module_detail(context: Context) -> Sheet:
    pair, entries = context.pair, ModuleEntries(context.profiles.module_pairs)
    steps = both(lambda side: context.detail_scope(side, pair[side].step))
    calls = _paired_calls(context, steps)
    outside = len(calls[0])  # one more call stands for everything in no module
    call_row = both(lambda side: pick(inverse(calls[side], len(steps[side])), pair[side].call, outside))
    operators, owner = _paired_operators(context, call_row, steps, outside)
    if any(unlaunched(context, side).any() for side in (0, 1)):
        operators, owner = both(lambda side: np.append(operators[side], -1)), np.append(owner, outside)
    calls = both(lambda side: np.append(calls[side], np.full(int(outside in owner), -1)))
    heads, size = len(calls[0]), len(owner)

    work_row = both(lambda side: work_rows(context, side, pair[side].module_operators, operators[side], size - 1))
    duration = both(lambda side: sum_by(work_row[side], pair[side].trace.work.duration, size))
    callers = both(lambda side: _enclosing_calls(pair[side], calls[side], call_row[side]))
    entry = np.where(calls[0] >= 0, _entries(context, 0, calls[0]), _entries(context, 1, calls[1]))
    rows = ModuleCompareRows(entry, callers, owner, duration)
    tones = context.call_tones(
        rows.self_time,
        both(lambda side: np.append(calls[side], operators[side])),
        both(lambda side: entries.of(side, context.profiles[side].sites.module, context.profiles[side].sites.backward)),
        lambda _: entry[rows.module],
    )
    called = both(lambda side: (calls[side] >= 0) | (np.arange(heads) == outside))

    def names(side: int) -> np.ndarray:
        of_operators = context.names(side, operators[side], None)
        of_operators[-1:] = NO_LAUNCH_NAME if unlaunched(context, side).any() else of_operators[-1:]
        return np.append(np.array([None, "TOTAL"])[called[side].astype(int)], of_operators)

    def stacks(side: int) -> np.ndarray:
        trace = pair[side].trace
        stack = pick(trace.host.stack, operators[side], 0) * (diff(duration) > 0)
        # A backward node shows the frames around its module's first call.
        own = pick(trace.host.stack * (trace.host.role <= Role.OPTIMIZER), calls[side], 0)
        cells = np.append(np.where(own > 0, trace.text[own], entries.stacks(side)[entry]), trace.text[stack])
        cells[np.append(~called[side], stack == 0)] = None
        return cells

    kernels = both(lambda side: kernel_lines(pair[side].trace, work_row[side], size))
    order = np.argsort(rows.module, kind="stable")
    return rows.sheet(
        context.profiles,
        names=both(names),
        kernels=kernels,
        stacks=both(stacks),
        tones=tones,
        order=order,
        note=context.detail_note,
    )


def _entries(context: Context, side: int, spans: np.ndarray) -> np.ndarray:
    """The entry in `ModuleEntries` of each of these module calls."""
    tree = context.pair[side]
    module = context.modules[side][pick(tree.module, spans, NO_MODULE)]
    return ModuleEntries(context.profiles.module_pairs).of(side, module, pick(tree.backward, spans, False))


def _paired_calls(context: Context, steps: Both[np.ndarray]) -> Both[np.ndarray]:
    """Pair a module's n-th call in a step with its partner's n-th. Backward nodes must also have the same name."""
    pair = context.pair
    calls = both(lambda side: pair[side].calls[steps[side][pair[side].calls] != LEFT_OUT])

    def keys(side: int) -> list[np.ndarray]:
        spans = calls[side]
        kind = pair.operator_keys[side][spans] * (pair[side].trace.host.role[spans] >= Role.AUTOGRAD)
        alike = [steps[side][spans], _entries(context, side, spans), kind]
        return [*alike, occurrence(group(*alike)[0])]

    rows = interleave(find_rows(keys(1), keys(0)), len(calls[1]))
    return both(lambda side: pick(calls[side], rows[side]))


def _paired_operators(
    context: Context, call_row: Both[np.ndarray], steps: Both[np.ndarray], outside: int
) -> tuple[Both[np.ndarray], np.ndarray]:
    """Pair the operator calls within each pair of module calls, or within a step if they are in no module.

    Return each side's span in every row, and the module call that the row is in.
    """
    spans = both(lambda side: context.pair[side].module_operators.spans)
    listed = both(lambda side: np.where(call_row[side] == outside, steps[side] != LEFT_OUT, call_row[side] >= 0))
    spans = both(lambda side: spans[side][listed[side][spans[side]]])
    scopes = both(lambda side: np.where(call_row[side] == outside, outside + 1 + steps[side], call_row[side]))
    rows, scope = context.aligner.rows(spans, both(lambda side: scopes[side][spans[side]]))
    return rows, np.minimum(scope, outside)


def _enclosing_calls(tree: Tree, calls: np.ndarray, call_row: np.ndarray) -> np.ndarray:
    """The row of each call's caller, or -1. A recomputed module does not count under the backward node."""
    outer = pick(tree.call, pick(tree.parent, calls))
    roles = tree.trace.host.role
    framed = np.maximum(pick(roles, calls, Role.AUTOGRAD), pick(roles, outer, Role.AUTOGRAD)) <= Role.OPTIMIZER
    return np.where(framed, pick(call_row, outer), -1)
