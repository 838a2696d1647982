"""Sets of time intervals, with union, difference and intersection.

Streams overlap, so the time for which a device was busy is the length of a union, not a sum of durations.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.frozen import Frozen


class Intervals(Frozen):
    """Sorted intervals that do not touch."""

    start: np.ndarray
    end: np.ndarray

    @classmethod
    def none(cls) -> Intervals:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def union(cls, start: np.ndarray, end: np.ndarray) -> Intervals:
        """Merge intervals that may overlap and come in any order."""
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    def length_before(self, times: np.ndarray) -> np.ndarray:
        """How much of this set lies before each time."""
        begun = np.searchsorted(self.start, times, "right")
        unfinished = np.maximum(np.append(times.min(initial=0), self.end)[begun] - times, 0)
        return np.append(0, np.cumsum(self.end - self.start))[begun] - unfinished

    def gaps(self, start: int, end: int) -> Intervals:
        """The time between `start` and `end` that is not in this set."""
        opens = np.maximum(np.concatenate([[start], self.end]), start)
        closes = np.minimum(np.concatenate([self.start, [end]]), end)
        return Intervals(opens[closes > opens], closes[closes > opens])

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals.union(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    def __sub__(self, other: Intervals) -> Intervals:
        if not len(self.start):
            return self
        first, last = int(self.start[0]), int(self.end[-1])
        lasting = other.end > other.start
        return (self.gaps(first, last) | Intervals(other.start[lasting], other.end[lasting])).gaps(first, last)

    def __and__(self, other: Intervals) -> Intervals:
        return self - (self - other)
