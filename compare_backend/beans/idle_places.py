"""Says where the device's idle time lies: in one of the user's ranges, or else in a module, or else nowhere."""

from __future__ import annotations

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Idle
from compare_backend.trees.modules import NO_MODULE


class IdlePlaces(Frozen):
    """The place of each row of both sides' `Idle` tables, in ids that the sides share."""

    pair: ProfilePair
    tables: Both[Idle]
    modules: Both[np.ndarray]  # a module pair, or -1
    labels: Both[np.ndarray]  # the user's range, or 0

    def name(self, side: int, row: int) -> str:
        if (module := self.modules[side][row]) >= 0:
            return self.pair.module_pairs.name(module, side)
        return self.pair[side].text[self.tables[side].label[row]]


def idle_places(pair: ProfilePair, tables: Both[Idle], by_module: bool) -> IdlePlaces:
    def modules(side: int) -> np.ndarray:
        table = tables[side]
        placed = by_module & (table.module != NO_MODULE) & (table.label == 0)
        return np.where(placed, pair.module_pairs.rows[side][table.module], -1)

    return IdlePlaces(pair, tables, both(modules), pair.shared_ids(both(lambda side: tables[side].label)))
