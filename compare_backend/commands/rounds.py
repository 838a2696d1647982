"""Runs one command, or two that take turns, round after round.

In a round each command is started once, warmed up, timed without the profiler and killed, and leaves a run folder. The
first round also profiles a few steps, so that whatever can fail does so early.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil

from compare_backend.commands.processes import Scratch
from compare_backend.commands.program import Command, CommandError, EndedEarlyError, OutOfTimeError, ProbeTask, Program
from compare_backend.commands.schedule import FEWEST_STEPS, Schedule
from compare_backend.model.command_runs import CommandsRan, WhyApart
from compare_backend.model.frozen import Frozen
from compare_backend.model.progress import Progress

_HOST_MEMORY_MARGIN = 1.5  # times what the first program holds must be free for the second


class Recording(Frozen):
    """What one command left in one round."""

    folder: Path
    step_ns: list[int]  # of the slowest rank
    tensors: Path | None = None  # the folder of another run, whose tensors belong to this one


class Rounds:
    """Runs the rounds within the time limit, and collects each command's `recordings`. A side is a command's index."""

    def __init__(
        self, commands: Sequence[Command], scratch: Scratch, time_limit: float, tensors: bool, progress: Progress
    ) -> None:
        self._commands, self._scratch, self._wants_tensors = commands, scratch, tensors
        self._time_limit, self._progress = time_limit, progress
        self._began = time.monotonic()
        self._deadline = self._began + time_limit
        self._schedule, self._step_kinds = Schedule(), ["auto"] * len(commands)
        self._tensors: dict[int, Path] = {}
        self._markers: dict[int, tuple[bool, str]] = {}
        self.apart: WhyApart | None = None
        self.recordings: list[list[Recording]] = [[] for _ in commands]  # for each command, round by round

    def run(self, most: int, is_enough: Callable[[], bool] = bool) -> CommandsRan:
        """Run up to `most` rounds, until `is_enough()` or the time limit, and return what the report says about them.

        It raises unless the first round succeeds. A later round that the time limit cuts short is dropped.
        """
        out_of_time, seconds = False, 0.0
        while self._rounds_done < most and not (self._rounds_done and is_enough()):
            began = time.monotonic()
            # The first round takes longer than the others will, so it says nothing of whether they fit.
            if out_of_time := self._rounds_done > 1 and seconds > self._seconds_left:
                break
            try:
                recordings = self._round_with_retries()
            except OutOfTimeError:
                if not self._rounds_done:
                    raise
                out_of_time = True
                break
            for side, recording in recordings.items():
                self.recordings[side].append(recording)
            seconds = time.monotonic() - began
        markers = tuple(marker for _, marker in sorted(self._markers.items()))
        return CommandsRan(self._rounds_done, len(self.recordings[0][0].step_ns), markers, self.apart, out_of_time)

    @property
    def _rounds_done(self) -> int:
        return len(self.recordings[0])

    @property
    def _seconds_left(self) -> float:
        return self._began + self._time_limit - time.monotonic()

    def _show_time(self) -> float:
        """Update the progress display, and return the deadline. A program calls this while we wait for it."""
        used = min(1 - self._seconds_left / self._time_limit, 1)
        self._progress(f"Time used, of at most {self._time_limit:g} s", used)
        return self._deadline

    def _round_with_retries(self) -> dict[int, Recording]:
        """Run one round, and start it again with another plan if the first plan does not suit the programs.

        A program that ends too soon is given fewer steps, or another kind of step. Two that fail together are run one
        at a time.
        """
        while True:
            try:
                with ExitStack() as self._running:
                    return self._round()
            except EndedEarlyError as error:
                program, known = error.program, self._schedule.program_steps
                side = next(side for side, command in enumerate(self._commands) if command is program.command)
                steps = min(program.steps_to_its_end, known - 1) if known else program.steps_to_its_end
                if program.other_step_kind and self._step_kinds[side] == "auto":
                    self._step_kinds[side] = program.other_step_kind
                elif steps >= FEWEST_STEPS:
                    self._schedule = Schedule(steps)
                else:
                    raise
            except _FailedTogetherError:
                self.apart, self._schedule = "failed together", Schedule(self._schedule.program_steps)

    def _round(self) -> dict[int, Recording]:
        """Run one round, and return each side's recording. The side that starts alternates from round to round."""
        sides = list(range(len(self._commands)))[:: -1 if self._rounds_done % 2 else 1]
        for side in (side for side in sides if self._wants_tensors and side not in self._tensors):
            self._tensors[side] = self._record_tensors(side)
        first = self._warmed(sides[0])
        if len(sides) > 1 and (second := self._warmed_beside(first, sides[1])):
            try:
                return self._measure({sides[0]: first, sides[1]: second})
            except CommandError as error:
                raise (_FailedTogetherError() if self._may_be_a_clash(error) else error) from None
        recordings = self._measure({sides[0]: first})
        return recordings | self._measure({sides[1]: self._warmed(sides[1])}) if len(sides) > 1 else recordings

    def _may_be_a_clash(self, error: CommandError) -> bool:
        """Whether the error may come from two programs wanting one port, lock or device.

        If the program has a fault of its own, it will fail again when it runs alone.
        """
        return type(error) is CommandError and not self._rounds_done

    def _started(self, side: int, task: ProbeTask, beside_frozen: bool = False) -> Program:
        program = Program(
            self._commands[side], replace(task, step_kind=self._step_kinds[side]), self._scratch, self._show_time
        )
        self._running.callback(program.end)
        program.await_first_report(beside_frozen)
        return program

    def _record_tensors(self, side: int) -> Path:
        """Run a side once just for its tensors, since storing them changes how later steps compile and allocate."""
        program = self._started(side, ProbeTask(tensors=True))
        program.end()
        return program.run_folder

    def _warmed(self, side: int, beside_frozen: bool = False) -> Program:
        """Start a side's program, and run it until it has warmed up."""
        program = self._started(side, ProbeTask(profiles=not self._rounds_done), beside_frozen)
        give_up_warming = time.monotonic() + self._seconds_left / 8
        while not self._schedule.is_warm(program):
            if (
                program.steps > program.last_unsettled_step
                and time.monotonic() > give_up_warming
                and not self._rounds_done
            ):
                break
            program.time_steps(1)
        if not self._rounds_done and (check := program.command.check_imports):
            for answer in program.order("describe").values():
                check(answer["imported"])
        return program

    def _warmed_beside(self, first: Program, side: int) -> Program | None:
        """Start and warm up the second program while `first` is frozen. Return None if the two cannot run at once."""
        if not self._rounds_done and not self.apart:
            if not all(answer["device_has_room"] for answer in first.order("describe").values()):
                self.apart = "device memory"
            elif psutil.virtual_memory().available < _HOST_MEMORY_MARGIN * first.memory_bytes:
                self.apart = "host memory"
        if self.apart:
            return None
        try:
            return self._warmed(side, beside_frozen=True)
        except CommandError as error:
            if not self._may_be_a_clash(error):
                raise
            error.program.end()
            self.apart = "failed together"
            return None

    def _measure(self, programs: dict[int, Program]) -> dict[int, Recording]:
        warm_up, timed = self._take_turns(list(programs.values()))
        name = uuid.uuid4().hex if len(programs) > 1 else None
        return {side: self._save(side, program, warm_up, timed, name) for side, program in programs.items()}

    def _take_turns(self, programs: list[Program]) -> tuple[int, list[int]]:
        """Time the same steps of each program, in turns.

        Returns how many steps were warm-up, and the numbers of the steps that count. If a program compiles again, all
        steps so far become warm-up.
        """
        schedule, first = self._schedule, programs[0]
        warm_up = max(program.steps for program in programs)
        for program in (program for program in programs if program.steps < warm_up):
            program.time_steps(warm_up - program.steps)
        if not schedule.timed:
            schedule.plan(programs, len(self._commands), self._seconds_left)
        timed: list[int] = []
        turns = 0
        while (left := warm_up + schedule.timed - first.steps) > 0:
            start, length = first.steps, schedule.turn_length(self._rounds_done, turns, left)
            for program in programs:
                program.time_steps(length)
            timed += range(start + schedule.lead_in, start + length)
            turns += 1
            if warm_up < max(program.last_unsettled_step for program in programs) <= schedule.longest_warm_up:
                warm_up, timed = first.steps, []
            self._progress("Timed steps of this round", (first.steps - warm_up) / schedule.timed)
        schedule.warm_up = warm_up
        return warm_up, timed

    def _save(self, side: int, program: Program, warm_up: int, timed: list[int], name: str | None) -> Recording:
        """Have the program write its run folder, and end it. `name` pairs the folder with the other side's."""
        step_ns = {rank: [steps[number] for number in timed] for rank, steps in program.step_ns.items()}
        tensors = None if self._rounds_done else self._tensors.get(side)
        if not self._rounds_done:
            self._markers[side] = program.step_marker
        # Writing a long trace may pass the limit, and to give up then would waste all that has been measured.
        self._deadline += self._time_limit
        program.order(
            "save",
            step_ns=step_ns,
            warm_up_ns=max(sum(steps[:warm_up]) for steps in program.step_ns.values()),
            round=name,
            profiled=0 if self._rounds_done else self._schedule.profiled,
            profiler_warm_up=self._schedule.profiler_warm_up,
            with_tensors=_modules_with_tensors(tensors) if tensors else [],
        )
        self._deadline -= self._time_limit
        program.end()
        return Recording(program.run_folder, max(step_ns.values(), key=sum), tensors)


class _FailedTogetherError(Exception):
    """One of two programs failed while they took turns."""


def _modules_with_tensors(folder: Path) -> list[str]:
    lists = (json.loads(path.read_bytes()) for path in sorted(folder.glob("**/modules.json")))
    return [module["name"] for modules in lists for module in modules]
