"""The modules of a run, and which of them each module call and backward node belongs to."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.nesting import nearest
from compare_backend.model.trace import Role, Trace

NO_MODULE = 0
NO_MODULE_NAME = "[ NO MODULE ]"


@dataclass
class Modules:
    """One entry per place in the model, parents first; an instance called from two parents has two."""

    frames: list[str] = field(default_factory=lambda: [NO_MODULE_NAME])  # `nn.Module: Linear_3`
    parents: list[int] = field(default_factory=lambda: [-1])
    paths: list[str] = field(default_factory=lambda: [NO_MODULE_NAME])  # `/ Net_0/ Linear_3`
    _ids: dict[tuple[int, str], int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frames)

    def child(self, parent: int, frame: str) -> int:
        module = self._ids.setdefault((parent, frame), len(self))
        if module == len(self):
            self.frames.append(frame)
            self.parents.append(parent)
            self.paths.append(f"{self.paths[parent] if parent >= 0 else ''}/{frame.removeprefix('nn.Module:')}")
        return module

    @property
    def has_model(self) -> bool:
        """Whether there is more than the optimizer, which is recorded even without Python frames."""
        return any(frame.startswith(MODULE_PREFIX) for frame in self.frames)


def class_of(frame: str) -> str:
    """`nn.Module: Linear` for `nn.Module: Linear_3`."""
    return re.sub(r"_\d+$", "", frame)


def bare(frame: str) -> str:
    return frame.removeprefix(MODULE_PREFIX)


def assign_modules(
    trace: Trace, parent: np.ndarray, is_node: np.ndarray, forward: np.ndarray
) -> tuple[Modules, np.ndarray]:
    """The modules, and for each span that is a call of one, which; else -1.

    A backward node is a call of its forward operator's module. A module frame inside a node is recomputation.
    """
    host = trace.host
    is_frame = np.isin(host.role, (Role.MODULE, Role.OPTIMIZER))
    may_be_call = is_frame | (is_node & (forward >= 0))
    enclosing = nearest(parent, may_be_call)
    calls = np.flatnonzero(may_be_call)
    above = pick(enclosing, parent[calls])
    node = nearest(parent, is_node)
    columns = (calls, above, host.name[calls], is_frame[calls], pick(enclosing, forward[calls]), node[calls])

    modules, first_runs = Modules(), _FirstRuns()
    module_of: dict[int, int] = {-1: -1}
    later_alike = _later_alike(trace, node, calls[is_frame[calls] & (node[calls] >= 0)])
    for call, outer, name, framed, made_in, in_node in zip(*(column.tolist() for column in columns), strict=True):
        frame = trace.text[name]
        if not framed:
            module_of[call] = module_of.get(made_in, -1)
        elif in_node < 0:
            module_of[call] = modules.child(module_of[outer], frame)
            first_runs.add(call, frame, module_of[call])
        elif call in later_alike:
            until = int(np.searchsorted(host.start, host.end[forward[in_node]])) if forward[in_node] >= 0 else call
            module_of[call] = first_runs.before(class_of(frame), until, later_alike[call])
        elif outer > in_node and module_of[outer] >= 0:
            module_of[call] = modules.child(module_of[outer], frame)
        else:
            module_of[call] = first_runs.before(frame, call)
        if framed and module_of[call] < 0:
            module_of[call] = modules.child(module_of[outer], frame)
    assigned = np.full(len(host), -1)
    assigned[calls] = [module_of[call] for call in calls.tolist()]
    return modules, assigned


class _FirstRuns:
    """The forward calls so far, by frame and by class, for finding the one that a recomputation repeats."""

    def __init__(self) -> None:
        self._calls: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._classes: dict[str, str] = {}

    def add(self, call: int, frame: str, module: int) -> None:
        if frame not in self._classes:
            self._classes[frame] = class_of(frame)
        for key in {frame, self._classes[frame]}:
            self._calls[key].append((call, module))

    def before(self, key: str, span: int, skipping: int = 0) -> int:
        place = bisect_right(self._calls[key], (span, -1)) - 1 - skipping
        return self._calls[key][place][1] if place >= 0 else -1


def _later_alike(trace: Trace, node: np.ndarray, recomputed: np.ndarray) -> dict[int, int]:
    """For each recomputed frame, how many of its class follow it in its node.

    Where the autograd thread numbers modules afresh, a frame's name says nothing, but a recomputation still repeats
    the calls that led up to its node's forward operator.
    """
    counts: dict[tuple[int, str], int] = defaultdict(int)
    later = {}
    for call in recomputed[trace.host.renumbered[recomputed]][::-1].tolist():
        key = int(node[call]), class_of(trace.text[trace.host.name[call]])
        later[call] = counts[key]
        counts[key] += 1
    return later
