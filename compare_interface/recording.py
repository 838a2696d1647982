"""Record a run of a PyTorch model, ready for `compare()`."""

import importlib.util
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from compare_backend.model.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from compare_backend.recording.recorded_steps import Plan

PathLike = str | os.PathLike[str]

_UNPROFILED_PER_PROFILED = 4  # record() makes these calls only for the timing
_UNPROFILED_IN_A_LOOP = 50  # a loop runs them anyway


def record(
    model: "nn.Module",
    step: Callable[[], object],
    out_dir: PathLike,
    steps: int = 5,
    warmup: int = 3,
    *,
    max_elements: int | None = 65_536,
    against: PathLike | None = None,
    tensors_at: int = 0,
) -> Path:
    """Write a trace, step times, training curves and tensors into `out_dir`, and return the run folder.

    `step()` runs one iteration and is called once under watch for the tensors, `warmup` times to warm up, `steps`
    times under the profiler, and `1 + 4 * steps` times without it. `against` and compiled code take further calls.
    Random generators are seeded meanwhile and restored afterwards.
    In a distributed job the run folder is `out_dir/rank<N>`. An earlier recording is replaced.

    Args:
        model: The module that `step` runs, bare or wrapped by DDP, FSDP or torch.compile.
        step: One iteration of training or inference; takes no arguments.
        out_dir: Where to write; created if missing.
        steps: How many steps to profile; 0 records tensors only.
        warmup: How many steps to run before those.
        max_elements: A larger tensor is stored as a sample of at most this size; None stores every tensor whole.
        against: A run folder with whole tensors. Each module is then also run on that run's inputs, which shows
            every fault at once. Its `max_elements` is used.
        tensors_at: The step whose tensors are stored, counted from 0.

    Raises:
        InputError: An argument is unusable, torch is missing, or a file in the way was not written by `record`.
    """
    check_function("step", step, "runs one iteration", ())
    folder, base = _path("out_dir", out_dir), None if against is None else _path("against", against)
    plan = checked_plan(steps, warmup, max_elements, base, tensors_at)
    plan = replace(plan, unprofiled=_UNPROFILED_PER_PROFILED * plan.steps)

    from compare_backend.recording.recorder import record_run

    return record_run(model, step, folder, plan)


class Recorder:
    """Records a loop that you do not own: `with Recorder(model, out_dir): trainer.train()`.

    The arguments are `record()`'s. Tensors and the trace take the first `1 + warmup + steps` steps, up to 50 more are
    timed, and training curves are kept to the end. Random generators are not touched.
    After entering, `folder` is the run folder.
    """

    def __init__(
        self,
        model: "nn.Module",
        out_dir: PathLike,
        steps: int = 5,
        warmup: int = 3,
        *,
        max_elements: int | None = 65_536,
        tensors_at: int = 0,
    ) -> None:
        self.folder = self._out_dir = _path("out_dir", out_dir)
        plan = checked_plan(steps, warmup, max_elements, tensors_at=tensors_at)
        self._model, self._plan = model, replace(plan, unprofiled=_UNPROFILED_IN_A_LOOP if plan.steps else 0)

    def __enter__(self) -> "Recorder":
        from compare_backend.recording.loop_recorder import LoopRecorder

        self._loop = LoopRecorder(self._model, self._out_dir, self._plan)
        self.folder = self._loop.run.folder
        self._loop.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._loop.stop(error)


def checked_plan(
    steps: int, warmup: int, max_elements: int | None, against: Path | None = None, tensors_at: int = 0
) -> "Plan":
    """Check the arguments and the installed torch, and return the `Plan` that says what each step is used for."""
    _check_count("tensors_at", tensors_at, minimum=0)
    _check_count("steps", steps, minimum=0)
    _check_count("warmup", warmup, minimum=0)
    if max_elements is not None:
        _check_count("max_elements", max_elements, minimum=1)
    if importlib.util.find_spec("torch") is None:
        raise InputError('recording needs PyTorch; install the torch extra: pip install ".[torch]"')
    import torch

    if not hasattr(getattr(torch, "compiler", None), "set_stance"):  # it cannot suspend compiled code and resume it
        raise InputError(f"recording tensors needs PyTorch 2.6 or later, not {torch.__version__}")

    from compare_backend.recording.recorded_steps import Plan

    return Plan(int(steps), int(warmup), max_elements and int(max_elements), against, tensors_at=int(tensors_at))


def check_function(name: str, function: Callable[..., object], purpose: str, arguments: tuple[str, ...]) -> None:
    """Raise `InputError` unless `function` can be called with these arguments. `purpose` goes into the message."""
    if not callable(function):
        raise InputError(f"{name} must be a function that {purpose}, not {type(function).__name__}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{name} must be callable with {', '.join(arguments) or 'no arguments'}: {error}") from None
    except ValueError:  # a built-in has no signature to check
        pass


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise InputError(f"{name} must be a path, not {value!r:.40}")
    return Path(value).expanduser().absolute()


def _check_count(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r:.40}")
