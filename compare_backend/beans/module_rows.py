"""Names and orders the modules for both module sheets, which list each module's forward and backward pass apart."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.beans.figures import where_different
from compare_backend.model.columns import pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import depths, subtree_sums
from compare_backend.model.sheet import Column, Format
from compare_backend.model.sides import Both, both
from compare_backend.model.text import without_middle
from compare_backend.placement.caution import fused_into, unsure_modules
from compare_backend.profiles.pairing.module_pairs import ModulePairs
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement
from compare_backend.trees.modules import NO_MODULE, NO_MODULE_NAME, bare, class_of

BACKWARD_ROOT = "/[ BACKWARD ]"
_SOURCES = np.array([None, *(placement.name.lower() for placement in list(Placement)[1:])])


class ModuleEntries(Frozen):
    """An *entry* is one pass of one module pair: `2 * row` is its forward pass, and the next its backward pass."""

    pairs: ModulePairs

    def __len__(self) -> int:
        return 2 * len(self.pairs)

    def of(self, side: int, module: np.ndarray, backward: np.ndarray) -> np.ndarray:
        """The entry of each of a side's modules in the given pass."""
        return 2 * self.pairs.rows[side][module] + (backward & (module != NO_MODULE))

    def with_descendants(self, side: int, own: np.ndarray) -> np.ndarray:
        """Add to each entry's value those of its submodules in the same pass."""
        rows, totals = self.pairs.rows[side], np.zeros_like(own).reshape(-1, 2)
        totals[rows] = subtree_sums(self.pairs.profiles[side].modules.parent, own.reshape(-1, 2)[rows])
        return totals.ravel()

    def reading_order(self) -> np.ndarray:
        """Sort the entries: the forward pass, the backward pass, the optimizer, and then what is in no module."""
        forward, backward, optimizer, outside = range(4)
        section: list[int] = []
        for frame, parent in zip(self.pairs.frames[0], self.pairs.parent.tolist(), strict=True):
            is_module_or_range = bare(frame) != frame  # only their frames have a prefix
            section.append(section[parent] if parent >= 0 else forward if is_module_or_range else optimizer)
        sections = np.column_stack([section, np.full(len(section), backward)])
        sections[-1] = outside
        return np.argsort(sections.ravel(), kind="stable")

    def leading_columns(self, entries: np.ndarray) -> list[Column]:
        names = self._names[0]
        classes = np.array([class_of(frame) for frame in self.pairs.frames[0]], object)
        by_side = both(lambda side: pick(depths(self.pairs.profiles[side].modules.parent), self.pairs.modules[side]))
        level = np.where(by_side[0] >= 0, *by_side) + 1
        level[-1] = 0  # [ NO MODULE ]
        levels = np.column_stack([level, level + 1]).ravel()
        return [
            Column("Module Class", Format.TEXT, classes[entries // 2]),
            Column("Module Level", Format.COUNT, levels[entries]),
            Column("Module Name", Format.TEXT, names[entries]),
        ]

    def trailing_columns(self, entries: np.ndarray) -> list[Column]:
        dotted = np.array([self.pairs.dotted_name(row) or None for row in range(len(self.pairs))], object)
        return [
            Column("Dotted Name", Format.TEXT, dotted[entries // 2]),
            Column("Comparison Module Name", Format.TEXT, where_different(*self._names)[entries]),
        ]

    def stacks(self, side: int) -> np.ndarray:
        """Per entry, the Python frames around its module's first call, or else the modules around it."""
        profile = self.pairs.profiles[side]
        chains: list[str | None] = [None]
        for frame, parent in zip(
            profile.text[profile.modules.frame[1:]], profile.modules.parent[1:].tolist(), strict=True
        ):
            chains.append(without_middle(f"{chains[parent]};\n{frame}") if parent >= 0 else frame)
        stacks = np.where(profile.modules.stack > 0, profile.text[profile.modules.stack], np.array(chains, object))
        return np.repeat(pick(stacks, self.pairs.modules[side], None), 2)

    @cached_property
    def _names(self) -> Both[np.ndarray]:
        """Each entry's path, such as `/ Net_0/ Linear_3`. A side that lacks the module takes the other's."""

        def paths(side: int) -> np.ndarray:
            profile, found = self.pairs.profiles[side], [NO_MODULE_NAME]
            for frame, parent in zip(
                profile.text[profile.modules.frame[1:]], profile.modules.parent[1:].tolist(), strict=True
            ):
                path = f"{found[parent] if parent >= 0 else ''}/{' ' * (bare(frame) != frame)}{bare(frame)}"
                found.append(without_middle(path))
            return np.array(found, object)[self.pairs.modules[side]]

        own = both(paths)
        shown = both(lambda side: np.where(self.pairs.modules[side] >= 0, own[side], own[1 - side]))
        return both(lambda side: np.column_stack([shown[side], BACKWARD_ROOT + shown[side]]).ravel())


def source_columns(pair: ProfilePair, rows: np.ndarray) -> list[Column]:
    """Build the column Module Source, which marks the modules that were not recorded as such.

    The column is left out if there are none. `rows` are module pairs, and -1 gives a blank cell.
    """
    pairs = pair.module_pairs
    if not (placement := np.maximum(*pairs.column("placement"))).any():
        return []
    sources, into = _SOURCES[placement], fused_into(pair)
    for row in np.flatnonzero(unsure_modules(pair)).tolist():
        sources[row] = "borrowed, partly unplaced" if placement[row] != Placement.INFERRED else "partly unplaced"
    for row in np.flatnonzero(into != np.arange(len(into))).tolist():
        sources[row] = f"borrowed, fused into {pairs.name(into[row])}"
    return [Column("Module Source", Format.TEXT, pick(sources, rows, None))]
