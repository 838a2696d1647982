"""Measures each module's own device time, without its submodules, and how that changed."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.columns import members, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest, subtree_sums
from compare_backend.model.sides import Both, both
from compare_backend.placement.caution import fused_into
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.parts import Changes, is_replacement


class ModuleTimes(Frozen):
    """The change in the own time of each module pair.

    Findings are about *units*. A unit is a module together with any submodules that count as part of it, because only
    one run calls them or because one run fuses them into it.
    """

    pair: ProfilePair
    levels: Levels

    @cached_property
    def site_row(self) -> Both[np.ndarray]:
        """For each site, the row of its module pair, or -1.

        Modules that are ignored, or are judged by kernel because some of their work may be unplaced, keep their rows
        here. `site_unit` leaves them out.
        """

        def rows(side: int) -> np.ndarray:
            level, row = self.levels.of_site[side], self.pair.module_rows[side]
            unsure = (level == Level.KERNEL) & self.levels.unsure_modules[row]
            return np.where(np.isin(level, (Level.MODULE, Level.IGNORED)) | unsure, row, -1)

        return both(rows)

    @cached_property
    def fused_into(self) -> np.ndarray:
        return fused_into(self.pair)

    @cached_property
    def own(self) -> Changes:
        return self._changes(self.site_row)

    def in_pass(self, backward: bool) -> Changes:
        return self._changes(
            both(lambda side: np.where(self.pair[side].sites.backward == backward, self.site_row[side], -1))
        )

    @cached_property
    def unit(self) -> np.ndarray:
        """For each module pair, the row of the unit that it belongs to.

        A subtree that only one run has is one unit. It joins its parent's unit if its work has only moved to the parent
        or to a new sibling: compiling or fusing makes submodules vanish and their parent grow, which is one change. A
        submodule whose work one run fuses into its parent's kernels joins the parent too.
        """
        parent, paired, own = self.pair.module_pairs.parent, self.pair.module_pairs.paired, self.own
        wraps_a_pair = subtree_sums(parent, paired.astype(np.int64)) > 0
        unit = nearest(parent, wraps_a_pair | pick(wraps_a_pair, parent, True))
        diffs = np.bincount(unit, own.diff * ~self.levels.ignored_modules, len(unit))
        lone = np.flatnonzero((unit == np.arange(len(unit))) & ~wraps_a_pair & pick(paired, parent, False))
        owner = np.arange(len(unit))
        for above, rows in members(parent[lone]):
            changes = np.append(diffs[lone[rows]], diffs[above] * own.moved[above])
            if is_replacement(changes[changes > 0].sum(), -changes[changes < 0].sum()):
                owner[lone[rows]] = above
        return owner[unit][self.fused_into]

    @cached_property
    def site_unit(self) -> Both[np.ndarray]:
        judged = both(lambda side: self.levels.of_site[side] == Level.MODULE)
        return both(lambda side: np.where(judged[side], self.unit[self.pair.module_rows[side]], -1))

    @cached_property
    def units(self) -> Changes:
        return self.own if all(map(np.array_equal, self.site_unit, self.site_row)) else self._changes(self.site_unit)

    def _changes(self, rows: Both[np.ndarray]) -> Changes:
        return self.pair.changes(rows, len(self.pair.module_pairs))
