"""Two trees side by side, with the ids under which their modules and operators meet."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from compare_backend.model.columns import Interner, inverse, pick
from compare_backend.model.module_names import dotted_names
from compare_backend.model.nesting import depths
from compare_backend.model.trace import Role
from compare_backend.trees.equivalents import match_keys
from compare_backend.trees.module_alignment import align_modules
from compare_backend.trees.modules import NO_MODULE, bare, class_of
from compare_backend.trees.tree import Tree

T = TypeVar("T")
Both = tuple[T, T]
SIDES = (0, 1)
NO_LAUNCH_NAME = "[ NO LAUNCH RECORDED ]"


def both(make: Callable[[int], T]) -> Both[T]:
    return make(0), make(1)


@dataclass(frozen=True)
class ModuleList:
    """A run's modules as (dotted name, class), in order of first call."""

    calls: Sequence[tuple[str | None, str]]
    may_list_more: bool  # modules that never ran while profiling come last, so they shift no number


@dataclass(frozen=True)
class ModulePairs:
    """One row per module of either run, parents before their children. `[ NO MODULE ]` is the last."""

    modules: Both[np.ndarray]  # -1 on the side that lacks it
    rows: Both[np.ndarray]  # for each side's modules, their row
    parent: np.ndarray  # on a row that both have, the comparison's parent may be another: a wrapper
    dotted: Both[list[str | None]]

    def __len__(self) -> int:
        return len(self.parent)

    @property
    def depth(self) -> np.ndarray:
        return depths(self.parent)

    def dotted_name(self, row: int) -> str | None:
        return self.dotted[1][row] if self.dotted[1][row] is not None else self.dotted[0][row]


@dataclass(frozen=True)
class TreePair:
    trees: Both[Tree]
    name_map: Mapping[str, str]
    module_lists: Both[ModuleList | None] = (None, None)

    def __iter__(self) -> Iterator[Tree]:
        return iter(self.trees)

    def __getitem__(self, side: int) -> Tree:
        return self.trees[side]

    @property
    def has_modules(self) -> bool:
        return all(tree.modules.has_model for tree in self)

    @cached_property
    def operator_keys(self) -> Both[np.ndarray]:
        """Per span, an id that is equal for operators that match. 0 is kept for work without a launch."""
        used = [np.unique(tree.trace.host.name[tree.trace.host.role != Role.MODULE]) for tree in self]
        keys = match_keys(set(self[0].trace.text[used[0]]), set(self[1].trace.text[used[1]]), self.name_map)
        ids = Interner(NO_LAUNCH_NAME, *sorted(set(keys.values())))
        return self.shared_ids(lambda side: self[side].trace.host.name, lambda name: keys.get(name, ""), ids)

    def shared_ids(
        self, texts: Callable[[int], np.ndarray], key: Callable[[str], object] = str, ids: Interner | None = None
    ) -> Both[np.ndarray]:
        """Each side's text ids, renumbered so that the same number means the same `key` on both. 0 is empty."""
        known = Interner(key("")) if ids is None else ids
        return both(lambda side: self[side].trace.map_text(texts(side), lambda text: known.id(key(text)), np.int64))

    @cached_property
    def module_pairs(self) -> ModulePairs:
        dotted = both(lambda side: _dotted(self[side], self.module_lists[side]))
        partner = align_modules(self.trees, dotted, self.name_map)
        modules, parent = _in_tree_order(self.trees, partner)
        rows = both(lambda side: inverse(modules[side], len(self[side].modules)))
        names = both(lambda side: [dotted[side][module] if module >= 0 else None for module in modules[side].tolist()])
        return ModulePairs(modules, rows, parent, names)

    def frame_name(self, row: int, prefer: int = 1) -> str:
        """`Linear_3`, as the preferred side calls a pair's module if it has it."""
        side = prefer if self.module_pairs.modules[prefer][row] >= 0 else 1 - prefer
        return bare(self[side].modules.frames[self.module_pairs.modules[side][row]])

    def module_name(self, row: int) -> str:
        """The dotted name where known, else the trace's."""
        return self.module_pairs.dotted_name(row) or self.frame_name(row)


def _dotted(tree: Tree, listed: ModuleList | None) -> list[str | None]:
    """A class is named only if the list and the trace agree on how many there are; else numbers could be shifted."""
    if listed is None:
        return [None] * len(tree.modules)
    names = dotted_names(listed.calls)
    traced = Counter(map(class_of, set(tree.modules.frames)))
    counts = Counter(map(class_of, names))
    agreed = {
        name
        for name, count in counts.items()
        if count == traced[name] or (listed.may_list_more and count > traced[name])
    }
    return [names.get(frame) if class_of(frame) in agreed else None for frame in tree.modules.frames]


def _in_tree_order(trees: Both[Tree], partner: np.ndarray) -> tuple[Both[np.ndarray], np.ndarray]:
    """The base's tree, with each module that only the comparison has placed after its elder sibling."""
    size, back = len(partner), inverse(partner, len(trees[1].modules))
    entry_of = np.where(back >= 0, back, size + np.arange(len(back))).tolist()  # entries: the base's, then the rest
    parent_of = dict(enumerate(trees[0].modules.parents))
    place: dict[int, tuple[int, int]] = {module: (module, 0) for module in range(size)}
    elder: dict[int, int] = {}
    for module, parent in enumerate(trees[1].modules.parents[1:], 1):
        entry, outer = entry_of[module], entry_of[parent] if parent >= 0 else -1
        if entry >= size:
            parent_of[entry], place[entry] = outer, (elder.get(outer, 0), module)
        else:
            if outer >= size and parent_of[outer] == parent_of[entry]:  # a wrapper that only the comparison has
                parent_of[entry] = outer
                place[outer] = min(place[outer], place[entry]) if outer in elder else place[entry]
            elder[outer] = entry
    children = defaultdict(list)
    for entry in sorted(parent_of.keys() - {NO_MODULE}, key=place.__getitem__, reverse=True):
        children[parent_of[entry]].append(entry)
    order, waiting = [], [NO_MODULE, *children[-1]]
    while waiting:
        order.append(waiting.pop())
        waiting += children[order[-1]]
    entries = np.array(order)
    base = np.where(entries < size, entries, -1)
    row_of = {entry: row for row, entry in enumerate(order)}
    parents = np.array([row_of.get(parent_of[entry], -1) for entry in order])
    return (base, np.where(entries < size, pick(partner, base), entries - size)), parents
