"""Records a loop that somebody else runs. A step begins where the loop calls the model again after an update."""

import warnings
from contextlib import ExitStack
from pathlib import Path

from torch import nn

from compare_backend.accuracy.dumps.step_facts import CompiledCheck
from compare_backend.model.errors import InputError
from compare_backend.recording.hooked_pass import HookedPass
from compare_backend.recording.interception import before_calls_of, is_recomputing
from compare_backend.recording.recorder import Plan
from compare_backend.recording.run_writer import RunWriter
from compare_backend.recording.timed_pass import TimedPass
from compare_backend.recording.updates import UpdateSign

_USER_FRAME = 3


class LoopRecorder:
    def __init__(self, model: nn.Module, out_dir: Path, plan: Plan) -> None:
        self.run, self._plan = RunWriter(model, out_dir, profiles=plan.steps > 0), plan
        self._hooked = HookedPass(self.run.modules, plan.max_elements)
        self._staging, self._following, self._hooks = ExitStack(), ExitStack(), ExitStack()
        self._timed: TimedPass | None = None
        self._timed_steps = self._depth = 0
        self._updates = UpdateSign()
        self._done = False

    def start(self) -> None:
        with ExitStack() as undo:
            undo.enter_context(self._staging).enter_context(self.run.staged())
            undo.enter_context(self._hooks).enter_context(self._hooked.watching(self._follow))
            undo.pop_all()

    def stop(self, error: BaseException | None) -> None:
        if self._done:
            return
        if error is not None:
            if self._timed:
                self._timed.abandon()
            for stack in (self._hooks, self._following, self._staging):  # the earlier recording stays
                stack.__exit__(type(error), error, error.__traceback__)
            return
        with self._staging, self._following:
            if self._timed is None:
                self._end_first_step()
                if not self._hooked.facts.outer_calls:
                    raise InputError("the block called neither the model nor any of its submodules")
            self._save_what_was_timed()

    def _save_what_was_timed(self) -> None:
        """The last step is cut by the block's end, and so holds whatever the loop did to wind up."""
        wanted = 1 + self._plan.warmup + self._plan.steps
        ran = self._timed_steps + 2 if self._timed else 1
        if self._timed and self._timed_steps >= self._plan.warmup:
            self._timed.synchronize()
            self.run.save_trace(self._timed, self._hooked)
        elif self._timed:
            self._timed.abandon()
        if self._plan.steps and ran < wanted:
            kept = "fewer steps are timed" if ran > 1 + self._plan.warmup else "only tensors are recorded"
            message = f"the loop ran {ran} of the {wanted} steps that were to be recorded, so {kept}"
            warnings.warn(message, stacklevel=_USER_FRAME + 1)

    def _follow(self, entry: nn.Module) -> None:
        self._following.enter_context(before_calls_of(entry, self._before_call, self._after_call))

    def _before_call(self) -> None:
        self._depth += 1
        if self._depth > 1 or self._hooked.open or is_recomputing():
            return
        if self._timed is None:
            if self._hooked.is_complete:
                self._start_timing()
        elif not self._hooked.trained or self._updates.happened:
            self._updates.reset()
            self._timed.end_step()
            self._timed_steps += 1
            if self._timed_steps == self._timed.all_steps:
                self.run.save_trace(self._timed, self._hooked)
                self._finish()

    def _after_call(self) -> None:
        self._depth -= 1

    def _start_timing(self) -> None:
        self._end_first_step()
        if not self._plan.steps:
            self._finish()
            return
        self._updates.begin(self.run.modules, self._following)
        self._timed = self.run.timed_pass(self._plan.steps, self._plan.warmup)
        self._timed.start()

    def _end_first_step(self) -> None:
        self._hooks.close()
        if self._hooked.compiled:
            self._hooked.facts.compiled = CompiledCheck(unchecked="loop not owned")
        self.run.save_tensors(self._hooked)

    def _finish(self) -> None:
        """The folder is complete from here on, however long the loop still runs."""
        self._done = True
        self._following.close()
        self._staging.close()
