"""Both runs' host calls under shared numbers, with their times step by step."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.model.columns import Interner
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.python_frames import PythonFunction, python_function
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.profile import HostTimes, IdleCause, Profile

# Each is one item, wherever it strikes and whatever it calls.
WHOLE_CAUSES = (
    *(IdleCause.DATA_LOADING, IdleCause.COMPILATION, IdleCause.ALLOCATOR),
    *(IdleCause.GARBAGE_COLLECTION, IdleCause.OTHER_THREAD, IdleCause.BLOCKING_LAUNCH),
)
_WAITS_FOR_DEVICE = (IdleCause.SYNCHRONISATION, IdleCause.COPY, IdleCause.BLOCKING_LAUNCH)
_COUNTER = re.compile(r"\d{3,}|(?<=[ #:=])\d+$|\b[a-z0-9]{40,}\b")  # addresses, hashes, `iteration 17`
_SAME_COUNT = 0.02  # counts repeat exactly between reruns, unless batches vary


class PairedCalls:
    """An item is one call from one caller. Rows are those of each side's `HostTimes`; amounts are of the mean step."""

    def __init__(self, pair: ProfilePair, ignored_modules: np.ndarray) -> None:
        self.pair = pair
        self.has_own_times = all(profile.host_times.own.any() for profile in pair)
        self.rows = rows = both(lambda side: _host_times(pair[side], self.has_own_times))
        self.ignored = both(lambda side: ignored_modules[pair.module_pairs.rows[side][rows[side].module]])
        options = both(lambda side: pair[side].capture.options)
        self.recorded_alike = self.has_own_times and all(options[1].get(k, v) == v for k, v in options[0].items())
        same_frames = self.has_own_times and options[0].get("with_stack") == options[1].get("with_stack")

        whole = both(lambda side: np.where(np.isin(rows[side].cause, WHOLE_CAUSES), rows[side].cause, -1))
        ordinary = both(lambda side: (whole[side] < 0) & ~self.ignored[side])
        callers = self.functions("caller")
        caller = both(lambda side: callers[side] * (ordinary[side] & same_frames))
        calls, befores = self.names("call"), self.names("before")
        call = both(lambda side: calls[side] * ordinary[side])
        before = both(lambda side: befores[side] * (ordinary[side] & (same_frames | (not self.has_own_times))))
        unseen = both(lambda side: ordinary[side] & (rows[side].cause == IdleCause.QUEUED))
        joined = Joined.by(whole, caller, call, before, unseen, self.ignored)
        self.size, self.item = joined.size, joined.rows
        self.whole_cause, self.caller, self.call, self.before = map(joined.either, (whole, caller, call, before))
        self.judged = ~joined.either(self.ignored).astype(bool)

        self.own, self.wall, self.calls = (self._means(name) for name in ("own", "wall", "calls"))
        waiting = both(lambda side: np.isin(rows[side].cause, _WAITS_FOR_DEVICE) * (rows[side].own + rows[side].calls))
        self.waits = np.add(*joined.sums(waiting)) > 0  # its own time is the device's, so only idle time tells
        self.timed = ~self.waits & (np.add(*self.own) > 0)
        counts_differ = np.abs(self.calls[1] - self.calls[0]) > _SAME_COUNT * np.maximum(*self.calls)
        self.changed = counts_differ | (self.timed & (np.minimum(*self.own) == 0))

    def names(self, column: str) -> Both[np.ndarray]:
        """Per row, an id that is equal where both runs mean the same call."""
        known = Interner("")
        return both(
            lambda side: self.pair[side].map_text(
                getattr(self.rows[side], column), lambda name: known.id(_COUNTER.sub("#", name)), np.int64
            )
        )

    def mean_by(self, side: int, group: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
        return self.pair.sampling.mean_by(side, self.rows[side].step, group, amounts, size)

    def by_step(self, column: str, group_of_item: np.ndarray, size: int) -> Both[np.ndarray]:
        """Steps x groups of items. Group -1 is left out."""
        rows, sampling = self.rows, self.pair.sampling
        return both(
            lambda side: sampling.table(
                side, rows[side].step, group_of_item[self.item[side]], getattr(rows[side], column), size
            )
        )

    def _means(self, column: str) -> Both[np.ndarray]:
        return both(lambda side: self.mean_by(side, self.item[side], getattr(self.rows[side], column), self.size))

    def functions(self, column: str) -> Both[np.ndarray]:
        """Like `names`, for a column that holds Python frames."""
        pair, texts = self.pair, both(lambda side: getattr(self.rows[side], column))
        keys = function_keys(both(lambda side: pair[side].text[np.flatnonzero(np.bincount(texts[side]))].tolist()))
        known: Interner[Hashable] = Interner("")
        return both(lambda side: pair[side].map_text(texts[side], lambda name: known.id(keys[side][name]), np.int64))


def function_keys(names: Both[list[str]]) -> Both[dict[str, Hashable]]:
    """For each side's frames and ranges, a key that survives an edit of the file, or its being copied to another name.

    Functions of one name in one file, such as `forward`, pair in the order of their lines if both have as many.
    """
    functions = both(lambda side: {name: python_function(name) for name in names[side]})
    files = both(lambda side: {_file(one) for one in functions[side].values() if one})

    def family(function: PythonFunction) -> tuple[str, str]:
        return _file(function) if _file(function) in files[0] & files[1] else "", function.name

    lines: Both[dict[tuple[str, str], list[int]]] = {}, {}
    for side in (0, 1):
        for function in sorted(set(filter(None, functions[side].values())), key=lambda one: one.line):
            lines[side].setdefault(family(function), []).append(function.line)

    def key(side: int, name: str) -> Hashable:
        if not (function := functions[side][name]):
            return _COUNTER.sub("#", name)
        own, other = lines[side][family(function)], lines[1 - side].get(family(function), [])
        return *family(function), own.index(function.line) if len(own) == len(other) else 0

    return both(lambda side: {name: key(side, name) for name in names[side]})


def _file(function: PythonFunction) -> str:
    return function.file.rpartition("/")[2]


def _host_times(profile: Profile, has_own_times: bool) -> HostTimes:
    """Where a run does not show its host, or was saved in format 1, only the device's idle time can be compared."""
    if has_own_times:
        return profile.host_times
    idle = profile.idle
    place = np.where(idle.label > 0, idle.label, profile.modules.frame[idle.module] * (idle.module > 0))
    if len(profile.host_times) and not profile.has_operators:
        return replace(profile.host_times, own=profile.host_times.own * 0)
    shared = {name: getattr(idle, name) for name in ("step", "cause", "asker", "label", "module", "wall")}
    return HostTimes.of(len(idle), before=place, **shared)
