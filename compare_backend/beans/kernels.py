"""KernelCompare and KernelTypeCompare: device work by what ran, whoever launched it."""

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import US, Joined, averages, order_id, per_side, ratio, reordered
from compare_backend.model.columns import pick
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.trace import Kind, Trace
from compare_backend.trees.operator_alignment import comparable_shapes
from compare_backend.trees.pair import Both, both
from compare_backend.trees.tree import Tree

BY_SHAPE, BY_TYPE = "KernelCompare", "KernelTypeCompare"


def kernels(context: Context) -> Sheet:
    pair = context.pair
    labels = both(lambda side: pair[side].trace.work.label)
    shapes = _if_both_know(context, both(lambda side: _shapes(pair[side])))
    joined = Joined.by(pair.shared_ids(labels.__getitem__), pair.shared_ids(shapes.__getitem__, comparable_shapes))
    columns = [
        Column("Kernel", Format.NAME, joined.either(both(lambda side: pair[side].trace.text[labels[side]]))),
        Column("Input Shape", Format.LINES, joined.either(both(lambda side: _text(pair[side].trace, shapes[side])))),
        *_figures(context, joined),
    ]
    return Sheet(BY_SHAPE, [order_id(joined.size), *columns], frozen_columns=2)


def kernel_types(context: Context) -> Sheet:
    pair = context.pair
    types = both(lambda side: pair[side].trace.work.type)
    cores = _if_both_know(context, both(lambda side: pair[side].trace.work.core))
    joined = Joined.by(pair.shared_ids(types.__getitem__), pair.shared_ids(cores.__getitem__))

    def core_names(side: int) -> np.ndarray:
        trace = pair[side].trace
        kinds = np.array([kind.name for kind in Kind], object)[trace.work.kind]
        return np.where(trace.work.kind == Kind.COMPUTE, _text(trace, cores[side]), kinds)

    columns = [
        Column("Kernel Type", Format.NAME, joined.either(both(lambda side: pair[side].trace.text[types[side]]))),
        Column("Core Type", Format.TEXT, joined.either(both(core_names))),
        *_figures(context, joined),
    ]
    order = np.argsort(-np.asarray(columns[-2].values), kind="stable")
    return Sheet(BY_TYPE, [order_id(joined.size), *reordered(columns, order)], frozen_columns=2)


def _shapes(tree: Tree) -> np.ndarray:
    """The kernel's own input shapes, or where kernels have no task record to hold them, its operator's."""
    work, host = tree.trace.work, tree.trace.host
    if work.shapes.any() or work.task_type.any():
        return work.shapes
    return pick(host.shapes, pick(tree.innermost_operator, work.launch), 0) * ~work.replayed


def _if_both_know(context: Context, ids: Both[np.ndarray]) -> Both[np.ndarray]:
    """A detail that one run hardly recorded would only keep equal kernels apart."""

    def known(side: int) -> float:
        work = context.pair[side].trace.work
        computing = work.kind == Kind.COMPUTE
        return work.duration[computing & (ids[side] > 0)].sum() / max(work.duration[computing].sum(), 1)

    shares = both(known)
    return ids if min(shares) >= max(shares) / 2 else both(lambda side: np.zeros_like(ids[side]))


def _text(trace: Trace, ids: np.ndarray) -> np.ndarray:
    return np.where(ids > 0, trace.text[ids], np.array("N/A", object))


def _figures(context: Context, joined: Joined) -> list[Column]:
    durations = both(lambda side: context.pair[side].trace.work.duration)
    total, calls = joined.sums(durations), joined.counts()
    average, longest, shortest = (
        averages(total, calls),
        *(joined.extremes(f, durations) for f in (np.maximum, np.minimum)),
    )
    return [
        *per_side(
            lambda side: [
                ("Total Duration(us)", Format.DECIMAL, total[side] / US),
                ("Avg Duration(us)", Format.DECIMAL, average[side] / US),
                ("Max Duration(us)", Format.DECIMAL, longest[side] / US),
                ("Min Duration(us)", Format.DECIMAL, shortest[side] / US),
                ("Calls", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Total Ratio", Format.PERCENT, ratio(total), tones=context.tones(total)),
        Column("Diff Avg Ratio", Format.PERCENT, ratio(average)),
    ]
