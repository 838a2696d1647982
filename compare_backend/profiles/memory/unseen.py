"""Works out what a CPU's trace reveals of the memory that was allocated before it began.

Gradients are as large as the trained weights, an optimizer's state is a known multiple of them, and a layer's shapes
give the size of a weight that is not trained. Each is a lower bound. The other figures only hint that there is more.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, pick, sum_by
from compare_backend.model.model_memory import ModelMemory
from compare_backend.model.nesting import nearest, outermost
from compare_backend.model.operands import ELEMENT_BYTES
from compare_backend.model.trace import Allocations, Role, Trace
from compare_backend.parsers.names.host_roles import OPTIMIZER_STEP
from compare_backend.profiles.memory.history import STILL_ALIVE
from compare_backend.trees.tree import Tree

# How many tensors of a weight's size each keeps, and the operators that show it to keep one more.
_STATES = {
    "SGD": (0, {"mul_"}),  # momentum
    **dict.fromkeys(("Adam", "AdamW"), (2, {"maximum", "maximum_"})),  # AMSGrad
    **dict.fromkeys(("Adadelta", "Adamax", "NAdam", "RAdam", "Rprop"), (2, set[str]())),
    **dict.fromkeys(("Adagrad", "ASGD"), (1, set[str]())),
}
_AT_LEAST_ONE_STATE = {"RMSprop", "Muon"}
_AMSGRAD_ARGUMENT = 11  # of a fused Adam, which runs no operator that would show it
_WEIGHT_ARGUMENT = {
    **dict.fromkeys(("aten::embedding", "aten::embedding_bag"), 0),
    **dict.fromkeys(("aten::linear", "aten::convolution", "aten::mkldnn_rnn_layer", "aten::mm"), 1),
    "aten::addmm": 2,
}
_AVERAGING = {"lerp_", "mul_", "add_", "copy_"}


class Unseen(NamedTuple):
    """What is known of the memory that predates a CPU's trace. `MemoryTotals` explains the fields after `held`."""

    held: ModelMemory  # at least; only the state includes what the trace saw being made
    optimizer: str
    unsized_update: str
    copies_weights: bool
    possible_weights: int
    frozen_layers: int
    layer_outputs: int


def unseen_in(tree: Tree, blocks: Allocations, release: np.ndarray) -> Unseen:
    """Estimate the weights, gradients and optimizer state that were allocated before the trace began."""
    trace, host = tree.trace, tree.trace.host
    asker = tree.spans_at(blocks.requested, blocks.thread, tree.is_operator)
    is_update = (host.role == Role.OPTIMIZER) & trace.map_text(host.name, optimizer_name, bool)
    updating = nearest(tree.parent, is_update) >= 0
    is_layer = trace.map_text(host.name, _WEIGHT_ARGUMENT.__contains__, bool) & ~tree.backward & ~updating
    layer = outermost(tree.parent, is_layer)
    layers = np.flatnonzero(layer == np.arange(len(host)))
    trained, older, gradients, gradient_sizes = _gradients(tree, blocks, release, asker)
    optimizer, states, unsized_update = _optimizer(trace, is_update, updating)

    # A module uses the same weights in each call. Without modules, a call is all that lies between two backward passes.
    kind, first = group(tree.module[layers], host.name[layers], host.shapes[layers])
    call, _ = group(kind, tree.call[layers], tree.step[layers], np.cumsum(tree.backward)[layers])
    uses = extreme_by(np.maximum, kind, count_by(call, len(layers))[call], len(first), 0)
    made = sum_by(pick(layer, asker), blocks.size, len(host))[layers]
    sizes = np.array([_weight_bytes(trace, span) for span in layers[first].tolist()], np.int64)
    # A profiler that began before the model was built has counted the weights itself. Their sizes tell them from data.
    is_early = blocks.time < host.start[layers].min(initial=STILL_ALIVE)
    is_weight = is_early & (release == STILL_ALIVE) & np.isin(blocks.size, np.append(gradient_sizes, sizes))
    seen = int(blocks.size[is_weight].sum())
    weights = max(trained, _distinct_weights(trace, layers[first], sizes))
    saw_model = 0 < weights <= seen
    return Unseen(
        ModelMemory(max(weights - seen, 0), older, 0 if saw_model else states * trained),
        optimizer,
        unsized_update if trained and not saw_model else "",
        not saw_model and _copies_weights(tree, is_update, updating, layers, gradients),
        max(int(sizes @ uses) - seen, 0) if host.shapes.any() else -1,
        0 if saw_model else max(int(uses.sum()) - gradients, 0),
        int(extreme_by(np.maximum, kind, sum_by(call, made, len(layers))[call], len(first), 0).sum()),
    )


def backward_ends(tree: Tree, times: np.ndarray) -> np.ndarray:
    """For each time, return when the host next does something that is not part of a backward pass."""
    host = tree.trace.host
    starts = host.start[~tree.backward & np.isin(host.role, (Role.MODULE, Role.OPTIMIZER, Role.OPERATOR))]
    return np.append(starts, STILL_ALIVE)[np.searchsorted(starts, times, "right")]


def optimizer_name(annotation: str) -> str:
    """The optimizer's class in a range such as `Optimizer.step#Adam.step`, or "" for any other name."""
    kind, _, optimizer = annotation.partition("#")
    return optimizer.removesuffix(".step") if kind == OPTIMIZER_STEP else ""


def _plain(operator: str) -> str:
    return operator.removeprefix("aten::").removeprefix("_foreach_")


def _gradients(
    tree: Tree, blocks: Allocations, release: np.ndarray, asker: np.ndarray
) -> tuple[int, int, int, np.ndarray]:
    """Return the bytes of one pass's gradients, how many of those bytes predate the trace, their count and sizes.

    A gradient is a block that outlives the backward pass, or that is added to an older gradient and freed.
    """
    trace = tree.trace
    accumulates = trace.map_text(trace.host.name, lambda name: name.endswith("::AccumulateGrad"), bool)
    rows = np.flatnonzero(pick(tree.backward, asker, False))
    ends = backward_ends(tree, blocks.requested[rows])
    backward, first = group(ends)
    is_added = tree.spans_at(release[rows], blocks.thread[rows], accumulates) >= 0
    ways = [np.where(chosen, backward, -1) for chosen in (release[rows] >= ends, is_added)]
    kept, added = (int(sum_by(way, blocks.size[rows], len(first)).max(initial=0)) for way in ways)
    count = max(int(count_by(way, len(first)).max(initial=0)) for way in ways)
    return max(kept, added), max(added - kept, 0), count, blocks.size[rows[np.maximum(*ways) >= 0]]


def _optimizer(trace: Trace, is_update: np.ndarray, updating: np.ndarray) -> tuple[str, int, str]:
    """Return the optimizer's name, and how many tensors of state it keeps at least for each weight.

    The third result is empty if that number is exact. Otherwise it lists the optimizer's in-place operators, by which a
    change of optimizer can still be noticed.
    """
    host = trace.host
    names = sorted(map(optimizer_name, trace.text[np.unique(host.name[is_update])]))
    inside = np.flatnonzero(updating & (host.role == Role.OPERATOR))
    operators = {_plain(name) for name in trace.text[np.unique(host.name[inside])]}
    name = " and ".join(names)
    if name in _STATES and "_fused_sgd_" not in operators:
        states, signs = _STATES[name]
        fused = inside[trace.map_text(host.name[inside], lambda name: name.startswith("aten::_fused_adam"), bool)]
        arguments = (trace.scalars.get(one, ()) for one in np.unique(host.scalars[fused]).tolist())
        is_amsgrad = any(own[_AMSGRAD_ARGUMENT : _AMSGRAD_ARGUMENT + 1] == (True,) for own in arguments)
        return name, states + bool(signs & operators or is_amsgrad), ""
    least = min((_STATES[one][0] if one in _STATES else int(one in _AT_LEAST_ONE_STATE) for one in names), default=0)
    # State is kept up to date in place.
    return name, least, " ".join([f"{name}:", *sorted(one for one in operators if one.endswith("_"))])


def _copies_weights(tree: Tree, is_update: np.ndarray, updating: np.ndarray, layers: np.ndarray, count: int) -> bool:
    """Whether an update is followed by writes to about as many tensors as are trained, as for a moving average."""
    trace, host = tree.trace, tree.trace.host
    averages = trace.map_text(host.name, lambda name: _plain(name) in _AVERAGING, bool)
    is_list = trace.map_text(host.name, lambda name: "_foreach_" in name, bool)
    called = pick(tree.parent, tree.innermost_operator)
    is_own = (pick(tree.innermost_operator, called) < 0) | pick(is_list, called, False)
    rows = np.flatnonzero(averages & is_own & ~updating & ~tree.backward)
    marks = np.union1d(np.flatnonzero(is_update), layers)
    latest = pick(marks, np.searchsorted(marks, rows) - 1)
    return bool(0 < count <= np.bincount(latest[pick(is_update, latest, False)]).max(initial=0))


def _weight_bytes(trace: Trace, span: int) -> int:
    """The size of the weight that a layer's operator was given, or 0 if its shapes were not recorded."""
    host = trace.host
    place = _WEIGHT_ARGUMENT[trace.text[host.name[span]]]
    dims, dtypes = trace.dims.get(int(host.shapes[span]), ()), trace.dtypes.get(int(host.dtypes[span]), ())
    return prod(dims[place]) * ELEMENT_BYTES.get(dtypes[place], 0) if place < min(len(dims), len(dtypes)) else 0


def _distinct_weights(trace: Trace, layers: np.ndarray, sizes: np.ndarray) -> int:
    """Sum the layers' weights, without the operands of a bare `mm` or an embedding that the head may share."""
    names = trace.text[trace.host.name[layers]]
    is_tied = (names == "aten::embedding") & np.isin(sizes, sizes[names == "aten::linear"])
    return int(sizes[(names != "aten::mm") & ~is_tied].sum())
