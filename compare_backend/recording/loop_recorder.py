"""Records a loop that somebody else runs. A step begins where the loop calls the model again after an update."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch import nn

from compare_backend.accuracy.dumps.step_facts import CompiledCheck
from compare_backend.model.errors import InputError
from compare_backend.recording.portable.run_writer import RunWriter
from compare_backend.recording.portable.training_events import UpdateSign, is_recomputing
from compare_backend.recording.recorded_steps import Plan, RecordedSteps
from compare_backend.recording.recorder import as_input_errors
from compare_backend.recording.watching.interception import around_outer_calls
from compare_backend.recording.watching.keys import tensors_in

_USER_FRAME = 4  # the stack level of the `with` block, for warnings


class _StartOver(Exception):
    """Passed to the staging folder's context as its error, so that what was recorded so far is thrown away."""


class LoopRecorder:
    """The work behind `Recorder`. It intercepts the model's calls between `start()` and `stop()` to find the steps."""

    def __init__(self, model: nn.Module, out_dir: Path, plan: Plan) -> None:
        with as_input_errors():
            self.run, self._plan = RunWriter(model, out_dir, profiles=plan.steps > 0), plan
        self._staging, self._collecting, self._following = ExitStack(), ExitStack(), ExitStack()
        self._updates = UpdateSign()
        self._was_called = self._trains = self._has_used_gradients = self._is_published = False
        self.every_call_is_a_step = False  # for a caller that knows that no optimizer will end one
        self.when_enough: Callable[[], None] | None = None
        """If set, it is called between two steps, with the folder complete, once only the curves could still grow."""

    def start(self) -> None:
        with ExitStack() as undo:
            undo.push(self._drop)
            self._begin_recording()
            undo.enter_context(self._following)
            self._following.enter_context(around_outer_calls(self.run.modules.values(), self._around_call))
            undo.pop_all()

    def stop(self, error: BaseException | None) -> None:
        """Finish the recording.

        If the loop raised `error` before ours was complete, an earlier recording is left in place.
        """
        with as_input_errors(), self._following:
            if error is not None and not self._is_published:
                self._drop(type(error), error, error.__traceback__)
                return
            with self._staging, self._collecting:
                if not self._was_called:
                    raise InputError("the block called neither the model nor any of its submodules")
                if error is not None:
                    with suppress(RuntimeError):  # a broken device must not hide the loop's own error
                        self._steps.finish()
                    return
                self._note_compiled_code()
                self._steps.finish()
                self._check_length()

    def _begin_recording(self) -> None:
        with as_input_errors():
            self._staging.enter_context(self.run.staged())
        self._is_published = False
        self._steps = RecordedSteps(self.run, self._plan, self._plan.max_elements)
        self._collecting.enter_context(self._steps.curves.watching())
        self._collecting.callback(self._steps.abandon)
        self._steps.begin_step()

    def _drop(self, *error: Any) -> None:
        self._collecting.close()
        self._staging.__exit__(*error)

    def _around_call(self, entry: nn.Module, proceed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._before_call(entry, args, kwargs)
        result = proceed(*args, **kwargs)
        if not self._trains and torch.is_grad_enabled():
            self._after_call(result)
        return result

    @torch._dynamo.disable
    def _before_call(self, entry: nn.Module, args: Any, kwargs: Any) -> None:
        """Decide whether this call of the model begins a new step, or belongs to the step in progress."""
        if self._steps.watched.open or is_recomputing():
            return
        if not self._was_called:
            self._was_called = True
            self._updates.begin(self.run.modules, self._following)
        elif not self._has_used_gradients and _is_training_call(entry):
            # What came before was an evaluation, and the steps that are wanted begin only now.
            self._drop(_StartOver, _StartOver(), None)
            self._begin_recording()
        elif (
            self.every_call_is_a_step or self._updates.happened or not (self._trains or self._steps.curves.saw_backward)
        ):
            self._updates.reset()
            self._next_step()
        self._steps.curves.note_inputs(args, kwargs)

    @torch._dynamo.disable
    def _after_call(self, result: object) -> None:
        self._trains = any(tensor.requires_grad for tensor in tensors_in(result).values())
        self._has_used_gradients = True

    def _next_step(self) -> None:
        """End a step and begin the next. Put the folder in place as soon as it has the tensors and the trace."""
        self._note_compiled_code()
        with as_input_errors():
            self._steps.end_step()
        if self._is_published:
            self._steps.curves.append_to(self.run.folder)
        elif self._steps.number >= self._plan.needed_steps:
            self._staging.close()  # the folder can be compared from here on, however long the loop still runs
            self._is_published = True
        if self.when_enough and self._steps.has_enough:
            self._steps.curves.save(self.run.folder)
            self.when_enough()
        self._steps.begin_step()

    def _note_compiled_code(self) -> None:
        """Note that compiled code went unchecked, since checking it means repeating a step, which a loop cannot do."""
        if self._steps.watched.compiled:
            self._steps.watched.facts.compiled = CompiledCheck(unchecked="loop not owned")

    def _check_length(self) -> None:
        """Warn if the loop ended before the tensors and the trace were complete."""
        plan, ran = self._plan, self._steps.number
        if ran < plan.needed_steps:
            if not self._steps.has_tensors:
                kept = f"step {plan.tensors_at}'s tensors are not recorded"
            else:
                kept = "fewer steps are timed" if ran > plan.profiled.start else "only tensors are recorded"
            message = f"the loop ran {ran} of the {plan.needed_steps} steps that were to be recorded, so {kept}"
            warnings.warn(message, stacklevel=_USER_FRAME)


def _is_training_call(entry: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in entry.parameters())
