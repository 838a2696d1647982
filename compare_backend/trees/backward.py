"""Ties each backward node to the forward operator that made it."""

import numpy as np

from compare_backend.model.columns import extreme_by, members, pick
from compare_backend.model.nesting import nearest
from compare_backend.model.trace import HostSpans, Role, Trace


def autograd_spans(trace: Trace, parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flag the spans that are whole backward nodes, and those that are the functions (`AddmmBackward0`) they run."""
    host = trace.host
    engine = host.role == Role.AUTOGRAD
    inside = np.flatnonzero(pick(engine, parent, False))
    ids = {name: row for row, name in enumerate(trace.text.tolist())}
    announced = trace.map_text(host.name[parent[inside]], lambda name: ids.get(name.partition(": ")[2], -1), np.int64)
    function = (host.role == Role.OPERATOR) & (host.forward_thread > 0)
    function &= trace.map_text(host.name, lambda name: "Backward" in name, bool)
    function[inside] = (host.role[inside] == Role.OPERATOR) & (host.name[inside] == announced)
    return engine | (function & ~pick(engine, parent, False)), function


def forward_operators(host: HostSpans, parent: np.ndarray, is_node: np.ndarray) -> np.ndarray:
    """Return the forward span of each backward node, from the capture's flow events or else by sequence number."""
    flowing = np.flatnonzero(host.forward >= 0)
    owner = nearest(parent, is_node)
    forward = extreme_by(np.maximum, owner[flowing], host.forward[flowing], len(host), -1)
    forward[forward >= np.arange(len(host))] = -1
    # On Ascend only the function carries the number, not the engine's span around it.
    nodes = np.flatnonzero(
        (host.sequence >= 0) & (is_node | (pick(is_node, parent, False) & (host.forward_thread > 0)))
    )
    candidates = np.flatnonzero((host.sequence >= 0) & (host.forward_thread == 0) & (host.role == Role.OPERATOR))
    candidates = candidates[~is_node[candidates]]
    # Each thread numbers its own operators, and a node names that thread only by PyTorch's private number.
    for _, rows in members(host.forward_thread[nodes]):
        series = nodes[rows]
        known = forward[owner[series]]
        linked = known[known >= 0]
        if len(linked) == len(series):
            continue
        threads = np.unique(host.thread[linked if len(linked) else candidates])
        options = [_last_before(host, candidates[host.thread[candidates] == thread], series) for thread in threads]
        if options:
            best = max(options, key=lambda found: (int((found >= 0).sum()), int(found.sum())))
            forward[owner[series]] = np.where(known >= 0, known, best)
    return forward


def _last_before(host: HostSpans, operators: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Find for each node the last earlier operator with its sequence number.

    Operators that make no node carry the next node's number too, so the last one is the maker.
    """
    _, ranks = np.unique(host.sequence[np.concatenate([operators, nodes])], return_inverse=True)
    keys = ranks * len(host) + np.concatenate([operators, nodes])
    order = np.argsort(keys[: len(operators)])
    found = pick(operators[order], np.searchsorted(keys[: len(operators)][order], keys[len(operators) :]) - 1)
    return np.where(pick(host.sequence, found) == host.sequence[nodes], found, -1)
