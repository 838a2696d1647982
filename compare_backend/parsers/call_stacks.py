"""The Python frames around each module call.

Frames are up to 90% of a trace and come in any order, but only those around a module call are ever shown. So they
wait in a temporary file until the calls are known, and memory does not grow with them.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compare_backend.model.columns import Columns, Interner, column, members, text_column
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.nesting import nest

_IN_MEMORY_BYTES = 4 << 20


@dataclass(frozen=True)
class Frames(Columns):
    """Calls of Python functions."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = text_column()
    track: np.ndarray = text_column()


class FrameStore:
    def __enter__(self) -> FrameStore:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)
        self._batches = 0
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @property
    def used(self) -> bool:
        return self._batches > 0

    def add(self, frames: Frames, text: list[str]) -> None:
        if len(frames):
            pickle.dump((frames, text), self._file, pickle.HIGHEST_PROTOCOL)
            self._batches += 1

    def stacks_around(self, calls: Frames, text: Interner[str]) -> np.ndarray:
        """For each call, the id in `text` of its enclosing frames, outermost first."""
        if not len(calls):
            return calls.name
        frames = Frames.concat(list(self._enclosing(calls, text)))
        strings = text.values()
        start, end = np.concatenate([frames.start, calls.start]), np.concatenate([frames.end, calls.end])
        names = np.concatenate([frames.name, np.zeros(len(calls), np.int32)])
        order = np.lexsort((names == 0, -end, start))
        parents = nest(start[order], end[order], np.concatenate([frames.track, calls.track])[order])

        chains: dict[tuple[int, int], int] = {}
        lines, chain_of = [""], [0] * (len(order) + 1)  # the extra entry answers for parent -1
        for row, (parent, name) in enumerate(zip(parents.tolist(), names[order].tolist(), strict=True)):
            chain = chain_of[parent]
            if name and (chain := chains.setdefault((chain, name), len(lines))) == len(lines):
                outer = lines[chain_of[parent]]
                lines.append(f"{outer};\n{strings[name]}" if outer else strings[name])
            chain_of[row] = chain
        by_row = np.empty(len(order), np.int64)
        by_row[order] = chain_of[:-1]
        used, ids = np.unique(by_row[len(frames) :], return_inverse=True)
        return text.ids(lines[chain] for chain in used.tolist())[ids]

    def _enclosing(self, calls: Frames, text: Interner[str]) -> Iterator[Frames]:
        strings = text.values()
        middles = calls.start + (calls.end - calls.start) // 2
        by_track = {}
        for track, rows in members(calls.track):
            rows = rows[np.argsort(calls.start[rows])]
            earliest_middle_from_here = np.minimum.accumulate(middles[rows][::-1])[::-1]
            by_track[strings[track]] = calls.start[rows], np.append(earliest_middle_from_here, np.iinfo(np.int64).max)
        self._file.seek(0)
        for _ in range(self._batches):
            frames, names = pickle.load(self._file)
            encloses = np.zeros(len(frames), bool)
            for track, rows in members(frames.track):
                if names[track] in by_track:
                    starts, earliest_middle = by_track[names[track]]
                    next_call = np.searchsorted(starts, frames.start[rows])
                    encloses[rows] = earliest_middle[next_call] <= frames.end[rows]
            kept = frames.take(encloses)
            new_ids = np.zeros(len(names), np.int32)
            for used in np.union1d(kept.name, kept.track).tolist():
                new_ids[used] = 0 if names[used].startswith(MODULE_PREFIX) else text.id(names[used])
            kept = kept.translated(new_ids)
            yield kept.take(kept.name > 0)
