"""Take the hooked pass and the timed pass in order, and assemble the run folder."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed, nn

from compare_backend.model.errors import InputError
from compare_backend.recording.devices import find_accelerators
from compare_backend.recording.eager import is_compiled
from compare_backend.recording.hooked_pass import run_hooked_pass
from compare_backend.recording.module_list import as_traced, list_modules
from compare_backend.recording.names import name_modules
from compare_backend.recording.run_folder import remove_other_layouts, staged_run
from compare_backend.recording.seeding import seeded
from compare_backend.recording.timed_pass import TimedPass

_USER_FRAME = 4  # the stack level of record()'s caller, for warnings


def record_run(
    model: nn.Module, step: Callable[[], object], out_dir: Path, steps: int, warmup: int, max_elements: int | None
) -> Path:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if torch.autograd._profiler_enabled():
        raise InputError("record() starts its own profiler; call it outside torch.profiler.profile")
    accelerators = find_accelerators(model)
    on_npu = any(device.type == "npu" for device in accelerators)
    if not on_npu and not torch.autograd.kineto_available():
        raise InputError("this build of PyTorch lacks the Kineto profiler; install one that has it, such as PyPI's")
    modules = name_modules(model)
    in_job = distributed.is_available() and distributed.is_initialized()
    rank = distributed.get_rank() if in_job else 0
    folder = out_dir / f"rank{rank}" if in_job else out_dir

    with staged_run(folder) as staging, seeded(accelerators):
        hooked = run_hooked_pass(modules, step, max_elements)
        hooked.save_tensors(staging / "tensors")
        called = list(hooked.called.values())
        del hooked  # frees the copies before timing
        _check_calls(modules, called, may_replay_graph=bool(accelerators))

        timed = TimedPass(step, steps, warmup, accelerators)
        if on_npu:
            timed.write_ascend_trace(staging, rank)
            traced = as_traced(called)  # torch_npu does not say which object a label stands for
        else:
            traced = timed.write_kineto_trace(staging, rank)
        listed = list_modules(modules, traced, called)
        (staging / "modules.json").write_text(json.dumps(listed, indent=1), encoding="utf-8")
    if rank == 0:
        remove_other_layouts(out_dir, distributed.get_world_size() if in_job else 0)
    return folder


def _check_calls(modules: dict[str, nn.Module], called: list[nn.Module], may_replay_graph: bool) -> None:
    """Speak up where the hooked step's tensors are not what the user will take them for."""
    if set(map(id, modules.values())).isdisjoint(map(id, called)):
        problem = "step() called neither the model nor any of its submodules"
        if not may_replay_graph:
            raise InputError(f"{problem}; pass the model that step() runs")
        warnings.warn(f"{problem}, so only timing is recorded", stacklevel=_USER_FRAME)
    elif any(map(is_compiled, called)):
        message = "tensors are recorded with torch.compile suspended, so they do not show the compiled kernels' errors"
        warnings.warn(message, stacklevel=_USER_FRAME)
