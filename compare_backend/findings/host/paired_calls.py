"""Lines up the host calls of two runs, so that the same call from the same function can be compared step by step."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.model.columns import Interner, group, inverse, used_ids
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.parsers.names.python_frames import PythonFunction, python_function, waits_for_other_threads
from compare_backend.profiles.building.host_states import LONG_STRETCH_NS
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import HostTimes, IdleCause, Profile
from compare_backend.statistics.estimate import Answer

# Each is one item, wherever it strikes and whatever it calls.
WHOLE_CAUSES = (
    *(IdleCause.DATA_LOADING, IdleCause.COMPILATION, IdleCause.ALLOCATOR),
    *(IdleCause.GARBAGE_COLLECTION, IdleCause.OTHER_THREAD, IdleCause.BLOCKING_LAUNCH),
)
_WAITS_FOR_DEVICE = (IdleCause.SYNCHRONISATION, IdleCause.COPY, IdleCause.BLOCKING_LAUNCH)
_COUNTER = re.compile(r"\d{3,}|(?<=[ #:=])\d+$|\b[a-z0-9]{40,}\b")  # addresses, hashes, `iteration 17`
_SAME_COUNT = 0.02  # counts repeat exactly between reruns, unless batches vary
_PAUSE = 0.5  # of a call's usual time, and a long stretch at least
_DEEPEST_CALLER = 64  # ends a walk outwards that recursion would make endless


class Pauses(NamedTuple):
    """The pauses of one run: time that an item takes in some steps far beyond what it takes in the others."""

    time: np.ndarray  # of the mean step
    steps: np.ndarray  # an id that is equal for items that pause in the same steps
    items: np.ndarray  # those that may have any
    table: np.ndarray  # steps x `items`

    def in_most_steps(self, chosen: np.ndarray) -> float:
        """Return the time that the chosen items together lose to pauses in at least half of the steps."""
        return float(np.sort(self.table @ chosen[self.items])[(len(self.table) - 1) // 2])


class PairedCalls:
    """Both runs' host calls, numbered alike. An *item* is one call, such as `aten::mm`, from one caller.

    `rows` are each side's `HostTimes`, and `item` maps those rows to items. For each item and side, `own` is its time
    on the host, `wall` the device's idle time meanwhile, and `calls` its count, all in the mean step. `changed` marks
    the items whose count differs, and `timed` those whose own time means something, which a wait's does not.
    """

    def __init__(self, pair: ProfilePair, ignored_modules: np.ndarray) -> None:
        self.pair = pair
        self.has_own_times = all(profile.host_times.own.any() for profile in pair)
        self.rows = rows = both(lambda side: _host_times(pair[side], self.has_own_times))
        self.ignored = both(lambda side: ignored_modules[pair.module_pairs.rows[side][rows[side].module]])
        options = both(lambda side: pair[side].capture.options)
        # A run that only replays graphs calls no operators, so it hides none.
        same_view = len({profile.has_operators or bool(profile.sites.replayed.any()) for profile in pair}) == 1
        self.recorded_alike = (
            self.has_own_times and same_view and all(options[1].get(k, v) == v for k, v in options[0].items())
        )
        same_frames = self.has_own_times and options[0].get("with_stack") == options[1].get("with_stack")

        whole = both(lambda side: np.where(np.isin(rows[side].cause, WHOLE_CAUSES), rows[side].cause, -1))
        ordinary = both(lambda side: (whole[side] < 0) & ~self.ignored[side])
        callers, outers = self.functions("caller"), self.functions("outer")
        caller = both(lambda side: callers[side] * (ordinary[side] & same_frames))
        calls, befores = self.names("call"), self.names("before")
        call = both(lambda side: calls[side] * ordinary[side])
        before = both(lambda side: befores[side] * (ordinary[side] & (same_frames | (not self.has_own_times))))
        echoes = both(lambda side: pair[side].map_text(rows[side].frame, waits_for_other_threads, bool))
        unseen = both(lambda side: ordinary[side] & (rows[side].cause == IdleCause.QUEUED))
        joined = Joined.by(whole, caller, call, before, unseen, echoes, self.ignored)
        self.size, self.item = joined.size, joined.rows
        self.whole_cause, self.caller, self.call, self.before = map(joined.either, (whole, caller, call, before))
        self.judged = ~(joined.either(self.ignored).astype(bool) | joined.either(echoes).astype(bool))
        self.judged &= same_view  # or the same time goes by other names

        self.own, self.wall, self.calls = (self._means(name) for name in ("own", "wall", "calls"))
        waiting = both(lambda side: np.isin(rows[side].cause, _WAITS_FOR_DEVICE) * (rows[side].own + rows[side].calls))
        self.waits = np.add(*joined.sums(waiting)) > 0  # its own time is the device's, so only idle time tells
        self.launches = np.add(*joined.sums(both(lambda side: rows[side].cause == IdleCause.LAUNCHING))) > 0
        self.timed = ~self.waits & (np.add(*self.own) > 0)
        counts_differ = np.abs(self.calls[1] - self.calls[0]) > _SAME_COUNT * np.maximum(*self.calls)
        self.changed = counts_differ | (self.timed & (np.minimum(*self.own) == 0))

        # These three have a value for each function.
        self.outer = self._leading_outers(caller, outers)
        self.function_changed = np.zeros(len(self.outer), bool)
        self.function_changed[
            self.caller[self.changed & self.timed & self.judged & (self.caller > 0) & (self.call == 0)]
        ] = True
        self.outermost_changed = np.arange(len(self.outer))
        for _ in range(_DEEPEST_CALLER):
            outer = self.outer[self.outermost_changed]
            climbs = self.function_changed[self.outermost_changed] & self.function_changed[outer]
            self.outermost_changed = np.where(climbs, outer, self.outermost_changed)

    def _leading_outers(self, caller: Both[np.ndarray], outer: Both[np.ndarray]) -> np.ndarray:
        """For each function, find the caller under which its time changed most, or 0 if it has none."""
        joined = Joined.by(caller, outer)
        inner, around = joined.either(caller), joined.either(outer)
        base, comparison = both(lambda side: self.mean_by(side, joined.rows[side], self.rows[side].own, joined.size))
        order = np.argsort(-np.abs(comparison - base), kind="stable")
        order = order[((inner != around) & (inner > 0))[order]]
        leading = order[group(inner[order])[1]]
        outers = np.zeros(max(int(ids.max(initial=0)) for ids in self._function_of_text) + 1, np.int64)
        outers[inner[leading]] = around[leading]
        return outers

    @cached_property
    def step_times(self) -> Both[float]:
        weights, steps = self.pair.sampling.weights, self.pair.sampling.steps
        return both(lambda side: float(weights[side] @ self.pair[side].steps.duration[steps[side]]))

    @cached_property
    def pauses(self) -> Both[Pauses]:
        long = np.unique(np.concatenate([self.item[side][self.rows[side].own >= LONG_STRETCH_NS] for side in SIDES]))
        tables = self.by_step("own", inverse(long, self.size), len(long))

        def of(side: int) -> Pauses:
            usual = np.sort(tables[side], axis=0)[len(tables[side]) // 4]
            excess = tables[side] - usual
            excess *= (excess > np.maximum(_PAUSE * usual, LONG_STRETCH_NS)) & self.timed[long]
            pauses = Pauses(np.zeros(self.size), np.zeros(self.size, np.int64), long, excess)
            pauses.time[long] = self.pair.sampling.weights[side] @ excess
            pauses.steps[long] = Interner[bytes]().ids(column.tobytes() for column in excess.T > 0)
            return pauses

        return both(of)

    @cached_property
    def unmatched_pauses(self) -> Both[np.ndarray]:
        """Each item's pauses, less those that the other run has in the same item, as a periodic job would."""
        return both(lambda side: np.maximum(self.pauses[side].time - self.pauses[1 - side].time, 0))

    def answers(self, tables: Both[np.ndarray], floors: np.ndarray, drift: float = 0) -> list[Answer]:
        """Ask the estimator about each column of these tables of steps."""
        estimated = self.pair.sampling.estimate(tables, floors, drift=drift, parts=len(floors))
        return [estimated.answer(column) for column in range(len(floors))]

    def names(self, column: str) -> Both[np.ndarray]:
        """Give each row an id for the name in this column, which is equal where both runs mean the same call."""
        known = Interner("")
        return both(
            lambda side: self.pair[side].map_text(
                getattr(self.rows[side], column), lambda name: known.id(without_counters(name)), np.int64
            )
        )

    def mean_by(self, side: int, group: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
        return self.pair.sampling.mean_by(side, self.rows[side].step, group, amounts, size)

    def by_step(self, column: str, group_of_item: np.ndarray, size: int) -> Both[np.ndarray]:
        """Sum a column into a table of steps x groups of items. Group -1 is left out."""
        rows, sampling = self.rows, self.pair.sampling
        return both(
            lambda side: sampling.table(
                side, rows[side].step, group_of_item[self.item[side]], getattr(rows[side], column), size
            )
        )

    def _means(self, column: str) -> Both[np.ndarray]:
        return both(lambda side: self.mean_by(side, self.item[side], getattr(self.rows[side], column), self.size))

    def functions(self, column: str) -> Both[np.ndarray]:
        """Do what `names` does for a column of Python frames, whose line numbers may differ between the runs."""
        return both(lambda side: self._function_of_text[side][getattr(self.rows[side], column)])

    def frame_of(self, function: int, side: int) -> str:
        """Return a function's name in one run, or "" if that run does not call it."""
        return self.pair[side].text[np.argmax(self._function_of_text[side] == function)]

    @cached_property
    def _function_of_text(self) -> Both[np.ndarray]:
        used = [used_ids(one.caller, one.outer, one.source) for one in self.rows]
        names = both(lambda side: self.pair[side].text[used[side]].tolist())
        keys, tables = function_keys(names), both(lambda side: np.zeros(len(self.pair[side].text), np.int64))
        known: Interner[Hashable] = Interner("")
        for side in SIDES:
            tables[side][used[side]] = known.ids(keys[side][name] for name in names[side])
        return tables


def function_keys(names: Both[list[str]]) -> Both[dict[str, Hashable]]:
    """Give each frame or range a key that stays the same if its file is edited or copied to another name.

    Functions of one name in one file, such as `forward`, pair in the order of their lines if both runs have as many.
    """
    functions = both(lambda side: {name: python_function(name) for name in names[side]})
    shared_files = set.intersection(*({_file(one) for one in own.values() if one} for own in functions))

    def family(function: PythonFunction) -> tuple[str, str]:
        return _file(function) if _file(function) in shared_files else "", function.name

    lines: Both[dict[tuple[str, str], list[int]]] = {}, {}
    for side in (0, 1):
        for function in sorted(set(filter(None, functions[side].values())), key=lambda one: one.line):
            lines[side].setdefault(family(function), []).append(function.line)

    def key(side: int, name: str) -> Hashable:
        if not (function := functions[side][name]):
            return without_counters(name)
        own, other = lines[side][family(function)], lines[1 - side].get(family(function), [])
        if other and (set(own) < set(other) or set(other) < set(own)):  # the file is the same, but not all of it ran
            return *family(function), function.line
        return *family(function), own.index(function.line) if len(own) == len(other) else 0

    return both(lambda side: {name: key(side, name) for name in names[side]})


def without_counters(name: str) -> str:
    """Blank out running numbers, so that `iteration 17` matches `iteration 18`. A Python frame keeps its line."""
    return name if python_function(name) else _COUNTER.sub("#", name)


def _file(function: PythonFunction) -> str:
    return function.file.rpartition("/")[2]


def _host_times(profile: Profile, has_own_times: bool) -> HostTimes:
    """Return a run's host calls. If either run lacks their times, stand in for them with the device's idle time."""
    if has_own_times:
        return profile.host_times
    idle = profile.idle
    place = np.where(idle.label > 0, idle.label, profile.modules.frame[idle.module] * (idle.module > 0))
    if len(profile.host_times) and not profile.has_operators:
        return replace(profile.host_times, own=profile.host_times.own * 0)
    shared = {name: getattr(idle, name) for name in ("step", "cause", "asker", "label", "module", "wall")}
    return HostTimes.of(len(idle), before=place, **shared)
