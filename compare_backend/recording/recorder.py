"""Records a step that can be called: the hooked pass, isolation, the timed pass, then what compiled code needs."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from compare_backend.accuracy.dumps.dump import Role
from compare_backend.accuracy.dumps.step_facts import Isolation
from compare_backend.model.errors import InputError
from compare_backend.recording.compiled_check import check_compiled
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.hooked_pass import HookedPass
from compare_backend.recording.isolation import Base, Isolator, open_base
from compare_backend.recording.model_state import ModelState, without_training
from compare_backend.recording.run_writer import RunWriter
from compare_backend.recording.seeding import seeded
from compare_backend.recording.timed_pass import TimedPass

_USER_FRAME = 4  # the stack level of record()'s caller, for warnings


@dataclass(frozen=True)
class Plan:
    steps: int
    warmup: int
    max_elements: int | None
    against: Path | Base | None = None
    returns_logits: bool = False  # whatever tensor the step returns is known to be logits


def record_run(model: nn.Module, step: Callable[[], object], out_dir: Path, plan: Plan) -> Path:
    run = RunWriter(model, out_dir, profiles=plan.steps > 0)
    base = _open_base(run, plan.against) if isinstance(plan.against, Path) else plan.against
    with run.staged(), seeded(run.accelerators):
        base_trained = base is not None and any(key.role is Role.GRADIENT for key in base.dump.records)
        at_start = base and ModelState(run.modules, base_trained)
        hooked = HookedPass(run.modules, base.max_elements if base else plan.max_elements)
        with hooked.watching():
            result = step()
        if plan.returns_logits:
            hooked.outer.step_returned(result)
        del result
        run.save_tensors(hooked)
        _check_calls(hooked, may_replay_graph=bool(run.accelerators and plan.steps))
        if base and at_start and hooked.facts.outer_calls:
            with without_training(run.modules, hooked.trained):
                hooked.facts.isolation = _isolate(run, step, base, at_start, hooked)
        del at_start

        if plan.steps:
            _profile(run, step, run.timed_pass(plan.steps, plan.warmup), hooked)
        if plan.steps and hooked.compiled:
            with run_eagerly(run.modules.values()):
                _profile(run, step, run.timed_pass(1, 1, "eager"), hooked)
        if hooked.compiled:
            hooked.facts.compiled = check_compiled(run.modules, hooked, step, run.accelerators)
        run.save_facts(hooked.facts)
    return run.folder


def _open_base(run: RunWriter, against: Path) -> Base:
    folder = run.of_rank(against) if run.of_rank(against).is_dir() else against
    if folder.resolve() == run.folder.resolve():
        raise InputError(f"{against}: `against` and `out_dir` are the same folder, so the base would be replaced")
    return open_base(folder)


def _isolate(
    run: RunWriter, step: Callable[[], object], base: Base, at_start: ModelState, hooked: HookedPass
) -> Isolation:
    with ExitStack() as files:
        isolator = Isolator(base, run.staging, run.modules, files)
        at_start.restore()
        with seeded(run.accelerators):
            isolation = isolator.run(step)
        if run.ranks == 1:  # a backward pass of our own would leave other ranks waiting in a collective
            at_start.restore()
            with seeded(run.accelerators):
                isolation.effects = isolator.effects(bool(hooked.facts.outer_calls[0].top))
    return isolation


def _profile(run: RunWriter, step: Callable[[], object], timed: TimedPass, hooked: HookedPass) -> None:
    timed.start()
    try:
        for _ in range(timed.all_steps):
            step()
            timed.end_step()
    except BaseException:
        timed.abandon()
        raise
    run.save_trace(timed, hooked)


def _check_calls(hooked: HookedPass, may_replay_graph: bool) -> None:
    if not hooked.facts.outer_calls:
        problem = "step() called neither the model nor any of its submodules"
        if not may_replay_graph:
            raise InputError(f"{problem}; pass the model that step() runs")
        advice = "if it replays a graph, also record an eager step and give that run as --module_source"
        warnings.warn(f"{problem}, so only timing is recorded; {advice}", stacklevel=_USER_FRAME)
