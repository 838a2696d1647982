"""Groups some work of both runs by operator or kernel name, and says how each group changed.

This gives the part of a finding that reads "adds aten::mul (+0.5 ms)". `Sites` explains the columns to group by.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.findings.reasons import How, WorkChange
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.statistics.parts import Changes

_OPERATOR_COLUMNS = ("operator", "top_operator", "leaf")


class NamedWork(Frozen):
    """Some sites of both runs, grouped by a text column such as `operator`. Each group is called an item."""

    pair: ProfilePair
    sites: Both[np.ndarray]
    column: str

    @cached_property
    def joined(self) -> Joined:
        keys = (self.pair.operators if self.column in _OPERATOR_COLUMNS else self.pair.names)(self.column)
        return Joined.by(both(lambda side: keys[side][self.sites[side]]))

    @cached_property
    def names(self) -> Both[np.ndarray]:
        """Each item's name on each side. A side that lacks the item uses the other side's name."""
        texts = both(lambda side: self.pair[side].text[getattr(self.pair[side].sites, self.column)[self.sites[side]]])
        own = self.joined.firsts(texts)
        return both(lambda side: np.where(self.joined.first[side] >= 0, own[side], own[1 - side]))

    @cached_property
    def changes(self) -> Changes:
        def items(side: int) -> np.ndarray:
            of_site = np.full(len(self.pair[side].sites), -1)
            of_site[self.sites[side]] = self.joined.rows[side]
            return of_site

        return self.pair.changes(both(items), self.joined.size)

    @property
    def largest_first(self) -> np.ndarray:
        order = np.argsort(-np.abs(self.changes.diff), kind="stable")
        return order[self.changes.diff[order] != 0]

    def sites_of(self, items: np.ndarray | list[int]) -> Both[np.ndarray]:
        return both(lambda side: self.sites[side][np.isin(self.joined.rows[side], items)])

    def change(self, item: int) -> WorkChange:
        """Describe how one item changed."""
        pair, sites, diff = self.pair, self.sites_of([item]), float(self.changes.diff[item])
        counts = pair.site_calls if self.column in _OPERATOR_COLUMNS else pair.site_kernels
        calls = both(lambda side: round(float(counts[side][sites[side]].sum()), 1))
        return WorkChange(self.names[0][item] or NO_LAUNCH_NAME, self._how(sites, calls, diff), diff, calls)

    def _how(self, sites: Both[np.ndarray], calls: Both[float], diff: float) -> How:
        """Choose the likeliest way in which an item changed: in presence, calls, shapes, kernel or speed."""
        pair = self.pair
        if not len(sites[0]) or not len(sites[1]):
            return "adds" if len(sites[1]) else "drops"
        by_count = (calls[1] - calls[0]) * pair.site_time[0][sites[0]].sum() / max(calls[0], 1)
        if by_count * diff > 0 and abs(by_count) >= abs(diff) / 3 and not pair.unequal_work:
            return "more_calls" if diff > 0 else "fewer_calls"
        shapes = both(lambda side: set(pair.shapes[side][pair[side].sites.shapes[sites[side]]].tolist()) - {0})
        if by_count * diff > 0 and (shapes[0] < shapes[1] or shapes[0] > shapes[1]) and all(shapes):
            return "more_calls" if diff > 0 else "fewer_calls"  # the calls on some shapes came or went
        if all(shapes) and shapes[0] != shapes[1]:
            return "other_shapes"
        kernels = both(lambda side: set(pair.names(pair.kernel_column)[side][sites[side]].tolist()))
        if kernels[0] != kernels[1]:
            return "other_kernel"
        return "slower" if diff > 0 else "faster"


def running(pair: ProfilePair, sites: Both[np.ndarray]) -> Both[np.ndarray]:
    """Keep the sites that have work in the steps that are compared."""
    return both(lambda side: sites[side][pair.site_kernels[side][sites[side]] > 0])
