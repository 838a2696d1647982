"""Who calls whom in a tree of modules."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from compare_backend.trees.modules import NO_MODULE


class Ancestry:
    def __init__(self, parents: np.ndarray) -> None:
        self.paths: list[tuple[int, ...]] = [()]  # per module, from its root down to itself
        for module, parent in enumerate(parents.tolist()[1:], 1):
            self.paths.append((*(self.paths[parent] if parent >= 0 else ()), module))

    def common_parent(self, modules: Iterable[int]) -> int:
        """The innermost module that is or calls each of them."""
        levels = zip(*(self.paths[module] for module in modules), strict=False)
        return next((level[0] for level in reversed(list(levels)) if len(set(level)) == 1), NO_MODULE)

    def holds(self, outer: int, inner: int) -> bool:
        return outer == NO_MODULE or outer in self.paths[inner]
