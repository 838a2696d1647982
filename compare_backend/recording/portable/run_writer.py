"""Writes one rank's run folder, with its trace and `modules.json`. `record()`, `Recorder` and the probe all use it."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed, nn

from .devices import SUPPORTED_ACCELERATORS, find_accelerators
from .module_list import TracedModule, as_traced, list_modules
from .names import name_modules
from .profiled_steps import ProfiledSteps
from .run_folder import RecordingError, remove_other_layouts, staged_run


class RunWriter:
    """Knows the model's names, its rank and its folder.

    Write files into `staging`. Inside `staged()` that is a scratch folder, and afterwards it is the run folder itself.
    """

    def __init__(self, model: nn.Module, out_dir: Path, profiles: bool = True) -> None:
        if not isinstance(model, nn.Module):
            raise RecordingError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        if profiles and torch.autograd._profiler_enabled():
            raise RecordingError("record() starts its own profiler; call it outside torch.profiler.profile")
        self.model, self._out_dir = model, out_dir
        on_npu = any(device.type == "npu" for device in self.accelerators)
        if profiles and not on_npu and not torch.autograd.kineto_available():
            raise RecordingError("this build of PyTorch lacks the Kineto profiler; install one that has it, as PyPI's")
        self.modules = name_modules(model)
        self.in_job = distributed.is_available() and distributed.is_initialized()
        self.rank, self.ranks = (distributed.get_rank(), distributed.get_world_size()) if self.in_job else (0, 1)
        self.folder = self.staging = self.of_rank(out_dir)
        self._traced: list[TracedModule] | None = None

    def of_rank(self, folder: Path) -> Path:
        return folder / f"rank{self.rank}" if self.in_job else folder

    @property
    def accelerators(self) -> list[torch.device]:
        accelerators = find_accelerators(self.model)
        for device in accelerators:
            if device.type not in SUPPORTED_ACCELERATORS:
                raise RecordingError(f"record() supports models on cpu, cuda and npu, but this one is on {device}")
        return accelerators

    @contextmanager
    def staged(self) -> Iterator[None]:
        """What is written meanwhile replaces the earlier recording, if the block succeeds."""
        with staged_run(self.folder) as self.staging:
            yield
        self.staging = self.folder
        if self.rank == 0:
            remove_other_layouts(self._out_dir, self.ranks if self.in_job else 0)

    def profiled_steps(self, steps: int, warmup: int, subfolder: str = "") -> ProfiledSteps:
        return ProfiledSteps(self.staging / subfolder, self.rank, steps, warmup, self.accelerators)

    def save_trace(self, profiled: ProfiledSteps, called: Iterable[nn.Module] = (), has_tensors: bool = False) -> None:
        """Write the trace and its `modules.json`. If the profiler failed, a run that has tensors is still kept."""
        traced, is_main = profiled.finish(), profiled.folder == self.staging
        if not profiled.failure:
            self._traced = traced if is_main else self._traced
            self._write_modules(profiled.folder, traced, list(called))
        elif not is_main:
            profiled.folder.rmdir()
            warnings.warn(f"the profiler failed, so the run has no eager step: {profiled.failure}", stacklevel=2)
        elif has_tensors:
            warnings.warn(f"the profiler failed, so only tensors are recorded: {profiled.failure}", stacklevel=2)
        else:
            raise RecordingError(f"the profiler failed: {profiled.failure}")

    def save_modules(self, called: Iterable[nn.Module]) -> None:
        """Write `modules.json` with the modules that were seen to be called, in order of first call."""
        self._write_modules(self.staging, self._traced, list(called))

    def _write_modules(self, folder: Path, traced: list[TracedModule] | None, called: list[nn.Module]) -> None:
        """Write `modules.json`. torch_npu gives no `traced` modules, so there the order of calls must serve."""
        listed = list_modules(self.modules, as_traced(called) if traced is None else traced, called)
        (folder / "modules.json").write_text(json.dumps(listed, indent=1), encoding="utf-8")
