"""Builds the tables of a profile that sum over the whole capture. `profile.py` says what each holds."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, pick, sum_by
from compare_backend.model.nesting import nest, self_durations
from compare_backend.model.trace import Role, Trace
from compare_backend.profiles.profile import HostCalls, OperatorCalls, TaskTotals, TopOperators
from compare_backend.trees.tree import Operators, Tree


def operator_calls(tree: Tree) -> OperatorCalls:
    host, spans = tree.trace.host, tree.module_operators.spans
    keys = {"module": tree.module, "backward": tree.backward, "name": host.name, "shapes": host.shapes}
    rows, first = group(*(key[spans] for key in keys.values()))
    columns = {name: key[spans[first]] for name, key in keys.items()}
    return OperatorCalls.of(len(first), calls=count_by(rows, len(first)), **columns)


def top_operators(tree: Tree, operators: Operators) -> TopOperators:
    names, memory = tree.trace.host.name, tree.trace.allocations
    allocating = pick(names, pick(operators.of_span, tree.allocator), 0)
    every = np.append(names[operators.spans], allocating)
    rows, first = group(every)
    size, (called, allocated) = len(first), np.split(rows, [len(operators.spans)])
    return TopOperators.of(
        size,
        name=every[first],
        calls=count_by(called, size),
        allocations=count_by(allocated, size),
        allocated=sum_by(allocated, memory.size, size),
        held=sum_by(allocated, memory.held, size),
    )


def host_calls(trace: Trace) -> HostCalls:
    spans = np.flatnonzero(~np.isin(trace.host.role, (Role.STEP, Role.MODULE, Role.LAUNCH)) & ~trace.host.unlisted)
    start, end, name = trace.host.start[spans], trace.host.end[spans], trace.host.name[spans]
    parent = nest(start, end, trace.host.thread[spans])
    caller = pick(name, parent, 0)
    rows, first = group(name, caller)
    return HostCalls.of(
        len(first),
        name=name[first],
        caller=caller[first],
        calls=count_by(rows, len(first)),
        total=sum_by(rows, end - start, len(first)),
        own=sum_by(rows, self_durations(start, end, parent), len(first)),
    )


def task_totals(trace: Trace) -> TaskTotals:
    tasks = trace.tasks.take(trace.tasks.work >= 0)
    collective, duration = trace.work.collective[tasks.work], tasks.end - tasks.start
    rows, first = group(collective, tasks.name)
    return TaskTotals.of(
        len(first),
        collective=collective[first],
        name=tasks.name[first],
        calls=count_by(rows, len(first)),
        total=sum_by(rows, duration, len(first)),
        longest=extreme_by(np.maximum, rows, duration, len(first), 0),
        shortest=extreme_by(np.minimum, rows, duration, len(first), 0),
    )
