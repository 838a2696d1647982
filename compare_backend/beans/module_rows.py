"""The forward and backward entry of each module pair, as both module sheets name them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from compare_backend.beans.figures import where_different
from compare_backend.model.columns import extreme_by, pick
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.nesting import subtree_sums
from compare_backend.model.sheet import Column, Format
from compare_backend.model.trace import Role
from compare_backend.trees.modules import NO_MODULE, Modules, class_of
from compare_backend.trees.pair import TreePair, both

BACKWARD_ROOT = "/[ BACKWARD ]"


@dataclass(frozen=True)
class ModuleEntries:
    """Entry `2 * row` is a module pair's forward pass, and the next its backward pass."""

    pair: TreePair

    def __len__(self) -> int:
        return 2 * len(self.pair.module_pairs)

    def of_spans(self, side: int, spans: np.ndarray) -> np.ndarray:
        tree = self.pair[side]
        module = pick(tree.module, spans, NO_MODULE)
        return 2 * self.pair.module_pairs.rows[side][module] + (
            pick(tree.backward, spans, False) & (module != NO_MODULE)
        )

    def with_descendants(self, side: int, own: np.ndarray) -> np.ndarray:
        rows, parents = self.pair.module_pairs.rows[side], np.array(self.pair[side].modules.parents)
        totals = np.zeros_like(own).reshape(-1, 2)
        totals[rows] = subtree_sums(parents, own.reshape(-1, 2)[rows])
        return totals.ravel()

    def reading_order(self) -> np.ndarray:
        """The forward pass, the backward pass, the optimizer, and then what is in no module."""
        parents = self.pair.module_pairs.parent.tolist()
        section: list[int] = []
        for row, frame in enumerate(self._either(lambda modules: modules.frames)):
            is_root = parents[row] < 0
            section.append((0 if frame.startswith(MODULE_PREFIX) else 2) if is_root else section[parents[row]])
        sections = np.column_stack([section, np.ones(len(section), np.int64)])
        sections[-1] = 3
        return np.argsort(sections.ravel(), kind="stable")

    def leading_columns(self, entries: np.ndarray) -> list[Column]:
        names = self._names(self._either(lambda modules: modules.paths))
        classes = np.array([class_of(frame) for frame in self._either(lambda modules: modules.frames)], object)
        return [
            Column("Module Class", Format.TEXT, classes[entries // 2]),
            Column("Module Level", Format.COUNT, np.array([name.count("/") for name in names])[entries]),
            Column("Module Name", Format.TEXT, names[entries]),
        ]

    def trailing_columns(self, entries: np.ndarray) -> list[Column]:
        pairs = self.pair.module_pairs
        dotted = np.array([pairs.dotted_name(row) or None for row in range(len(pairs))], object)
        shown = self._either(lambda modules: modules.paths)
        other = np.where(pairs.modules[1] >= 0, np.array(self.pair[1].modules.paths, object)[pairs.modules[1]], shown)
        renamed = where_different(self._names(shown), self._names(other))
        return [
            Column("Dotted Name", Format.TEXT, dotted[entries // 2]),
            Column("Comparison Module Name", Format.TEXT, renamed[entries]),
        ]

    def stacks(self, side: int, entries: np.ndarray, calls: np.ndarray) -> np.ndarray:
        """The frames around each call. A backward node, or call -1, shows those around the module's first call."""
        tree, pairs = self.pair[side], self.pair.module_pairs
        host, modules = tree.trace.host, tree.modules
        frames = tree.calls[host.role[tree.calls] <= Role.OPTIMIZER]
        first = extreme_by(np.minimum, tree.module[frames], frames, len(modules), -1)
        module = pairs.modules[side][entries // 2]
        calls = np.where(pick(host.role, calls, Role.AUTOGRAD) <= Role.OPTIMIZER, calls, pick(first, module))
        chains: list[str | None] = [None]
        for frame, parent in zip(modules.frames[1:], modules.parents[1:], strict=True):
            chains.append(f"{chains[parent]};\n{frame}" if parent >= 0 else frame)
        stack = pick(host.stack, calls, 0)
        return np.where(stack > 0, tree.trace.text[stack], pick(np.array(chains, object), module, None))

    def _either(self, attribute: Callable[[Modules], list[str]]) -> np.ndarray:
        modules = self.pair.module_pairs.modules
        values = both(lambda side: np.array(attribute(self.pair[side].modules), object)[modules[side]])
        return np.where(modules[0] >= 0, *values)

    @staticmethod
    def _names(paths: np.ndarray) -> np.ndarray:
        return np.column_stack([paths, BACKWARD_ROOT + paths]).ravel()
