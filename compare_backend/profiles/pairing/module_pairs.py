"""Merges the module trees of two profiles into one tree, in which paired modules share a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from compare_backend.model.columns import inverse, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import depths
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.module_alignment import align_modules
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.trees.modules import NO_MODULE, bare, class_of


class ModulePairs(Frozen):
    """One row per module of either run, parents before their children. `[ NO MODULE ]` is the last."""

    profiles: Both[Profile]
    modules: Both[np.ndarray]  # -1 on the side that lacks it
    parent: np.ndarray  # on a row that both have, the comparison's parent may be another: a wrapper

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def rows(self) -> Both[np.ndarray]:
        """For each side's modules, their row."""
        return both(lambda side: inverse(self.modules[side], len(self.profiles[side].modules)))

    @property
    def depth(self) -> np.ndarray:
        return depths(self.parent)

    @property
    def paired(self) -> np.ndarray:
        return (self.modules[0] >= 0) & (self.modules[1] >= 0)

    def column(self, name: str, missing: object = 0) -> Both[np.ndarray]:
        """A column of each side's `ModuleTree`, by row."""
        return both(lambda side: pick(getattr(self.profiles[side].modules, name), self.modules[side], missing))

    @cached_property
    def dotted(self) -> Both[np.ndarray]:
        """Each row's dotted name on each side, such as `blocks.0.mlp`, or None where it is not known."""
        ids, named = self.column("dotted"), self.column("named", False)
        return both(lambda side: np.where(named[side], self.profiles[side].text[ids[side]], np.array(None)))

    @cached_property
    def frames(self) -> Both[np.ndarray]:
        """Each row's name in the trace, such as `nn.Module: Linear_3`. A side that lacks it takes the other's."""
        own = both(lambda side: self.profiles[side].text[self.column("frame")[side]])
        return both(lambda side: np.where(self.modules[side] >= 0, own[side], own[1 - side]))

    @cached_property
    def classes(self) -> Both[list[str]]:
        return both(lambda side: [bare(class_of(frame)) for frame in self.frames[side]])

    @cached_property
    def class_names(self) -> np.ndarray:
        """For each row, the base's class as reports name it: without what follows a `#`."""
        return np.array([name.partition("#")[0] for name in self.classes[0]], object)

    @cached_property
    def inferred(self) -> np.ndarray:
        """For each row, whether the module was borrowed or inferred on either side, rather than recorded."""
        return np.maximum(*self.column("placement")) >= Placement.BORROWED

    def dotted_name(self, row: int) -> str | None:
        return self.dotted[1][row] if self.dotted[1][row] is not None else self.dotted[0][row]

    def name(self, row: int, side: int = 1) -> str:
        """The dotted name where known, else the trace's."""
        return self.dotted[side][row] or self.dotted[1 - side][row] or bare(self.frames[side][row])


def pair_modules(profiles: Both[Profile], name_map: Mapping[str, str]) -> ModulePairs:
    """Pair two runs' modules. The result is the base's tree, with each new module after the sibling before it."""
    partner = align_modules(profiles, name_map)
    size, back = len(partner), inverse(partner, len(profiles[1].modules))
    entry_of = np.where(back >= 0, back, size + np.arange(len(back))).tolist()  # entries: the base's, then the rest
    parent_of = dict(enumerate(profiles[0].modules.parent.tolist()))
    place: dict[int, tuple[int, int]] = {module: (module, 0) for module in range(size)}
    elder: dict[int, int] = {}
    for module, parent in enumerate(profiles[1].modules.parent.tolist()[1:], 1):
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
    return ModulePairs(profiles, (base, np.where(entries < size, pick(partner, base), entries - size)), parents)
