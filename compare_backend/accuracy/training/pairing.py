"""Lays two runs' curves side by side: the whole model's, and those of the blocks that both have."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from compare_backend.accuracy.training.curves import Curves
from compare_backend.accuracy.training.report import GRADIENT_NORM, LOSS, UPDATE_NORM
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both


class PairedBlock(Frozen):
    """The whole model or one block, as the columns that it has in each run's curves."""

    name: str | None  # the comparison's; None for the whole model
    columns: Both[list[int]]


class PairedCurves(Frozen):
    """Two runs' curves, with the parts of the model that can be compared between them."""

    runs: Both[Curves]
    parts: list[PairedBlock]  # the whole model comes first

    @classmethod
    def of(cls, runs: Both[Curves], ignores: Callable[[str], bool]) -> PairedCurves:
        kept = both(lambda side: [place for place, block in enumerate(runs[side].blocks) if not ignores(block.name)])
        blocks = [
            PairedBlock(runs[1].blocks[theirs].name, ([ours], [theirs]))
            for ours, theirs in _paired_blocks(runs)
            if ours in kept[0] and theirs in kept[1]
        ]
        return cls(runs, [PairedBlock(None, kept), *blocks])

    @property
    def steps(self) -> int:
        return min(map(len, self.runs))

    def parts_with(self, quantity: str) -> list[PairedBlock]:
        """Return the parts for which `quantity` means the same in both runs, given their sizes, dtypes and shards."""
        if quantity == LOSS:
            return self.parts[:1]
        return [part for part in self.parts if self._is_alike(part, quantity)]

    def _is_alike(self, part: PairedBlock, quantity: str) -> bool:
        blocks = both(lambda side: [self.runs[side].blocks[column] for column in part.columns[side]])
        if self.runs[0].shards != self.runs[1].shards or not all(blocks):
            return False
        if quantity == GRADIENT_NORM:
            return sum(block.elements for block in blocks[0]) == sum(block.elements for block in blocks[1])
        # An update is measured on a sample, which depends on the shapes, and half-precision weights round it.
        return sorted((b.shapes, b.dtype) for b in blocks[0]) == sorted((b.shapes, b.dtype) for b in blocks[1])


def values_of(run: Curves, quantity: str, columns: Sequence[list[int]]) -> np.ndarray:
    """Return one quantity of a run with a row for each step, and a column for each list of blocks in `columns`."""
    if quantity == LOSS:
        return run.loss[:, None]
    norms = {GRADIENT_NORM: run.gradient_norm, UPDATE_NORM: run.update_norm}[quantity]
    joined = [np.sqrt(np.square(norms[:, own]).sum(axis=1)) for own in columns]
    return np.array(joined).reshape(len(columns), len(run)).T


def _paired_blocks(runs: Both[Curves]) -> list[Both[int]]:
    """Pair the runs' blocks by name, or by position if a port renamed them but kept their order and sizes."""
    base, comparison = (run.blocks for run in runs)
    places = {block.name: place for place, block in enumerate(base)}
    by_name = [(places[block.name], place) for place, block in enumerate(comparison) if block.name in places]
    if len(by_name) < len(base) and [block.elements for block in base] == [block.elements for block in comparison]:
        return [(place, place) for place in range(len(base))]
    return by_name
