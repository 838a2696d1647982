"""Replays one allocator's history to find its peak, who holds memory then, and its course over time.

Times are nanoseconds for a trace and event numbers for a snapshot; only their order matters.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import count_by, group, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.side_files.snapshots import BEFORE_HISTORY
from compare_backend.profiles.memory.tables import LargestTensors, MemoryCurve, MemoryOwners, Purpose

STILL_ALIVE = np.iinfo(np.int64).max
_LISTED_TENSORS = 10
_CURVE_SLICES = 150  # each keeps its lowest and its highest point
_AMOUNTS = ("size", "tensors", "growth")

Describe = Callable[[np.ndarray], MemoryOwners]  # the owner of each of these allocations


class History(Frozen):
    """One allocator's blocks, in the order of their allocation. There is at least one."""

    time: np.ndarray
    release: np.ndarray
    size: np.ndarray
    stated_total: np.ndarray | None = None  # the allocator's own count after each, which includes unseen blocks

    @cached_property
    def totals(self) -> np.ndarray:
        """The bytes in use just after each allocation."""
        return self._seen(self.time) if self.stated_total is None else self.stated_total

    @cached_property
    def peak(self) -> int:
        """The index of the allocation that reaches the peak.

        If several do, it is the first of those at which the least memory dates from before the recording.
        """
        equals = np.flatnonzero(self.totals == self.totals.max())
        recorded = History(self.time, self.release, self.size * (self.time != BEFORE_HISTORY))
        return int(equals[recorded._seen(self.time[equals]).argmax()])

    def alive(self, moment: int) -> np.ndarray:
        return (self.time <= moment) & (self.release > moment)

    def allocated(self, moments: np.ndarray, *, look_ahead: bool = False) -> np.ndarray:
        """The bytes in use at each moment.

        The release of a block from before the recording only shows in the next allocation's total. `look_ahead` takes
        it to have happened already, which suits the end of a step.
        """
        nearest = (np.searchsorted(self.time, moments, "right") - (not look_ahead)).clip(0, len(self.time) - 1)
        return self._seen(moments) + self.totals[nearest] - self._seen(self.time[nearest])

    @cached_property
    def _sums(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(self.release, kind="stable")
        return np.append(0, np.cumsum(self.size)), self.release[order], np.append(0, np.cumsum(self.size[order]))

    def _seen(self, moments: np.ndarray) -> np.ndarray:
        """The bytes of the recorded blocks that are alive at each moment."""
        taken, releases, given_back = self._sums
        return (
            taken[np.searchsorted(self.time, moments, "right")]
            - given_back[np.searchsorted(releases, moments, "right")]
        )


def owners_of(
    history: History, describe: Describe, alive: np.ndarray, total: int, gains: np.ndarray | None = None
) -> tuple[MemoryOwners, LargestTensors]:
    """Sums the `alive` allocations by owner. The rest of `total` was there before the recording.

    `gains` are the bytes that each allocation adds to the growth of a step.
    """
    gains = np.zeros(len(alive)) if gains is None else gains
    rows = np.flatnonzero(alive | (gains != 0))
    each, size = describe(rows), (history.size * alive)[rows]
    owner, first = group(*(values for name, values in vars(each).items() if name not in _AMOUNTS))
    owners = replace(
        each.take(first),
        size=sum_by(owner, size, len(first)),
        tensors=count_by(owner[size > 0], len(first)),
        growth=np.rint(np.bincount(owner, gains[rows], len(first))).astype(np.int64),
    )
    unseen = MemoryOwners.of(1, size=total - size.sum(), purpose=Purpose.BEFORE_RECORDING)
    largest = np.argsort(-size, kind="stable")[: min(_LISTED_TENSORS, np.count_nonzero(size))]
    return owners.concat([owners, unseen]), LargestTensors.of(len(largest), size=size[largest], owner=owner[largest])


def curve_of(history: History, start: int, end: int) -> MemoryCurve:
    """Trace the allocated memory between two moments, thinned to a few hundred points that keep its extremes."""
    made = (history.time >= start) & (history.time <= end)
    others = np.append(history.release[(history.release > start) & (history.release < end)], [start, end])
    times = np.append(history.time[made], others)
    order = np.argsort(times, kind="stable")
    allocated = np.append(history.totals[made], history.allocated(others).clip(0, history.totals.max()))[order]
    position = (times[order] - start) / max(end - start, 1)
    slices = (position * _CURVE_SLICES).astype(np.int64)
    by_height, firsts = np.lexsort((allocated, slices)), np.flatnonzero(np.diff(slices, prepend=-1))
    kept = np.unique([*by_height[firsts], *by_height[firsts - 1], 0, len(order) - 1])
    return MemoryCurve.of(len(kept), position=position[kept], allocated=allocated[kept])
