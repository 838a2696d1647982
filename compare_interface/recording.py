"""Record a run of a PyTorch model, ready for `compare()`."""

import importlib.util
import inspect
import os
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from compare_backend.model.errors import InputError

if TYPE_CHECKING:
    from torch import nn


def record(
    model: "nn.Module",
    step: Callable[[], object],
    out_dir: str | os.PathLike[str],
    steps: int = 5,
    warmup: int = 3,
    *,
    max_elements: int | None = 65_536,
) -> Path:
    """Write a trace, `modules.json` and tensors into `out_dir`, and return the run folder.

    `step()` runs one iteration and is called `1 + warmup + steps` times: once under hooks for the tensors, then
    without them for the timing. Random generators are seeded meanwhile and restored afterwards. In a distributed
    job the run folder is `out_dir/rank<N>`. An earlier recording in `out_dir` is replaced.

    Args:
        model: The module that `step` runs, bare or wrapped by DDP or torch.compile.
        step: One iteration of training or inference; takes no arguments.
        out_dir: Where to write; created if missing.
        steps: How many steps to profile.
        warmup: How many steps to run before those.
        max_elements: A larger tensor is stored as a sample of at most this size; None stores every tensor whole.

    Raises:
        InputError: An argument is unusable, torch is missing, or a file in the way was not written by `record`.
    """
    _check_step(step)
    _check_count("steps", steps, minimum=1)
    _check_count("warmup", warmup, minimum=0)
    if max_elements is not None:
        _check_count("max_elements", max_elements, minimum=1)
    if not isinstance(out_dir, str | os.PathLike) or out_dir == "":
        raise InputError(f"out_dir must be a path, not {out_dir!r:.40}")
    if importlib.util.find_spec("torch") is None:
        raise InputError('record() needs PyTorch; install the torch extra: pip install ".[torch]"')

    from compare_backend.recording.recorder import record_run

    return record_run(model, step, Path(out_dir).expanduser().absolute(), steps, warmup, max_elements)


def _check_step(step: Callable[[], object]) -> None:
    if not callable(step):
        raise InputError(f"step must be a function that runs one iteration, not {type(step).__name__}")
    try:
        inspect.signature(step, follow_wrapped=False).bind()
    except TypeError as error:
        raise InputError(f"step must be callable with no arguments: {error}") from None
    except ValueError:  # a built-in has no signature to check
        pass


def _check_count(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r:.40}")
