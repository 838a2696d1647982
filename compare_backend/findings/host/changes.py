"""Take the host's common factor out of its calls, and judge what is left.

A busy or slower machine stretches all host calls alike. A change in the code changes which calls are made, or
stretches a few. What is left costs the step only the time for which the device waits.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from compare_backend.findings.host.naming import Suspect, named
from compare_backend.findings.host.paired_calls import PairedCalls
from compare_backend.findings.host.reasons import IdlePlace
from compare_backend.findings.levels import Levels
from compare_backend.model.columns import group, inverse
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause
from compare_backend.statistics.estimate import Answer, error_rate_among, estimate
from compare_backend.statistics.sampling import median

_MEASURABLE_NS = 20_000  # a step; the times of shorter calls are mostly the profiler's own
_CALLS_FOR_FACTOR = 3  # the fewest whose median is not moved by a change in one
_SHARED_CALL_DRIFTS_BY = 0.5  # of its own time; a real DataLoader moved by a quarter between reruns
_SHARED_CALL_FLOOR = 0.05  # of the step; between the H200's reruns no call has more than 2.2% left
_BEYOND_DRIFT = 0.1  # of the step; that DataLoader moved by 9.5%
_UNLIKE_DRIFTS_BY, _UNLIKE_FLOOR = 2.0, 0.25  # the same for runs that were recorded differently, or without a host
_MOVED = 0.5  # calls were moved or renamed, not added, if others lose this share of what they gain
_NAMED_APART = 3  # more callers with other calls than this are one change, such as compiling
_BLOCKING_SHARE = 0.5  # of device time; under CUDA_LAUNCH_BLOCKING it is all, and otherwise next to none
_SPREAD_IDLE = (
    IdleCause.LAUNCHING,
    IdleCause.PYTHON,
    IdleCause.SYNCHRONISATION,
    IdleCause.QUEUED,
    IdleCause.UNRECORDED,
)


@dataclass(frozen=True)
class HostRemainder:
    """Host calls that changed by more than the common factor explains."""

    answer: Answer
    subject: IdlePlace
    reason: Notice
    source: str | None
    module: int  # the module pair that it lies in, or -1
    times: Both[float]  # the idle time of the mean step that is charged to it

    @property
    def cost(self) -> float:
        return self.times[1] - self.times[0]


@dataclass(frozen=True)
class HostChanges:
    """The remainders' times and the rest sum to each run's idle time."""

    factor: float | None  # the comparison's time for the same calls over the base's
    same_calls: bool
    remainders: list[HostRemainder]
    rest: dict[IdleCause, Both[float]]


def host_changes(pair: ProfilePair, levels: Levels) -> HostChanges:
    calls = PairedCalls(pair, levels.ignored_modules)
    factor = _common_factor(calls)
    search = _Search(calls, factor or 1.0)
    remainders, rest = search.charged(search.suspects() if all(map(len, pair.sampling.steps)) else [], levels)
    other = calls.changed & calls.timed & (calls.whole_cause < 0) & calls.judged
    same = calls.recorded_alike and max(own[other].sum() for own in calls.own) <= search.floor
    return HostChanges(factor, bool(same), remainders, rest)


def _common_factor(calls: PairedCalls) -> float | None:
    """The median ratio of time over the calls that both runs make equally often, whoever calls them."""
    items = np.flatnonzero(calls.timed & (calls.whole_cause < 0) & calls.judged)
    name, first = group(calls.call[items], (calls.caller * (calls.call == 0))[items], calls.before[items])
    own, counts = (
        both(lambda side, of=of: np.bincount(name, of[side][items], len(first))) for of in (calls.own, calls.calls)
    )  # type: ignore[misc]
    usable = np.isclose(*counts, rtol=0.02) & (np.minimum(*own) >= _MEASURABLE_NS)
    if usable.sum() < _CALLS_FOR_FACTOR:
        return None
    return float(np.exp(median(np.log(own[1][usable] / own[0][usable]))))


class _Search:
    """Looks for changed calls from the most particular to the most general. Each item goes to one suspect at most."""

    def __init__(self, calls: PairedCalls, factor: float) -> None:
        self.calls, self.factor, pair = calls, factor, calls.pair
        sampling = pair.sampling
        self.step = min(
            float(sampling.weights[side] @ pair[side].steps.duration[sampling.steps[side]]) for side in SIDES
        )
        self.floor = pair.chosen_floors.of_totals * self.step
        # Where the CPU is the device, operators are its work and are judged as such.
        self.free = calls.judged & ~(pair.on_cpu & (calls.call > 0))
        # The most by which the common factor alone can have changed the idle time.
        self.drift = (factor - 1) * float(calls.own[0][calls.timed & self.free].sum())
        self.left = calls.own[1] - factor * calls.own[0]

    def suspects(self) -> list[Suspect]:
        calls, every = self.calls, np.arange(self.calls.size)
        found = self._blocking_launches()
        found += self._standing_out(np.where(calls.timed & (calls.whole_cause >= 0), every, -1), "own")
        ordinary = calls.timed & (calls.whole_cause < 0) & self.free
        changed = ordinary & calls.changed
        gained, lost = (np.maximum(sign * self.left[changed], 0).sum() for sign in (1, -1))
        apart = ordinary & ~(changed & (min(gained, lost) >= _MOVED * max(gained, lost)))
        single = self._standing_out(np.where(apart, every, -1), "own")
        callers = self._merged(
            [*single, *self._standing_out(np.where(apart & (calls.caller > 0), calls.caller, -1), "own")]
        )
        if len(new := [one for one in callers if changed[one.items].all()]) > _NAMED_APART:
            callers = [one for one in callers if not changed[one.items].all()]
            self.free[np.concatenate([one.items for one in new])] = True
        spread = [replace(one, is_spread=True) for one in self._standing_out(np.where(changed, 0, -1), "own")]
        callers += self._added_waits(cost_elsewhere=not found and not callers and not spread)
        # The host is not seen in these, or only waits. The short gaps between kernels have no name, and are no cause.
        unseen = ~calls.timed & (calls.whole_cause < 0) & (calls.waits | (calls.before > 0))
        callers += self._standing_out(np.where(unseen, every, -1), "wall")
        return [*found, *self._merged(callers), *spread]

    def _standing_out(self, group_of_item: np.ndarray, column: Literal["own", "wall"]) -> list[Suspect]:
        """The groups of free items whose time changed by more than the factor and their own drift explain."""
        calls, items = self.calls, np.flatnonzero((group_of_item >= 0) & self.free)
        groups, first = group(group_of_item[items])
        base, comparison = (np.bincount(groups, times[items], len(first)) for times in getattr(calls, column))
        # A sleep or a wait does not scale with the host, so a change must show with the factor and without it.
        scale = np.where(comparison > base, max(self.factor, 1), min(self.factor, 1))
        left = np.where(comparison > base, 1, -1) * (comparison - scale * base)
        shared = np.bincount(groups, ~calls.changed[items], len(first)) > 0
        drifts_by, floor = _SHARED_CALL_DRIFTS_BY, np.where(shared, _SHARED_CALL_FLOOR, 0)
        if not calls.recorded_alike or (column == "wall" and not calls.waits[items].all()):
            drifts_by, floor = _UNLIKE_DRIFTS_BY, np.full(len(first), _UNLIKE_FLOOR)
        floor = np.maximum(floor * self.step, self.floor)
        margin = np.maximum(floor, drifts_by * np.minimum(scale * base, comparison))
        doubtful = shared & calls.recorded_alike & (left > _BEYOND_DRIFT * self.step)
        if not len(candidates := np.flatnonzero((left > margin) | doubtful)):
            return []
        column_of_item = np.full(calls.size, -1)
        column_of_item[items] = inverse(candidates, len(first))[groups]
        tables = calls.by_step(column, column_of_item, len(candidates))
        answers = _answers(calls.pair, (tables[0] * scale[candidates], tables[1]), floor[candidates])
        found = []
        for place, (one, answer) in enumerate(zip(candidates.tolist(), answers, strict=True)):
            if answer != "same":
                answer = answer if left[one] > margin[one] else "unknown"
                side = int(comparison[one] > base[one])
                found.append(Suspect(answer, side, np.flatnonzero(column_of_item == place), float(left[one])))
                self.free[found[-1].items] = False
        return found

    def _merged(self, suspects: list[Suspect]) -> list[Suspect]:
        """One suspect for each caller, since a function is what the user would change."""
        alike: dict[tuple[int, int], list[Suspect]] = defaultdict(list)
        for one in suspects:
            alike[int(self.calls.caller[one.items[0]]) or -1 - int(one.items[0]), one.side].append(one)
        return [
            replace(
                min(some, key=lambda one: one.answer == "unknown"),
                items=np.concatenate([one.items for one in some]),
                left=sum(one.left for one in some),
            )
            for some in alike.values()
        ]

    def _blocking_launches(self) -> list[Suspect]:
        calls, pair = self.calls, self.calls.pair
        items = np.flatnonzero((calls.whole_cause == IdleCause.BLOCKING_LAUNCH) & self.free)
        self.free[items] = False
        device = both(lambda side: pair.sampling.weights[side] @ pair[side].device_wall[pair.sampling.steps[side]])
        share = both(lambda side: calls.own[side][items].sum() / max(device[side], 1))
        side = int(share[1] > share[0])
        return self._by_idle_time(side, items) if share[side] - share[1 - side] > _BLOCKING_SHARE else []

    def _added_waits(self, cost_elsewhere: bool) -> list[Suspect]:
        """Synchronisations that one run makes more often, and in which its host gives up its lead over the device."""
        calls = self.calls
        waits = np.flatnonzero(calls.waits & calls.changed & self.free)
        more = calls.calls[1][waits] - calls.calls[0][waits]
        side = int(more.sum() > 0)
        items = waits[(more > 0) == bool(side)]
        if not cost_elsewhere or not calls.recorded_alike or abs(more.sum()) < 1 / 2:
            return []
        return self._by_idle_time(side, items) if calls.own[side][items].sum() > self.floor else []

    def _by_idle_time(self, side: int, items: np.ndarray) -> list[Suspect]:
        """A wait costs little in itself, but leaves the device idle during the host's other calls."""
        idle = self.free.copy()
        idle[items] = True
        base, comparison = self.calls.by_step("wall", np.where(idle, 0, -1), 1)
        drift = max(self.drift, 0) if side else min(self.drift, 0)
        floor = np.array([max(_SHARED_CALL_FLOOR * self.step, self.floor)])
        answer = _answers(self.calls.pair, (base + drift, comparison), floor)[0]
        if answer != ("faster", "slower")[side]:
            return []
        self.free[items] = False
        return [Suspect(answer, side, items, np.inf)]

    def charged(
        self, suspects: list[Suspect], levels: Levels
    ) -> tuple[list[HostRemainder], dict[IdleCause, Both[float]]]:
        """Charge each suspect the idle time during its calls, and drop those that cost the step nothing.

        A slow call may also use up the host's lead, so that the device waits later, during other calls. So a suspect
        takes, up to the time that it added, whatever idle time the factor and the other suspects leave unexplained.
        """
        calls = self.calls

        def by_cause(side: int, items: np.ndarray) -> np.ndarray:
            rows = calls.rows[side]
            return calls.mean_by(side, rows.cause, rows.wall * np.isin(calls.item[side], items), len(IdleCause))

        rest = np.array(both(lambda side: by_cause(side, np.arange(calls.size))))
        loose = np.array(both(lambda side: by_cause(side, np.flatnonzero(self.free))))
        loose *= np.isin(list(IdleCause), _SPREAD_IDLE)
        remainders = []
        for suspect in suspects:
            side = suspect.side
            times = np.array(both(lambda side, items=suspect.items: by_cause(side, items)))  # type: ignore[misc]
            during = times[side].sum() - times[1 - side].sum()
            unexplained = loose[side].sum() - loose[1 - side].sum() - max(self.drift if side else -self.drift, 0)
            later = min(suspect.left - during, unexplained) if not calls.pair.on_cpu else 0
            taken = loose[side] * later / loose[side].sum() if later > self.floor else 0
            times[side] += taken
            if during + np.sum(taken) > (
                self.floor if suspect.answer != "unknown" else max(self.floor, self._doubt(suspect))
            ):
                loose[side] -= taken
                rest -= times
                totals = float(times[0].sum()), float(times[1].sum())
                remainders.append(HostRemainder(suspect.answer, *named(calls, suspect, levels), totals))
        return remainders, {cause: (float(rest[0, cause]), float(rest[1, cause])) for cause in IdleCause}

    def _doubt(self, suspect: Suspect) -> float:
        """The least cost at which a change that is not shown is still worth the reader's time."""
        return 0 if self.calls.changed[suspect.items].all() else _SHARED_CALL_FLOOR * self.step


def _answers(pair: ProfilePair, tables: Both[np.ndarray], floors: np.ndarray) -> list[Answer]:
    """The estimator's answer for each column of steps."""
    base, comparison = both(lambda side: [tables[side][rows] for rows in pair.sampling.recordings[side]])
    estimated = estimate(base, comparison, floors, error_rate=error_rate_among(len(floors)))
    return [estimated.answer(column) for column in range(len(floors))]
