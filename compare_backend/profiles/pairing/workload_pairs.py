"""Which workloads of two profiles are the same, whatever the vendors call them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from compare_backend.model.columns import Interner, find_rows, inverse, occurrence, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.equivalents import match_keys
from compare_backend.profiles.profile import Profile


class WorkloadPairs(Frozen):
    """Pairs two profiles' `Workloads`. Each array of ids has an entry for each workload, comparable across sides."""

    profiles: Both[Profile]
    name_map: Mapping[str, str]

    @cached_property
    def operators(self) -> Both[np.ndarray]:
        """Ids that are equal for equivalent operators."""
        names = both(lambda side: self.profiles[side].text[self.profiles[side].workloads.operator].tolist())
        keys, ids = match_keys(set(names[0]), set(names[1]), self.name_map), Interner[str]()
        return both(lambda side: ids.ids(keys[name] for name in names[side]))

    @cached_property
    def problems(self) -> Both[np.ndarray]:
        """Ids that are equal for the same computation in any element type.

        That is a matrix operation of the same size, or any other operator on the same shapes.
        """
        ids = Interner[Hashable]()

        def of(side: int) -> np.ndarray:
            table, dims = self.profiles[side].workloads, self.profiles[side].dims
            facts = table.work_kind.tolist(), table.size.tolist(), self.operators[side].tolist(), self._shapes[side]
            return ids.ids(
                (kind, "size", dims[size]) if size else (operator, shapes)
                for kind, size, operator, shapes in zip(*facts, strict=True)
            )

        return both(of)

    @cached_property
    def of_site(self) -> Both[np.ndarray]:
        """Each site's id in `problems`, or -1."""
        return both(lambda side: pick(self.problems[side], self.profiles[side].sites.workload))

    @cached_property
    def rows(self) -> Both[np.ndarray]:
        """For each pair, each side's workload, or -1 if the side lacks it.

        Only workloads of the same problem pair, and those that agree in most further facts pair first.
        """
        ids, tables = Interner[Hashable](), both(lambda side: self.profiles[side].workloads)
        dtypes = both(lambda side: ids.ids(self.profiles[side].text[tables[side].dtype]))
        amounts = both(lambda side: ids.ids(zip(tables[side].flops.tolist(), tables[side].bytes.tolist(), strict=True)))
        shapes = both(lambda side: ids.ids(self._shapes[side]))
        heaviest = both(lambda side: np.argsort(-tables[side].calls * tables[side].median, kind="stable"))
        left = [order[table.calls[order] > 0] for order, table in zip(heaviest, tables, strict=True)]
        met = []
        operators = self.operators
        for facts in (operators, shapes, dtypes, amounts), (operators, dtypes), (amounts,), (operators,), ():
            keys = []
            for side, rows in enumerate(left):
                alike = ids.ids(zip(*(fact[side][rows].tolist() for fact in (self.problems, *facts)), strict=True))
                keys.append((alike, occurrence(alike)))
            partner = find_rows(keys[1], keys[0])
            met.append((left[0][partner >= 0], left[1][partner[partner >= 0]]))
            left = [left[0][partner < 0], left[1][inverse(partner, len(left[1])) < 0]]
        met += [(left[0], np.full(len(left[0]), -1)), (np.full(len(left[1]), -1), left[1])]
        return both(lambda side: np.concatenate([rows[side] for rows in met]))

    @cached_property
    def _shapes(self) -> Both[list[Dims]]:
        def of(profile: Profile) -> list[Dims]:
            return [tensor_shapes(profile.dims.get(shapes, ())) for shapes in profile.workloads.shapes.tolist()]

        return of(self.profiles[0]), of(self.profiles[1])
