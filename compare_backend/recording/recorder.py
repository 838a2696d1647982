"""The work behind `record()`: it calls the user's step function, and writes the run folder.

Isolation and the check of compiled code need further calls. Those come after the recorded steps, so that they cannot
disturb them.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.dumps.step_facts import Isolation
from compare_backend.model.errors import InputError
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.portable.model_memory import save_model_memory
from compare_backend.recording.portable.run_folder import RecordingError
from compare_backend.recording.portable.run_writer import RunWriter
from compare_backend.recording.recorded_steps import Plan, RecordedSteps
from compare_backend.recording.rerunning.compiled_check import check_compiled
from compare_backend.recording.rerunning.isolation import IsolationBase, Isolator, open_base
from compare_backend.recording.rerunning.model_state import ModelState, without_training
from compare_backend.recording.seeding import seeded
from compare_backend.recording.watching.interception import around_outer_calls
from compare_backend.recording.watching.watched_step import WatchedStep

_USER_FRAME = 5  # the stack level of record()'s caller, for warnings


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn a `RecordingError` into an `InputError`, which the files of `portable/` cannot import."""
    try:
        yield
    except RecordingError as error:
        raise InputError(str(error)) from error


def record_run(model: nn.Module, step: Callable[[], object], out_dir: Path, plan: Plan) -> Path:
    """Record `step` as the plan says, and return this rank's run folder."""
    with as_input_errors():
        run = RunWriter(model, out_dir, profiles=plan.steps > 0)
        base = _open_base(run, plan.against, plan) if isinstance(plan.against, Path) else plan.against
        with run.staged(), seeded(run.accelerators):
            steps = RecordedSteps(run, plan, base.max_elements if base else plan.max_elements)
            at_start, watched = _run_steps(run, steps, step, plan, base), steps.watched
            if base and at_start and watched.facts.outer_calls:
                with without_training(run.modules, watched.trained):
                    watched.facts.isolation = _isolate(run, step, base, at_start, watched)
            del at_start
            if plan.steps and watched.compiled:
                _profile_eager_step(run, step, watched)
            if watched.compiled:
                watched.facts.compiled = check_compiled(run.modules, watched, step, run.accelerators)
            steps.save_facts()
    return run.folder


def _run_steps(
    run: RunWriter, steps: RecordedSteps, step: Callable[[], object], plan: Plan, base: IsolationBase | None
) -> ModelState | None:
    """Run the planned steps. Return the model's state from before the watched step, if isolation will need it."""

    def note_inputs(_module: nn.Module, proceed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():  # a step that is compiled whole must stay one graph
            steps.curves.note_inputs(args, kwargs)
        return proceed(*args, **kwargs)

    at_start = None
    with ExitStack() as training:
        training.callback(steps.abandon)
        training.enter_context(steps.curves.watching())
        following = training.enter_context(ExitStack())
        following.enter_context(around_outer_calls(run.modules.values(), note_inputs))
        while steps.number < plan.needed_steps:
            is_watched = steps.number == plan.tensors_at
            if is_watched and base:
                at_start = ModelState(run.modules, any(key.role is TensorRole.GRADIENT for key in base.dump.records))
            steps.begin_step()
            result = step()
            if is_watched and plan.returns_logits:
                steps.watched.outer.step_returned(result)
            del result
            steps.end_step()
            if is_watched:
                _check_calls(steps.watched, may_replay_graph=bool(run.accelerators and plan.steps))
            if not steps.curves.steps:  # inference has no curves
                following.close()
        _run_unprofiled(steps, step, plan)
        steps.finish()
    return at_start


def _run_unprofiled(steps: RecordedSteps, step: Callable[[], object], plan: Plan) -> None:
    """Time steps without the profiler. Their number is fixed, since all ranks of a job must make the same calls."""
    while plan.unprofiled and steps.number <= plan.profiled.stop + plan.unprofiled:
        steps.begin_step()
        try:
            step()
        except Exception as error:  # it may have run out of batches, and the trace and the tensors are worth keeping
            steps.abandon()
            problem = f"step() raised {error!r:.200} in call {steps.number + 1}"
            warnings.warn(f"{problem}, so fewer steps are timed without the profiler", stacklevel=_USER_FRAME)
            return
        steps.end_step()


def _open_base(run: RunWriter, against: Path, plan: Plan) -> IsolationBase:
    """Open this rank's part of the run given as `against`, and refuse it if it does not fit the plan."""
    folder = run.of_rank(against) if run.of_rank(against).is_dir() else against
    if folder.resolve() == run.folder.resolve():
        raise InputError(f"{against}: `against` and `out_dir` are the same folder, so the base would be replaced")
    base = open_base(folder)
    if base.dump.step and (stored := base.dump.step.facts.step) != plan.tensors_at:
        raise InputError(f"{against}: holds the tensors of step {stored}, so pass tensors_at={stored}")
    return base


def _isolate(
    run: RunWriter, step: Callable[[], object], base: IsolationBase, at_start: ModelState, watched: WatchedStep
) -> Isolation:
    """Repeat the watched step on the base's tensors, and measure each module's own error and its effect."""
    with ExitStack() as files:
        isolator = Isolator(base, run.staging, run.modules, files)
        at_start.restore()
        with seeded(run.accelerators):
            isolation = isolator.run(step)
        if run.ranks == 1:  # a backward pass of our own would leave other ranks waiting in a collective
            at_start.restore()
            with seeded(run.accelerators):
                isolation.effects = isolator.effects(bool(watched.facts.outer_calls[0].top))
    return isolation


def _profile_eager_step(run: RunWriter, step: Callable[[], object], watched: WatchedStep) -> None:
    """Profile one eager step into `eager/`. Its trace tells which modules the compiled kernels belong to."""
    profiled = run.profiled_steps(1, 1, "eager")
    with run_eagerly(run.modules.values()):
        profiled.start()
        try:
            for _ in range(profiled.all_steps):
                step()
                profiled.end_step()
        except BaseException:
            profiled.abandon()
            raise
        run.save_trace(profiled, watched.called.values())
    if not profiled.failure:
        save_model_memory(run.model, profiled.folder)


def _check_calls(watched: WatchedStep, may_replay_graph: bool) -> None:
    """Raise if the step never called the model, or only warn if it may have replayed a device graph instead."""
    if not watched.facts.outer_calls:
        problem = "step() called neither the model nor any of its submodules"
        if not may_replay_graph:
            raise InputError(f"{problem}; pass the model that step() runs")
        advice = "if it replays a graph, also record an eager step and give that run as --module_source"
        warnings.warn(f"{problem}, so only timing is recorded; {advice}", stacklevel=_USER_FRAME)
