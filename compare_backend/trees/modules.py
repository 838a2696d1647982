"""Builds the list of a run's modules, and finds the module of each module call and each backward node."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from compare_backend.model.columns import Interner, find, group, members, pick
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.nesting import depths, nearest
from compare_backend.model.text import without_middle
from compare_backend.model.trace import Role, Trace
from compare_backend.trees.ranges import Ranges

NO_MODULE = 0
NO_MODULE_NAME = "[ NO MODULE ]"
RANGE_PREFIX = "range: "


@dataclass
class Modules:
    """The module tree, with parents before their children. An instance that two parents call has two entries."""

    frames: list[str] = field(default_factory=lambda: [NO_MODULE_NAME])  # `nn.Module: Linear_3`, `range: encoder.attn`
    parents: list[int] = field(default_factory=lambda: [-1])
    _ids: dict[tuple[int, str], int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frames)

    def child(self, parent: int, frame: str) -> int:
        """Return the entry for this frame under `parent`, and add it if it is new."""
        if parent >= 0 and is_range(self.frames[parent]):
            if not is_range(frame):  # the optimizer is the same one, whatever range lies around it
                parent = -1
            elif frame == self.frames[parent]:
                return parent
            elif not frame.startswith(tuple(self.frames[parent] + mark for mark in ".:/")):
                frame = without_middle(f"{self.frames[parent]}.{bare(frame)}")
        module = self._ids.setdefault((parent, frame), len(self))
        if module == len(self):
            self.frames.append(frame)
            self.parents.append(parent)
        return module

    @property
    def has_model(self) -> bool:
        """Whether there is more than the optimizer, which is recorded even without Python frames."""
        return any(frame.startswith((MODULE_PREFIX, RANGE_PREFIX)) for frame in self.frames)


def is_range(frame: str) -> bool:
    return frame.startswith(RANGE_PREFIX)


def class_of(frame: str) -> str:
    """Drop a frame's number, as from `nn.Module: Linear_3` or `range: layer 3.fc1`."""
    if is_range(frame):
        return RANGE_PREFIX + re.sub(r"[ _.:#/-]\d+(?![^\W_])|\[\d+\]", "", bare(frame))
    return re.sub(r"_\d+$", "", frame)


def bare(frame: str) -> str:
    return frame.removeprefix(RANGE_PREFIX if is_range(frame) else MODULE_PREFIX)


def assign_modules(
    trace: Trace, ranges: Ranges, parent: np.ndarray, is_node: np.ndarray, forward: np.ndarray
) -> tuple[Modules, np.ndarray]:
    """Return the modules, and for each span the module that it is a call of, or -1.

    A backward node is a call of its forward operator's module. A module frame inside a node is recomputation.
    """
    host, frames = trace.host, Interner("")
    frame = np.zeros(len(host), np.int32)
    framed = np.flatnonzero(np.isin(host.role, (Role.MODULE, Role.OPTIMIZER)))
    frame[framed] = trace.map_text(host.name[framed], frames.id, np.int32)
    frame[ranges.rows] = frames.ids(RANGE_PREFIX + name for name in ranges.names)
    modules, assigned = Modules(), np.full(len(host), -1)
    if len(frames) == 1:
        return modules, assigned
    names, may_be_call = frames.values(), (frame > 0) | (is_node & (forward >= 0))
    enclosing, node = nearest(parent, may_be_call), nearest(parent, is_node)
    calls = np.flatnonzero(may_be_call)
    above, made_in = pick(enclosing, parent[calls]), pick(enclosing, forward[calls])

    first = node[calls] < 0
    assigned[calls[first]] = _first_runs(modules, find(calls[first], above[first]), frame[calls[first]], names)
    plain = ~first & (frame[calls] == 0) & (pick(node, made_in) < 0)
    assigned[calls[plain]] = pick(assigned, made_in[plain])
    if (rest := ~first & ~plain).any():
        runs = _Runs(calls[first], frame[calls[first]], names)
        later_alike = _later_alike(trace, node, calls[rest & np.isin(calls, framed)])
        for call, outer, maker in zip(*(column[rest].tolist() for column in (calls, above, made_in)), strict=True):
            name, around, made = names[frame[call]], assigned[outer] if outer >= 0 else -1, forward[node[call]]
            until = int(np.searchsorted(host.start, host.end[made])) if made >= 0 else call
            if not name:
                repeated = maker
            elif call in later_alike:
                repeated = runs.before(class_of(name), until, later_alike[call])
            elif outer > node[call] and around >= 0:
                repeated = -1
            else:
                repeated = runs.before(name, until if is_range(name) else call)
            if repeated >= 0 or name:
                assigned[call] = assigned[repeated] if repeated >= 0 else modules.child(int(around), name)
    return modules, assigned


def _first_runs(modules: Modules, above: np.ndarray, frame: np.ndarray, names: list[str]) -> np.ndarray:
    """Return the module of each call outside the backward pass. `above` has the row of each call's caller."""
    path = np.full(len(frame), -1)  # the first call with the same frames all the way up
    for _, rows in members(depths(above)):
        alike, firsts = group(pick(path, above[rows]), frame[rows])
        path[rows] = rows[firsts][alike]
    firsts = np.flatnonzero(path == np.arange(len(path)))
    module_of = {-1: -1}
    for call, outer, name in zip(
        firsts.tolist(), pick(path, above[firsts]).tolist(), frame[firsts].tolist(), strict=True
    ):
        module_of[call] = modules.child(module_of[outer], names[name])
    return np.fromiter(module_of.values(), np.int64)[1 + np.searchsorted(firsts, path)]


class _Runs:
    """An index of the forward calls by frame and by class, for finding the one that a recomputation repeats."""

    def __init__(self, calls: np.ndarray, frame: np.ndarray, names: list[str]) -> None:
        classes = Interner[str]()
        of_class = classes.ids(map(class_of, names))[frame]
        keys = classes.values()
        self._calls = {keys[key]: calls[rows] for key, rows in members(of_class) if not is_range(keys[key])}
        self._calls |= {names[key]: calls[rows] for key, rows in members(frame)}

    def before(self, key: str, span: int, skipping: int = 0) -> int:
        calls = self._calls.get(key, ())
        place = bisect_left(calls, span) - 1 - skipping
        return int(calls[place]) if place >= 0 else -1


def _later_alike(trace: Trace, node: np.ndarray, recomputed: np.ndarray) -> dict[int, int]:
    """Count for each recomputed frame how many of its class follow it in its backward node.

    Where the autograd thread numbers modules afresh, a frame's name says nothing, but a recomputation still repeats the
    calls that led up to its node's forward operator.
    """
    counts: dict[tuple[int, str], int] = defaultdict(int)
    later = {}
    for call in recomputed[trace.host.renumbered[recomputed]][::-1].tolist():
        key = int(node[call]), class_of(trace.text[trace.host.name[call]])
        later[call] = counts[key]
        counts[key] += 1
    return later
