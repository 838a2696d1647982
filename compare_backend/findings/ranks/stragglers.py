"""Finds the ranks of one job that the others wait for, step by step, and what those were doing meanwhile.

A rank is late in a step if it spends longer than the others outside collectives, and the others spend that time in
collectives. Only durations are compared, so the ranks' clocks need not agree.
"""

from __future__ import annotations

from collections import Counter
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from compare_backend.findings.host.callers import idle_by_caller
from compare_backend.findings.host.paired_calls import without_counters
from compare_backend.model.columns import Interner, group
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Kind
from compare_backend.profiles.profile import IdleCause, Profile

LEAST_DELAY = 0.05  # of the step; as for a host call that both of two runs make
_LEAST_UNNAMED_DELAY = 0.1  # of the step; where it has no one rank and no one cause, some is always lost to jitter
_STEADY = 0.75  # of the job's delay; a rank with less is not the one to look at
_EXPLAINS = 0.5  # of the delay; a function or a cause is named if it has more
_KEPT = 24  # occupations of each rank, so that a large job stays small; the rest are summed by cause

DelayCause = IdleCause | Literal["compute", "between_steps"]


class Occupation(NamedTuple):
    """What a rank spends time on outside its collectives."""

    cause: DelayCause
    name: str = ""  # a Python frame, a range or an operator


class Straggling(Notice, frozen=True):
    ranks: tuple[int, ...]  # none if the late rank changes from step to step
    delay: float  # nanoseconds that the others wait in the mean step
    steps: int  # in which they wait
    of: int
    occupation: Occupation | None  # what the late rank did meanwhile, if one thing stands out


class RankSteps(Frozen):
    """The small part of one rank's profile that is needed to tell which rank is late."""

    keys: np.ndarray  # of the recording and the step's number
    waiting: np.ndarray  # in collectives, with nothing else to do
    occupations: list[Occupation]
    times: np.ndarray  # steps x occupations; the rest of each step

    @classmethod
    def of(cls, profile: Profile) -> RankSteps:
        steps, costs, known = profile.steps, profile.costs, Interner(Occupation("between_steps"))
        computes = costs.take((profile.sites.kind != Kind.COMMUNICATION)[costs.site] & (costs.step >= 0))
        operator = np.where(profile.sites.operator > 0, profile.sites.operator, profile.sites.type)[computes.site]
        idle_step, cause, name, wall = idle_by_caller(profile)
        rows, first = group(cause, name)
        names = profile.text[name[first]].tolist()
        of_idle = known.ids(map(Occupation, map(IdleCause, cause[first].tolist()), map(without_counters, names)))
        occupation = np.concatenate(
            [
                np.zeros(len(steps), np.int64),
                profile.map_text(operator, lambda name: known.id(Occupation("compute", name)), np.int64),
                of_idle[rows],
            ]
        )
        step = np.concatenate([np.arange(len(steps)), computes.step, idle_step])
        time = np.concatenate([steps.pause_before, computes.wall, wall]) * steps.typical[step]
        largest = set(np.argsort(-np.bincount(occupation, time), kind="stable")[:_KEPT].tolist())
        kept = Interner[Occupation]()
        column = kept.ids(one if row in largest else Occupation(one.cause) for row, one in enumerate(known.values()))
        times = np.bincount(step * len(kept) + column[occupation], time, len(steps) * len(kept))
        keys = steps.recording.astype(np.int64) << 32 | (steps.number + 1)
        rows = np.flatnonzero(steps.typical)
        rows = rows[np.unique(keys[rows], return_index=True)[1]]
        waiting = steps.duration - profile.device_wall - profile.idle_wall
        return cls(keys[rows], waiting[rows], list(kept.values()), times.reshape(len(steps), -1)[rows])


class Lateness:
    """Measures how long each rank holds up the others, in the steps that all ranks recorded."""

    def __init__(self, ranks: dict[int, RankSteps]) -> None:
        self._ranks = {rank: one for rank, one in sorted(ranks.items()) if one.waiting.any()}
        every = list(self._ranks.values())
        keys = reduce(np.intersect1d, (one.keys for one in every)) if len(every) > 1 else np.empty(0, np.int64)
        self._rows = [np.searchsorted(one.keys, keys) for one in every]
        self._late = np.zeros((len(every), len(keys)))
        self.delay = self.step_time = 0.0
        if not len(keys):
            return
        own = np.array([one.times[rows].sum(axis=1) for one, rows in zip(every, self._rows, strict=True)])
        waiting = np.array([one.waiting[rows] for one, rows in zip(every, self._rows, strict=True)])
        # Quartiles stand for "the others", so that half of the ranks may be late, and one may be early.
        self._prompt = np.argsort(own, axis=0, kind="stable")[len(every) // 4]
        longer = np.maximum(own - own[self._prompt, np.arange(len(keys))], 0)
        awaited = np.maximum(np.sort(waiting, axis=0)[-1 - len(every) // 4] - waiting, 0)
        self._late = np.minimum(longer, awaited)
        # What follows a step's last collective holds the others up in the next step.
        carried = np.minimum((longer - self._late)[:, :-1], (awaited - self._late)[:, 1:])
        self._late[:, :-1] += carried * (np.diff(keys) == 1)
        self.delay, self.step_time = float(self._late.max(axis=0).mean()), float((own + waiting).mean())

    def straggling(self) -> Straggling | None:
        if self.delay <= LEAST_DELAY * self.step_time:
            return None
        delays, occupation = self._late.max(axis=0), self._occupation()
        steady = np.array(list(self._ranks))[self._late.mean(axis=1) >= _STEADY * self.delay]
        if not (len(steady) or occupation or self.delay > _LEAST_UNNAMED_DELAY * self.step_time):
            return None
        steps = int((delays > self.delay / 3).sum())
        return Straggling(tuple(steady.tolist()), self.delay, steps, len(delays), occupation)

    def _occupation(self) -> Occupation | None:
        """Find what the latest rank of each step did for longer than a prompt one, if it explains most of the delay."""
        every, excess = list(self._ranks.values()), Counter[Occupation]()
        for step, latest in enumerate(self._late.argmax(axis=0).tolist()):
            late, prompt = (
                Counter(dict(zip(every[rank].occupations, every[rank].times[self._rows[rank][step]], strict=True)))
                for rank in (latest, self._prompt[step])
            )
            late.subtract(prompt)
            share = self._late[latest, step] / max(late.total(), 1)
            excess.update({occupation: time * share for occupation, time in late.items()})
        by_cause = Counter[Occupation]()
        for occupation, time in excess.items():
            by_cause[Occupation(occupation.cause)] += time
        leading = (sums.most_common(1)[0] for sums in (excess, by_cause))
        return next((one for one, time in leading if time > _EXPLAINS * self.delay * len(self._prompt)), None)
