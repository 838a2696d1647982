"""Find the host calls that changed by more than the common factor, the calls' own drift and stray pauses explain."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Literal

import numpy as np

from compare_backend.findings.host.paired_calls import PairedCalls
from compare_backend.findings.subjects import Spread
from compare_backend.model.columns import group, inverse
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import SIDES, both
from compare_backend.profiles.profile import IdleCause
from compare_backend.statistics.estimate import Answer
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import LEAST_DRIFT

# Shares of the step, unless they say otherwise. `benchmarks/host_calls.py` measures what they give.
SHARED_CALL_FLOOR = 0.05  # between the H200's reruns no call has more than 2.2% left
_SHARED_CALL_DRIFTS_BY = 0.5  # of its own time; a real DataLoader moved by a quarter between reruns
_BEYOND_DRIFT = 0.1  # that DataLoader moved by 9.5%
_UNLIKE_DRIFTS_BY, _UNLIKE_FLOOR = 2.0, 0.25  # the same for runs that were recorded differently, or without a host
_MOVED = 0.5  # calls were moved or renamed, not added, if others lose this share of what they gain
_REBUILT = 0.5  # of the operator calls; compiling or replaying a graph changes more, and recomputing under a quarter
_BLOCKING_SHARE = 0.5  # of device time; under CUDA_LAUNCH_BLOCKING it is all, and otherwise next to none
_LAUNCHING = 1 / 3  # of a change; with Python frames recorded, the code around an operator can take twice its time
_NEVER_AS_BEFORE = 10  # times its usual time, in every step; a new sleep also spares a busy machine's other calls
_LEVELS_UP = 8  # callers; further out a function is the loop itself, and names nothing


class Suspect(Frozen):
    """A group of host calls (items of `PairedCalls`) that changed together, and may become one finding."""

    answer: Answer
    side: int  # the run in which they take longer
    items: np.ndarray
    left: float  # by how much, beyond the common factor; infinite for a wait, whose own time says nothing
    function: int = 0  # the one that makes all these calls, itself or through others
    spread: Spread | None = None
    launches_other_work: bool = False


class Search:
    """Looks for suspects, from the most particular explanation to the most general.

    Each item goes to one suspect at most. `free` marks the items that none has taken yet.
    """

    def __init__(self, calls: PairedCalls, factor: float) -> None:
        self.calls, self.factor, self.step = calls, factor, min(calls.step_times)
        self.floor = calls.pair.chosen_floors.of_totals * self.step
        # Where the CPU is the device, operators are its work and are judged as such.
        self.free = calls.judged & ~(calls.pair.on_cpu & (calls.call > 0))
        # The most by which the common factor alone can have changed the idle time.
        self.drift = (factor - 1) * float(calls.own[0][calls.timed & self.free].sum())
        self.unexplained = calls.judged & calls.timed  # like `free`, with a CPU's operators

    def suspects(self) -> list[Suspect]:
        """Run the search: first causes such as data loading, then functions, then scattered calls, waits and pauses."""
        calls, every = self.calls, np.arange(self.calls.size)
        whole = self._blocking_launches()
        whole += self._standing_out(np.where(calls.timed & (calls.whole_cause >= 0), every, -1))
        ordinary = calls.timed & (calls.whole_cause < 0)
        changed = ordinary & calls.changed & self.free
        rearranged = self._rearranged(changed, ordinary & self.free)
        named = self._by_function(ordinary & ~rearranged)
        # Other operators in several functions, as in a layer's forward and backward pass, are one change.
        if len(launching := [one for one in named if self._launches_other_work(one)]) > 1:
            named = [one for one in named if not self._launches_other_work(one)]
            items = np.concatenate([one.items for one in launching])
            self.free[items] = rearranged[items] = True
        spread = [replace(one, spread="calls") for one in self._standing_out(np.where(changed | rearranged, 0, -1))]
        named += self._added_waits() if not (whole or named or spread) else []
        # The host is not seen in these, or only waits. The short gaps between kernels have no name, and are no cause.
        unseen = ~calls.timed & (calls.whole_cause < 0) & (calls.waits | (calls.before > 0))
        named += [
            replace(one, function=int(calls.caller[one.items[0]]))
            for one in self._standing_out(np.where(unseen, every, -1), "wall")
        ]
        # An operator whose time is in doubt while others are added most likely holds them, as in recomputation.
        adding = {one.side: one for one in [*named, *spread] if (changed & (calls.call > 0))[one.items].any()}
        for place, one in enumerate(named):
            if one.answer == "unknown" and one.side in adding and (calls.call * ~changed)[one.items].all():
                named[place] = replace(one, function=adding[one.side].function, spread=adding[one.side].spread)
        merged = (replace(one, launches_other_work=self._launches_other_work(one)) for one in _merged(spread + named))
        return [*whole, *merged, *self._stray_pauses(ordinary)]

    def _launches_other_work(self, suspect: Suspect) -> bool:
        """Tell whether a good part of a suspect's change comes from launching other kernels."""
        calls, items = self.calls, suspect.items
        change = np.abs(calls.own[1] - calls.own[0])[items]
        return bool(change @ (calls.changed & calls.launches)[items] > _LAUNCHING * change.sum())

    def _rearranged(self, changed: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
        """Mark the items that belong to one change of the whole program, such as compiling it."""
        calls = self.calls
        # Time can also move between a function's own Python and what it calls, as when a helper is inlined.
        callers = np.where(calls.call > 0, calls.caller, calls.outer[calls.caller])[changed]
        touched = changed | (ordinary & (calls.call == 0) & (calls.caller > 0) & np.isin(calls.caller, callers))
        left = (calls.own[1] - self.factor * calls.own[0])[touched]
        gained, lost = (np.maximum(sign * left, 0).sum() for sign in (1, -1))
        if min(gained, lost) >= _MOVED * max(gained, lost):
            return touched
        operators = calls.timed & (calls.call > 0)
        before, after = (counts[operators] for counts in calls.calls)
        if np.abs(after - before).sum() <= _REBUILT * np.maximum(before, after).sum():
            return np.zeros_like(changed)
        function = calls.outermost_changed[calls.caller]
        launching = np.unique(function[changed & operators])
        return (
            touched & np.isin(function, launching) & (len(launching) > 1 or not calls.function_changed[launching].all())
        )

    def _by_function(self, chosen: np.ndarray) -> list[Suspect]:
        """Look for suspects in new functions, then in single calls, then in whole functions, then in their callers."""
        calls, function = self.calls, self.calls.outermost_changed[self.calls.caller]

        def of(groups: np.ndarray, among: np.ndarray, doubts: bool = False) -> list[Suspect]:
            found = self._standing_out(np.where(chosen & among, groups, -1), doubts=doubts)
            return [replace(one, function=int(function[one.items[0]])) for one in found]

        found = of(function, calls.function_changed[calls.caller])
        found += of(np.arange(calls.size), chosen, doubts=True)
        found += of(function, function > 0)
        for _ in range(_LEVELS_UP):
            inner, function = function, calls.outer[function]
            if not function[chosen & self.free].any():
                break
            # Each function meets its callees one round later, so its own Python stays with it until they are all in.
            function = np.where(np.isin(inner, function[chosen & self.free]), inner, function)
            found += of(function, (function > 0) & (calls.call == 0))
        return found

    def _standing_out(
        self, group_of_item: np.ndarray, column: Literal["own", "wall"] = "own", doubts: bool = True
    ) -> list[Suspect]:
        """Make a suspect of each group of free items that changed by more than a call's own drift.

        With `doubts`, a large change that such drift could explain is also returned, as `unknown`.
        """
        calls, items = self.calls, np.flatnonzero((group_of_item >= 0) & self.free)
        groups, first = group(group_of_item[items])
        base, comparison = (np.bincount(groups, times[items], len(first)) for times in getattr(calls, column))
        # A sleep or a wait does not scale with the host, so a change must show with the factor and without it.
        scale = np.where(comparison > base, max(self.factor, 1), min(self.factor, 1))
        left = np.where(comparison > base, 1, -1) * (comparison - scale * base)
        shared = np.bincount(groups, ~calls.changed[items], len(first)) > 0
        drifts_by, floor = _SHARED_CALL_DRIFTS_BY, np.where(shared, SHARED_CALL_FLOOR, 0)
        if not calls.recorded_alike or (column == "wall" and not calls.waits[items].all()):
            drifts_by, floor, doubts = _UNLIKE_DRIFTS_BY, np.full(len(first), _UNLIKE_FLOOR), False
        floor = np.maximum(floor * self.step, self.floor)
        margin = np.maximum(floor, drifts_by * np.minimum(scale * base, comparison))
        candidates = np.flatnonzero((left > margin) | (doubts & (left > np.maximum(_BEYOND_DRIFT * self.step, floor))))
        if not len(candidates):
            return []
        candidates = candidates[np.argsort(-left[candidates], kind="stable")]
        column_of_item = np.full(calls.size, -1)
        column_of_item[items] = inverse(candidates, len(first))[groups]
        tables = calls.by_step(column, column_of_item, len(candidates))
        tables = tables[0] * scale[candidates], tables[1]
        by_steps, by_repeats = (calls.answers(tables, floor[candidates], drift) for drift in (0, LEAST_DRIFT))
        found = []
        for place, one in enumerate(candidates.tolist()):
            answer = (by_steps if left[one] > margin[one] else by_repeats)[place]
            answer = "unknown" if answer == "same" else answer
            own = np.flatnonzero(column_of_item == place)
            suspect = Suspect(answer, int(comparison[one] > base[one]), own, float(left[one]))
            if shared[one] and column == "own" and self._may_be_chance(suspect, floor[one]):
                shortest, usual = tables[suspect.side][:, place].min(), median(tables[1 - suspect.side][:, place])
                if shortest <= _NEVER_AS_BEFORE * usual + floor[one]:
                    continue
                suspect = replace(suspect, answer="unknown")
            found.append(suspect)
            self.free[own] = self.unexplained[own] = False
        return found

    def _may_be_chance(self, suspect: Suspect, floor: float) -> bool:
        """Tell whether the pauses of a busy machine could explain a suspect, judging by how they hit other calls."""
        calls, side, others = self.calls, suspect.side, self.unexplained.copy()
        others[suspect.items] = False
        # Where every step is interrupted, the interruptions can fall in step with the loop and always hit one call.
        base, comparison = (pauses.in_most_steps(others) for pauses in calls.pauses)
        if suspect.left <= min(max(base, comparison), abs(comparison - base) / _MOVED):
            return True
        paused = np.bincount(calls.pauses[side].steps[suspect.items], calls.unmatched_pauses[side][suspect.items])
        # Of the suspect's own pauses, only those that come in the same steps can have one cause.
        stray = paused.sum() - paused.max()
        elsewhere = max(float(pauses[others].sum()) for pauses in calls.unmatched_pauses)
        if suspect.left - paused.sum() <= floor and suspect.left - stray <= elsewhere + stray:
            return True
        # The common factor is that of the usual call, which is too short to be hit. Their sum is not.
        others &= ~calls.changed
        usual, stretched = (float(calls.own[one][others].sum()) for one in (1 - side, side))
        before, after = (float(calls.own[one][suspect.items].sum()) for one in (1 - side, side))
        return usual > before and after <= before * stretched / usual + floor

    def _stray_pauses(self, ordinary: np.ndarray) -> list[Suspect]:
        """Make one suspect of pauses that hit another call each time, if one run has far more of them."""
        calls = self.calls
        totals = both(lambda side: float(calls.unmatched_pauses[side][self.unexplained].sum()))
        side = int(totals[1] > totals[0])
        items = np.flatnonzero(ordinary & self.free & (calls.unmatched_pauses[side] > 0))
        left = float(calls.unmatched_pauses[side][items].sum()) - totals[1 - side]
        left = min(left, calls.step_times[side] - calls.step_times[1 - side])  # or they only hit other calls
        if len(items) < 2 or left <= max(_BEYOND_DRIFT * self.step, self.floor, totals[1 - side]):
            return []
        tables = calls.by_step("own", np.where(np.isin(np.arange(calls.size), items), 0, -1), 1)
        (answer,) = calls.answers(tables, np.array([self.floor]), LEAST_DRIFT)
        self.free[items] = False
        return [Suspect("unknown" if answer == "same" else answer, side, items, left, spread="pauses")]

    def _blocking_launches(self) -> list[Suspect]:
        """Make a suspect of launches that wait for their kernels in one run only."""
        calls, pair = self.calls, self.calls.pair
        items = np.flatnonzero((calls.whole_cause == IdleCause.BLOCKING_LAUNCH) & self.free)
        self.free[items] = False
        device = [pair.sampling.weights[side] @ pair[side].device_wall[pair.sampling.steps[side]] for side in SIDES]
        share = both(lambda side: calls.own[side][items].sum() / max(device[side], 1))
        side = int(share[1] > share[0])
        return self._by_idle_time(side, items) if share[side] - share[1 - side] > _BLOCKING_SHARE else []

    def _added_waits(self) -> list[Suspect]:
        """Make a suspect of synchronisations that one run makes more often, which cost its host its lead."""
        calls = self.calls
        waits = np.flatnonzero(calls.waits & calls.changed & self.free)
        more = calls.calls[1][waits] - calls.calls[0][waits]
        side = int(more.sum() > 0)
        items = waits[(more > 0) == bool(side)]
        if not calls.recorded_alike or abs(more.sum()) < 1 / 2:
            return []
        return self._by_idle_time(side, items) if calls.own[side][items].sum() > self.floor else []

    def _by_idle_time(self, side: int, items: np.ndarray) -> list[Suspect]:
        """Judge waits by all the idle time that is still unexplained.

        A wait costs little in itself, but it leaves the device idle during the host's next calls.
        """
        idle = self.free.copy()
        idle[items] = True
        base, comparison = self.calls.by_step("wall", np.where(idle, 0, -1), 1)
        drift = max(self.drift, 0) if side else min(self.drift, 0)
        floor = np.array([max(SHARED_CALL_FLOOR * self.step, self.floor)])
        (answer,) = self.calls.answers((base + drift, comparison), floor)
        if answer != ("faster", "slower")[side]:
            return []
        self.free[items] = False
        return [Suspect(answer, side, items, np.inf)]


def _merged(suspects: list[Suspect]) -> list[Suspect]:
    """Merge the suspects of each function into one, since a function is what the user would change."""
    alike: dict[tuple[object, int], list[Suspect]] = defaultdict(list)
    for one in suspects:
        alike[one.spread or one.function or -1 - int(one.items[0]), one.side].append(one)
    return [
        replace(
            min(some, key=lambda one: one.answer == "unknown"),
            items=np.concatenate([one.items for one in some]),
            left=sum(one.left for one in some),
        )
        for some in alike.values()
    ]
