"""Matches the collectives of a job's ranks. They wait in a temporary file, so memory does not grow with the ranks."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.profiles.building.collectives import RankCollectives, StepSplits, step_splits, with_transfers
from compare_backend.profiles.collective_matching import Matching
from compare_backend.profiles.profile import Profile


class JobCollectives:
    """`add` the ranks in any order, and `match` them. After that, each one's `transfers` can be asked for."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._calls: dict[int, int] = {}  # rank -> place in the file
        self._numbers: dict[int, int] = {}
        self._matchings = Matching(), Matching()

    def add(self, rank: int, profiles: Both[Profile]) -> None:
        if any(len(profile.collectives) for profile in profiles):
            self._calls[rank] = self._put(both(lambda side: RankCollectives.of(profiles[side])))

    def match(self) -> Iterator[tuple[int, Both[StepSplits]]]:
        for rank in sorted(self._calls):  # the result must not depend on which worker finished first
            numbers = map(Matching.add, self._matchings, self._get(self._calls[rank]))
            self._numbers[rank] = self._put(tuple(numbers))
        for rank, place in self._calls.items():
            base, comparison = (
                step_splits(replace(own, calls=with_transfers(own.calls, transfers)))
                for own, transfers in zip(self._get(place), self.transfers(rank), strict=True)
            )
            yield rank, (base, comparison)

    def transfers(self, rank: int) -> tuple[np.ndarray, ...]:
        """For each side, the transfer time of each of the rank's collectives; empty if the rank has none."""
        if rank not in self._calls:
            return ()
        calls, numbers = self._get(self._calls[rank]), self._get(self._numbers[rank])
        return tuple(map(Matching.transfers, self._matchings, calls, numbers))

    def _put(self, value: object) -> int:
        place = self._scratch.seek(0, 2)
        pickle.dump(value, self._scratch)
        return place

    def _get(self, place: int) -> Any:
        self._scratch.seek(place)
        return pickle.load(self._scratch)
