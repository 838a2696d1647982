"""Records a loop that somebody else runs. A step begins where the loop calls the model again after an update."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import nn

from compare_backend.accuracy.dumps.step_facts import CompiledCheck
from compare_backend.model.errors import InputError
from compare_backend.recording.hooked_pass import HookedPass
from compare_backend.recording.interception import around_calls_of, is_recomputing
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
        self._timed_steps = 0
        self._updates = UpdateSign()
        self._expects_update = self._in_call = self._done = False

    def start(self) -> None:
        with ExitStack() as undo:
            undo.enter_context(self._staging).enter_context(self.run.staged())
            undo.enter_context(self._hooks).enter_context(self._hooked.watching(self._before_first_step_ends))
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

    def _before_first_step_ends(
        self, module: nn.Module, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        hooked = self._hooked
        if hooked.open or is_recomputing() or not hooked.is_complete:
            return proceed(*args, **kwargs)
        self._end_first_step()
        if self._plan.steps:
            self._updates.begin(self.run.modules, self._following)
            self._following.enter_context(around_calls_of([module], self._after_first_step))
            self._timed = self.run.timed_pass(self._plan.steps, self._plan.warmup)
            self._timed.start()
            self._expects_update = True
        else:
            self._finish()
        return nn.Module._wrapped_call_impl(module, *args, **kwargs)

    def _end_first_step(self) -> None:
        self._hooks.close()
        if self._hooked.compiled:
            self._hooked.facts.compiled = CompiledCheck(unchecked="loop not owned")
        self.run.save_tensors(self._hooked)

    def _after_first_step(
        self, _module: nn.Module, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        assert self._timed
        if self._in_call or is_recomputing():
            return proceed(*args, **kwargs)
        if not self._expects_update or self._updates.happened:
            self._updates.reset()
            self._timed.end_step()
            self._timed_steps += 1
            if self._timed_steps == self._timed.all_steps:
                self.run.save_trace(self._timed, self._hooked)
                self._finish()
        self._expects_update, self._in_call = self._hooked.trained, True
        try:
            return proceed(*args, **kwargs)
        finally:
            self._in_call = False

    def _finish(self) -> None:
        """The folder is complete from here on, however long the loop still runs."""
        self._done = True
        self._following.close()
        self._staging.close()
