"""Finds the same collective on every rank, so as to split its duration into waiting and transfer.

The last rank to arrive waits least, so the shortest duration on any rank is taken as the transfer. Collectives are
matched by their serial number, or else by their place in a step, or else by when they end.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from compare_backend.model.columns import Columns, Interner, column, find_rows, group, members, occurrence
from compare_backend.profiles.building.collectives import RankCollectives
from compare_backend.profiles.profile import Collectives
from compare_backend.statistics.thresholds import ENDS_TOGETHER

_POINT_TO_POINT = ("send", "receive", "sendrecv")
_KINDS = ("point to point", "alltoall")  # each rank has its own size in these


class _Shared(Columns):
    """The collectives of one process group, each as the first rank that has it saw it."""

    sequence: np.ndarray = column(np.int64)  # its serial, or a hash of what its step launched; -1 if neither tells
    place: np.ndarray = column(np.int64)
    kind: np.ndarray = column(np.int64)
    size: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)  # -1 if it is not to be matched by time
    shortest: np.ndarray = column(np.int64)
    ranks: np.ndarray = column(np.int64)


class Matching:
    """Matches the collectives of one run. First `add` every rank, and then ask for each one's `transfers`."""

    def __init__(self) -> None:
        self._kinds = Interner(*_KINDS)
        self._groups: dict[str, _Shared] = defaultdict(_Shared.of)

    def add(self, rank: RankCollectives) -> np.ndarray:
        """Match a rank's collectives with those added so far. Return each one's number in its process group, or -1."""
        calls, numbers = rank.calls, np.full(len(rank.calls), -1)
        if (calls.wait >= 0).any():  # the vendor has divided them
            return numbers
        kinds = self._kinds.ids(_KINDS[0] if name in _POINT_TO_POINT else name for name in rank.names)
        for name, rows in members(np.where(calls.duration > 0, calls.group, -1)):
            if name >= 0:
                own = _described(calls.take(rows), kinds[calls.collective[rows]], rank.steps.number)
                numbers[rows] = self._merge(rank.names[name], own)
        return numbers

    def transfers(self, rank: RankCollectives, numbers: np.ndarray) -> np.ndarray:
        """Return the transfer time of each of a rank's collectives, or -1 if no other rank has it."""
        transfers = np.full(len(numbers), -1)
        for name, rows in members(np.where(numbers >= 0, rank.calls.group, -1)):
            if name >= 0:
                shared = self._groups[rank.names[name]].take(numbers[rows])
                transfers[rows] = np.where(shared.ranks > 1, shared.shortest, -1)
        return transfers

    def _merge(self, name: str, own: _Shared) -> np.ndarray:
        """Match one rank's collectives with the group's known ones, append the new ones, and return their rows."""
        known = self._groups[name]
        found = find_rows(*((table.sequence, table.place, table.kind) for table in (known, own)))
        found[own.sequence < 0] = -1
        _match_by_time(known, own, found)
        new = np.flatnonzero(found < 0)
        found[new] = len(known) + np.arange(len(new))
        known = self._groups[name] = _Shared.concat([known, own.take(new)])
        known.shortest[found] = np.minimum(known.shortest[found], own.shortest)
        known.ranks[found] += 1
        return found


def _described(calls: Collectives, kind: np.ndarray, step_numbers: np.ndarray) -> _Shared:
    """Give each collective the key that identifies it on every rank.

    Without a serial number, the key is its place in its step and a hash of all that the step launched. A rank that lost
    events then matches nothing by place, rather than the wrong collective.
    """
    size = np.where(kind < len(_KINDS), -1, calls.size)
    by_serial = (calls.serial >= 0) & (kind > 0)
    sequence = np.where(by_serial, calls.serial, -1)
    for step, rows in members(np.where(by_serial | (kind == 0), -1, calls.step)):
        if step >= 0:
            sequence[rows] = hash((int(step_numbers[step]), *kind[rows].tolist(), *size[rows].tolist())) % 2**61
    place, end = occurrence(group(sequence)[0]), np.where(by_serial, -1, calls.end)
    return _Shared.of(
        len(calls), sequence=sequence, place=place, kind=kind, size=size, end=end, shortest=calls.duration
    )


def _match_by_time(known: _Shared, own: _Shared, found: np.ndarray) -> None:
    """Fill the gaps in `found` by end time. A collective ends on all ranks together, if their clocks agree."""
    free = known.end >= 0
    free[found[found >= 0]] = False
    for kind, rows in members(np.where((found < 0) & (own.end >= 0), own.kind, -1)):
        others = np.flatnonzero(free & (known.kind == kind))
        if len(others):
            others = others[np.argsort(known.end[others], kind="stable")]
            ends = known.end[others]
            nearest = others[np.searchsorted(ends[:-1] + np.diff(ends) // 2, own.end[rows])]
            apart = np.abs(known.end[nearest] - own.end[rows])
            alike = apart <= ENDS_TOGETHER * np.minimum(known.shortest[nearest], own.shortest[rows])
            alike &= known.size[nearest] == own.size[rows]
            candidate = np.where(alike, nearest, -1)
            found[rows] = np.where(occurrence(candidate) == 0, candidate, -1)
