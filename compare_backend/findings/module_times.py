"""Each module's own time per step, and how it changed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.findings.changes import Changes, StepSamples, is_replacement
from compare_backend.findings.levels import Level, Levels
from compare_backend.model.columns import members, pick
from compare_backend.model.nesting import nearest, subtree_sums
from compare_backend.trees.pair import Both, both


@dataclass(frozen=True)
class ModuleTimes:
    """Per module pair. A unit is what a finding is about: a module, with any one-sided ones that count as its own."""

    forward: Changes
    backward: Changes
    own: Changes
    unit: np.ndarray  # the row that answers for each row
    units: Changes
    work_row: Both[np.ndarray]  # -1 for work that is judged on another level


def module_times(samples: StepSamples, levels: Levels) -> ModuleTimes:
    pair, pairs = samples.pair, samples.pair.module_pairs
    rows = both(
        lambda side: np.where(levels.of_work[side] == Level.MODULE, pairs.rows[side][pair[side].work_module], -1)
    )
    backward = both(lambda side: pick(pair[side].backward, pair[side].trace.work.launch, False))
    own = samples.changes(rows, len(pairs))
    unit = _units(pairs.parent, (pairs.modules[0] >= 0) & (pairs.modules[1] >= 0), own)
    return ModuleTimes(
        samples.changes(both(lambda side: np.where(backward[side], -1, rows[side])), len(pairs)),
        samples.changes(both(lambda side: np.where(backward[side], rows[side], -1)), len(pairs)),
        own,
        unit,
        samples.changes(both(lambda side: pick(unit, rows[side])), len(pairs)),
        rows,
    )


def _units(parent: np.ndarray, paired: np.ndarray, own: Changes) -> np.ndarray:
    """A one-sided subtree is one unit. It joins its parent's if its work has only moved there, or to a new sibling.

    Compiling or fusing makes submodules vanish and their parent grow; that is one change, not a gain and a loss.
    """
    wraps_a_pair = subtree_sums(parent, paired.astype(np.int64)) > 0
    unit = nearest(parent, wraps_a_pair | pick(wraps_a_pair, parent, True))
    diffs = np.bincount(unit, own.diff, len(unit))
    lone = np.flatnonzero((unit == np.arange(len(unit))) & ~wraps_a_pair & pick(paired, parent, False))
    owner = np.arange(len(unit))
    for above, rows in members(parent[lone]):
        changes = np.append(diffs[lone[rows]], diffs[above] * own.moved[above])
        gained, lost = changes[changes > 0].sum(), -changes[changes < 0].sum()
        if is_replacement(gained, lost):
            owner[lone[rows]] = above
    return owner[unit]
