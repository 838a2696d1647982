"""Two trees side by side, with the ids under which their spans meet. Arrays are per host span."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both
from compare_backend.trees.tree import Tree


class TreePair(Frozen):
    trees: Both[Tree]
    operator_keys: Both[np.ndarray]
    shapes: Both[np.ndarray]
    module_rows: Both[np.ndarray]  # all alike, unless both runs have modules

    def __iter__(self) -> Iterator[Tree]:
        return iter(self.trees)

    def __getitem__(self, side: int) -> Tree:
        return self.trees[side]
