"""Keeps the Python frames that are worth their memory: those around module calls, the user's own, and long ones.

Frames are up to 90% of a trace and come in any order, and most are short calls inside PyTorch. So they wait in a
temporary file until the module calls are known, and memory grows only with those that are kept.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator

import numpy as np

from compare_backend.model.columns import Growing, Interner, members, order_by, used_ids
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.nesting import nest
from compare_backend.model.text import without_middle
from compare_backend.model.trace import Frames, map_text
from compare_backend.parsers.names.python_frames import is_user_frame, only_calls_module

_IN_MEMORY_BYTES = 4 << 20
_LONG_FRAME_NS = 200_000  # a shorter frame of a library cannot explain a pause by itself
_LONGEST_STACK = 12_000  # characters, which is over a hundred frames


class FrameStore:
    """Holds all frames in a temporary file, in the batches in which they were read."""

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

    def worth_keeping(self, text: Interner[str]) -> Frames:
        """Return the frames that can explain where the host's time went, and add their names to `text`."""
        kept = Growing(Frames)
        for frames, names in self._stored():
            long = frames.end - frames.start >= _LONG_FRAME_NS
            long[long] = ~map_text(names, frames.name[long], only_calls_module, bool)
            frames = frames.take(long | map_text(names, frames.name, is_user_frame, bool))
            kept.add(frames.translated(_new_ids(frames, names, text)))
        return kept.finished()

    def _stored(self) -> Iterator[tuple[Frames, list[str]]]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._batches))

    def stacks_around(self, calls: Frames, text: Interner[str]) -> np.ndarray:
        """Return for each call the id in `text` of its call stack, which lists the outermost frame first."""
        if not len(calls):
            return calls.name
        frames = Frames.concat(list(self._enclosing(calls, text)))
        strings = text.values()
        start, end = np.concatenate([frames.start, calls.start]), np.concatenate([frames.end, calls.end])
        names = np.concatenate([frames.name, np.zeros(len(calls), np.int32)])
        order = order_by(start, -end, names == 0)
        parents = nest(start[order], end[order], np.concatenate([frames.track, calls.track])[order])

        chains: dict[tuple[int, int], int] = {}
        lines, chain_of = [""], [0] * (len(order) + 1)  # the extra entry answers for parent -1
        for row, (parent, name) in enumerate(zip(parents.tolist(), names[order].tolist(), strict=True)):
            chain = chain_of[parent]
            if name and (chain := chains.setdefault((chain, name), len(lines))) == len(lines):
                outer = lines[chain_of[parent]]
                lines.append(without_middle(f"{outer};\n{strings[name]}" if outer else strings[name], _LONGEST_STACK))
            chain_of[row] = chain
        by_row = np.empty(len(order), np.int64)
        by_row[order] = chain_of[:-1]
        used, ids = np.unique(by_row[len(frames) :], return_inverse=True)
        return text.ids(lines[chain] for chain in used.tolist())[ids]

    def _enclosing(self, calls: Frames, text: Interner[str]) -> Iterator[Frames]:
        """Yield the stored frames that lie around at least one of the calls."""
        strings = text.values()
        middles = calls.start + (calls.end - calls.start) // 2
        by_track = {}
        for track, rows in members(calls.track):
            rows = rows[np.argsort(calls.start[rows])]
            earliest_middle_from_here = np.minimum.accumulate(middles[rows][::-1])[::-1]
            by_track[strings[track]] = calls.start[rows], np.append(earliest_middle_from_here, np.iinfo(np.int64).max)
        for frames, names in self._stored():
            encloses = np.zeros(len(frames), bool)
            for track, rows in members(frames.track):
                if names[track] in by_track:
                    starts, earliest_middle = by_track[names[track]]
                    next_call = np.searchsorted(starts, frames.start[rows])
                    encloses[rows] = earliest_middle[next_call] <= frames.end[rows]
            kept = frames.take(encloses)
            kept = kept.translated(_new_ids(kept, names, text))
            yield kept.take(kept.name > 0)


def _new_ids(frames: Frames, names: list[str], text: Interner[str]) -> np.ndarray:
    """Map each of `names` that the frames use to its id in `text`. A module call maps to 0, and so is dropped."""
    new_ids = np.zeros(len(names), np.int32)
    for used in used_ids(frames.name, frames.track).tolist():
        new_ids[used] = 0 if names[used].startswith(MODULE_PREFIX) else text.id(names[used])
    return new_ids
