"""Plans how many steps of a program warm up, are timed and are profiled, and how many steps make a turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from compare_backend.commands.program import Program

FEWEST_STEPS = 6  # one to warm up, two timed, one to warm the profiler, and two profiled
_LONGEST_WARM_UP = 64  # steps; a program that still compiles after these does so as a part of its work
_SETTLED = 0.9  # warm-up is over once two steps are no faster than this share of the two before
_RECORDED_STEPS = 20  # timed if there is only one command, as many as record() times
_MOST_TIMED_STEPS = 500  # in a round of two commands
_TIMED_SECONDS = 0.75  # for each side in a round. More gains little, since each process has its own speed.
# Logging commonly recurs after so many steps. A round times whole periods, of the longest kind that fits the seconds.
_PERIODS, _LONGEST_PERIOD_SECONDS = (10, 50, 100), 5
_TIMED_STEPS_IF_SLOW = 3
_TURN_SECONDS = 0.02  # the shortest turn; a hand-over takes under a millisecond, but leaves the caches cold
_PROFILED_STEPS, _PROFILED_STEPS_IF_SLOW, _MOST_PROFILED_STEPS = 5, 3, 16


@dataclass
class Schedule:
    """The counts of steps. Both sides and all rounds follow one schedule, so that they time the same batches."""

    program_steps: int | None = None  # how many steps the program has, once it has run out of them
    warm_up: int = 0
    timed: int = 0  # including the lead-in of each turn; 0 until `plan` has been called
    profiled: int = 0
    profiler_warm_up: int = 1
    turn: int = 1  # steps that one side runs before the other takes over
    lead_in: int = 0  # steps at the start of each turn that are not counted

    @property
    def longest_warm_up(self) -> int:
        return min(_LONGEST_WARM_UP, max(1, self.program_steps // 4)) if self.program_steps else _LONGEST_WARM_UP

    def is_warm(self, program: Program) -> bool:
        """Whether compiling is over, the loader has used up what it fetched meanwhile, and steps get no faster."""
        if program.steps >= self.longest_warm_up:
            return True
        steps = program.step_ns[min(program.step_ns)][program.last_unsettled_step :]
        if self.timed:
            return program.steps >= self.warm_up and bool(steps)
        return len(steps) >= 4 + 2 * program.loader_workers and min(steps[-2:]) >= _SETTLED * min(steps[-4:-2])

    def plan(self, programs: Sequence[Program], sides: int, seconds_left: float) -> None:
        """Set the counts from the speed of the warmed-up programs, so that a round fits well into the time left."""
        workers = max(program.loader_workers for program in programs)
        step = max(_step_seconds(program) for program in programs)
        affordable = max(_TIMED_STEPS_IF_SLOW, int(seconds_left / (8 * sides) / step))
        # Workers deliver their batches together, so a slow loader stalls only one step in as many as there are workers.
        profiled = min(max(_PROFILED_STEPS, 3 * workers), _MOST_PROFILED_STEPS)
        self.profiled = min(profiled, max(_PROFILED_STEPS_IF_SLOW, affordable // 2))
        self.profiler_warm_up = 1 + min(workers, affordable // 4)
        wanted = _steps_in_a_round(programs, step) if sides > 1 else _RECORDED_STEPS
        self.timed = min(max(wanted, 10 * workers), affordable)
        if self.program_steps:
            self.profiled = min(self.profiled, max(2, self.program_steps // 4))
            self.profiler_warm_up = min(self.profiler_warm_up, max(1, self.program_steps // 8))
            self.timed = min(
                self.timed, self.program_steps - self.longest_warm_up - self.profiler_warm_up - self.profiled
            )
        # After a hand-over the device's queue is empty, and each worker has finished whatever read it was waiting for.
        works_ahead = any(program.works_ahead for program in programs)
        self.lead_in = min(max(workers, works_ahead), self.timed // 3)
        self.turn = max(math.ceil(_TURN_SECONDS / step), 5 * self.lead_in) if len(programs) > 1 else self.timed

    def turn_length(self, round_number: int, turn_number: int, steps_left: int) -> int:
        """The number of steps in the next turn.

        Work that recurs must not always fall into a lead-in, where it is not counted. So turns with a lead-in vary in
        length, and each round's first turn shifts the later ones to other steps.
        """
        length = self.turn
        if self.lead_in:
            length += turn_number % 3 if turn_number else round_number % 5 * self.lead_in
        return steps_left if steps_left < length + 2 * self.lead_in else length


def _steps_in_a_round(programs: Sequence[Program], step_seconds: float) -> int:
    """How many steps two commands should time. A slow start is worth more steps, since each round pays for it."""
    seconds = max(_TIMED_SECONDS, *(program.start_seconds / 4 for program in programs))
    period = max((one for one in _PERIODS if one * step_seconds <= _LONGEST_PERIOD_SECONDS), default=_PERIODS[0])
    return min(period * max(1, round(seconds / step_seconds / period)), _MOST_TIMED_STEPS)


def _step_seconds(program: Program) -> float:
    """Estimate a step's time from the latest steps, leaving out the very first."""
    steps = program.step_ns[min(program.step_ns)]
    return max(fmean(steps[-max(2, program.loader_workers) :][-max(1, len(steps) - 1) :]), 1) / 1e9
