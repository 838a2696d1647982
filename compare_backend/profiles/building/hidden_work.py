"""Keeps the facts that `placement/` needs to find the modules of replayed graphs and compiled code."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import group, inverse, occurrence, pick
from compare_backend.model.trace import Activity, Role
from compare_backend.parsers.names.compiled_code import is_compiled_region, is_traced_module
from compare_backend.parsers.names.gpu_kernels import around_launches
from compare_backend.parsers.names.host_activities import in_capture
from compare_backend.profiles.profile import GraphNodes
from compare_backend.trees.steps.repetition import signatures
from compare_backend.trees.steps.typical import median_step
from compare_backend.trees.tree import Tree

_HIDDEN_SHARE = 0.01  # of device time; less replayed or compiled work than this is not worth placing


def compiled_work(tree: Tree) -> np.ndarray:
    """For each piece of work, whether compiled code launched it.

    A module that is called inside a compiled region, after a graph break, runs eagerly and does not count.
    """
    host, launch = tree.trace.host, tree.trace.work.launch
    regions = tree.trace.map_text(host.name, is_compiled_region, bool)
    traced = np.array([is_traced_module(frame) for frame in tree.modules.frames])[tree.work_module]
    if not regions.any():
        return traced
    region = around_launches(host, regions, launch)
    return traced | ((region >= 0) & (region >= pick(tree.call, launch)))


def positions(tree: Tree, compiled: np.ndarray) -> np.ndarray:
    """Return each kernel's place in its step's order of launches, or -1 if that order will not be needed.

    It is needed in the steps that may be given modules, and in those that may serve as another run's source.
    """
    work, step, steps = tree.trace.work, tree.work_step, tree.trace.steps
    kept = np.full(max(len(steps), 1), not tree.modules.has_model)
    kept[median_step(tree)] = True
    if work.duration[hidden := work.replayed | compiled].sum() > _HIDDEN_SHARE * work.duration.sum():
        kept[step[hidden & (step >= 0)]] = True
    if steps.phase.any():  # each batch may have its own kernels
        kept[group(signatures(step, work.label, len(steps)))[1]] = True
    # Launches have one order in every step, while the streams that they feed may overtake each other.
    order = np.argsort(tree.trace.asked_at(), kind="stable")
    return np.where(pick(kept, step, False), occurrence(step[order])[inverse(order)], -1)


def graph_nodes(tree: Tree) -> GraphNodes:
    """List the launches that were captured into graphs, each with the module that made it."""
    host = tree.trace.host
    begins = np.flatnonzero(host.activity == Activity.CAPTURE_BEGIN)
    if not len(begins):
        return GraphNodes.of()
    asks = np.isin(host.activity, (Activity.LAUNCH, Activity.COPY)) & (host.role >= Role.RUNTIME)
    calls = np.flatnonzero(asks & ~pick(asks, tree.parent, False))  # the runtime calls the driver for the same node
    calls = calls[in_capture(host.activity, calls)]
    return GraphNodes.of(
        len(calls),
        graph=np.searchsorted(begins, calls),
        module=tree.module[calls],
        backward=tree.backward[calls],
        operator=pick(host.name, tree.module_operators.of_span[calls], 0),
        calls=occurrence(tree.module_operators.of_span[calls]) == 0,
        kernel=host.kernel[calls],
    )
