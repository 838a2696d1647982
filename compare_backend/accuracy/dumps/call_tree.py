"""Rebuilds which call ran inside which, for dumps that store only names and, at best, an order."""

from __future__ import annotations

import math

from compare_backend.accuracy.discovery import natural_order
from compare_backend.accuracy.dumps.dump import CallNode, ModuleCall, lineage

ROOT = ModuleCall("")


def tree_from_order(started: list[ModuleCall], ended: list[ModuleCall], starts_known: bool) -> CallNode:
    """Build the tree from the order in which calls started and ended.

    A call contains those that started after it and ended before it. Dotted names decide only where a start is not
    known, since they would misplace a shared module, which has one name and several callers.
    """
    start = {call: place for place, call in enumerate(dict.fromkeys(started))} if starts_known else {}
    finished: list[CallNode] = []  # not yet claimed by a caller
    nodes = {}

    def ran_inside(inner: ModuleCall, outer: ModuleCall) -> bool:
        if inner in start and outer in start:
            return start[inner] > start[outer]
        return inner.module != outer.module and (not outer.module or inner.module.startswith(f"{outer.module}."))

    callers = {name for call in ended for name in lineage(call.module)[:-1]}
    for call in dict.fromkeys(ended):
        first = len(finished)
        if call in start:
            while first and ran_inside(finished[first - 1].call, call):
                first -= 1
        elif call.module in callers:
            # Its start is unknown, so it takes the calls from its first submodule on, since its own last call.
            earlier = (place + 1 for place, node in enumerate(finished) if node.call.module == call.module)
            candidates = range(max(earlier, default=0), first)
            first = next((place for place in candidates if ran_inside(finished[place].call, call)), first)
        nodes[call] = CallNode(call, finished[first:])
        finished[first:] = [nodes[call]]

    root = finished[0] if [node.call for node in finished] == [ROOT] else CallNode(ROOT, finished)
    if root is not nodes.get(ROOT, root):  # the model was called more than once: the calls follow one another
        root = CallNode(ModuleCall("", -1), finished)
    for call in dict.fromkeys(started):
        if call not in nodes and call != root.call:  # it returned no tensor
            root.children.append(CallNode(call, placed=False))
    return root


def tree_from_names(calls: list[ModuleCall], first_calls: list[str]) -> CallNode:
    """Nests calls by their dotted names, and orders siblings as `first_calls` does."""
    rank = {name: place for place, name in enumerate(first_calls)}
    nodes = {ROOT: CallNode(ROOT)}
    for call in calls:
        nodes.setdefault(call, CallNode(call, placed=call.module in rank and not call.number))
    for call in sorted(nodes, key=lambda call: (rank.get(call.module, math.inf), natural_order(call.module), call)):
        if call != ROOT:
            # Possible callers, innermost first. An operator's own module is one; a module cannot call itself.
            names = lineage(call.module)[-1 if call.operator else -2 :: -1]
            callers = (ModuleCall(name, number) for name in names for number in (call.number, 0))
            nodes[next((caller for caller in callers if caller in nodes), ROOT)].children.append(nodes[call])
    return nodes[ROOT]
