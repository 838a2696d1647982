"""Decides what each step of a recording is used for, whether `record()` calls the step or a loop runs it.

One step is watched for its tensors. The steps after the first warm up, are profiled, and are then timed without the
profiler. They are timed last so that a short loop still gives a trace. Training curves are collected throughout.
"""

import gc
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from compare_backend.accuracy.dumps import step_facts
from compare_backend.model.frozen import Frozen
from compare_backend.recording.portable.curves import CurveCollector
from compare_backend.recording.portable.model_memory import save_model_memory
from compare_backend.recording.portable.profiled_steps import ProfiledSteps
from compare_backend.recording.portable.run_writer import RunWriter
from compare_backend.recording.portable.settings import read_settings
from compare_backend.recording.portable.step_times import StepTimer, write_step_times
from compare_backend.recording.watching.updates import UpdateWatch
from compare_backend.recording.watching.watched_step import WatchedStep

if TYPE_CHECKING:
    from compare_backend.recording.rerunning.isolation import IsolationBase

_STEPS_TO_MOVE = 16  # a GradScaler starts at 2**16 and halves at each step that it skips


class Plan(Frozen):
    """Says which steps of a recording are watched for tensors, warm up, are profiled and are timed."""

    steps: int
    warmup: int
    max_elements: int | None
    against: "Path | IsolationBase | None" = None
    returns_logits: bool = False  # whatever tensor the step returns is known to be logits
    tensors_at: int = 0
    unprofiled: int = 0  # how many steps to time without the profiler

    @property
    def warming(self) -> range:
        """The numbers of the warm-up steps. They follow the watched step, unless that comes after the profiled ones."""
        first = self.tensors_at + 1 if self.tensors_at <= self.warmup + self.steps else 1
        return range(first, first + (self.warmup if self.steps else 0))

    @property
    def profiled(self) -> range:
        return range(self.warming.stop, self.warming.stop + self.steps)

    @property
    def needed_steps(self) -> int:
        """How many steps give the tensors and the trace."""
        return max(self.tensors_at + 1, self.profiled.stop if self.steps else 0)


class RecordedSteps:
    """Switches on the watching, the profiler or the timer around each step, as the plan says, and saves the results.

    Call `begin_step()` and `end_step()` around each step. Then call `finish()`, or `abandon()` if a step failed.
    """

    def __init__(self, run: RunWriter, plan: Plan, max_elements: int | None) -> None:
        self._run, self._plan = run, plan
        self.number = 0  # of the step in progress, or else of the next one
        self.watched = WatchedStep(run.modules, max_elements)
        self.has_tensors = self._is_open = self._has_times = False
        self._timer = StepTimer([])
        self.curves = CurveCollector(run.model, lambda: self._timer.aside())
        self._profiled: ProfiledSteps | None = None
        self._hooks = ExitStack()
        self._update: UpdateWatch | None = None
        self._awaits_update = False
        self._warm_up_ns = self._began_ns = 0

    @property
    def has_enough(self) -> bool:
        """Whether the tensors, the trace and the step times are complete, so that only the curves could still grow."""
        return self.number >= self._plan.needed_steps and len(self._timer) >= self._plan.unprofiled

    def begin_step(self) -> None:
        plan, number, self._is_open = self._plan, self.number, True
        self.curves.profiled = number in plan.profiled
        if plan.steps and number == plan.warming.start:
            gc.collect()  # what the watched step left in reference cycles would add to the memory's peak
            self._profiled = self._run.profiled_steps(plan.steps, plan.warmup)
            self._profiled.start()
        if number == plan.tensors_at:
            self._hooks.enter_context(self.watched.watching())
        elif self._awaits_update and number not in plan.profiled and number <= plan.tensors_at + _STEPS_TO_MOVE:
            self._update = UpdateWatch()
            self._update.begin(self._run.modules, self._hooks)
        elif self._is_timed(number):
            if not len(self._timer):
                self._timer = StepTimer(self._run.accelerators)
            self._timer.begin_step()
        self._began_ns = time.perf_counter_ns()

    def end_step(self) -> None:
        self._timer.end_step()
        if self.number < self._plan.profiled.start and self.number != self._plan.tensors_at:
            self._warm_up_ns += time.perf_counter_ns() - self._began_ns
        self._end_watching()
        if self._profiled:
            self._profiled.end_step()
            if self.number + 1 == self._plan.profiled.stop:
                self._save_trace()
        self.number += 1
        if self._plan.unprofiled and len(self._timer) == self._plan.unprofiled:
            self._save_times()

    def finish(self) -> None:
        """Save what has been recorded.

        A step that is still open is not timed, since it includes the loop's winding up.
        """
        if self._is_open:
            self._timer.drop_step()
            self._end_watching()
            self.number += 1
        if self._profiled and self.number > self._plan.profiled.start:
            self._profiled.synchronize()
            self._save_trace()
        self.abandon()
        self._save_times()
        self.curves.save(self._run.staging)

    def abandon(self) -> None:
        """Take our hooks off and stop the profiler. The step in progress leaves nothing."""
        self._hooks.close()
        self._update, self._is_open = None, False
        self._timer.drop_step()
        if self._profiled:
            self._profiled.abandon()
            self._profiled = None

    def save_facts(self) -> None:
        """Write what is known of the watched step besides its tensors, such as the optimizer's settings."""
        if (self._run.staging / "tensors").is_dir():
            folder = self._run.staging / step_facts.FOLDER
            folder.mkdir(exist_ok=True)
            (folder / step_facts.FACTS).write_bytes(msgspec.json.encode(self.watched.facts))

    def _is_timed(self, number: int) -> bool:
        """Whether to time this step without the profiler.

        The steps right after the trace and after the watched step are left out, because they find cold caches and a
        loader that has fetched ahead.
        """
        plan = self._plan
        settled = number > plan.profiled.stop and number != plan.tensors_at + 1
        return settled and len(self._timer) < plan.unprofiled

    def _end_watching(self) -> None:
        """Remove the step's hooks, and save what they saw.

        If the watched step did not move the weights, the first later step that does supplies the update.
        """
        self._hooks.close()
        self._is_open = False
        self.curves.end_step()
        facts, update, self._update = self.watched.facts, self._update, None
        if self.number == self._plan.tensors_at:
            self.watched.save(self._run.staging)
            facts.ranks, facts.step, self.has_tensors = self._run.ranks, self.number, True
            self._awaits_update = self.watched.update_was_idle
            self._run.save_modules(self.watched.called.values())
            self.save_facts()
        elif update and update.save(self._run.staging, only_if_moved=True):
            facts.groups, facts.update_step, self._awaits_update = update.groups, self.number, False
            self.save_facts()

    def _save_trace(self) -> None:
        assert self._profiled is not None
        profiled, self._profiled = self._profiled, None
        expects_tensors = not self.has_tensors or (self._run.staging / "tensors").is_dir()
        self._run.save_trace(profiled, self.watched.called.values(), expects_tensors)
        if not profiled.failure:
            save_model_memory(self._run.model, profiled.folder)

    def _save_times(self) -> None:
        if len(self._timer) and not self._has_times:
            settings = read_settings(self._run.accelerators)
            write_step_times(self._run.staging, self._timer.step_ns(), self._warm_up_ns, settings)
            self._has_times = True
