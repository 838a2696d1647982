"""One run folder in the making, whoever drives the steps."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import torch
from torch import distributed, nn

from compare_backend.accuracy.dumps import step_facts
from compare_backend.model.errors import InputError
from compare_backend.recording.devices import find_accelerators
from compare_backend.recording.hooked_pass import HookedPass
from compare_backend.recording.model_memory import save_model_memory
from compare_backend.recording.module_list import TracedModule, as_traced, list_modules
from compare_backend.recording.names import name_modules
from compare_backend.recording.run_folder import remove_other_layouts, staged_run
from compare_backend.recording.timed_pass import TimedPass


class RunWriter:
    def __init__(self, model: nn.Module, out_dir: Path, profiles: bool) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        if profiles and torch.autograd._profiler_enabled():
            raise InputError("record() starts its own profiler; call it outside torch.profiler.profile")
        on_npu = any(device.type == "npu" for device in find_accelerators(model))
        if profiles and not on_npu and not torch.autograd.kineto_available():
            raise InputError("this build of PyTorch lacks the Kineto profiler; install one that has it, such as PyPI's")
        self._model, self._out_dir = model, out_dir
        self.modules = name_modules(model)
        self.in_job = distributed.is_available() and distributed.is_initialized()
        self.rank, self.ranks = (distributed.get_rank(), distributed.get_world_size()) if self.in_job else (0, 1)
        self.folder = self.staging = self.of_rank(out_dir)

    def of_rank(self, folder: Path) -> Path:
        return folder / f"rank{self.rank}" if self.in_job else folder

    @property
    def accelerators(self) -> list[torch.device]:
        return find_accelerators(self._model)

    @contextmanager
    def staged(self) -> Iterator[None]:
        """What is written meanwhile replaces the earlier recording, if the block succeeds."""
        with staged_run(self.folder) as self.staging:
            yield
        if self.rank == 0:
            remove_other_layouts(self._out_dir, self.ranks if self.in_job else 0)

    def save_tensors(self, hooked: HookedPass) -> None:
        hooked.save(self.staging)
        hooked.facts.ranks = self.ranks
        self._list_modules(self.staging, None, hooked)
        self.save_facts(hooked.facts)

    def save_facts(self, facts: step_facts.StepFacts) -> None:
        if (self.staging / "tensors").is_dir():
            (self.staging / step_facts.FOLDER).mkdir(exist_ok=True)
            (self.staging / step_facts.FOLDER / step_facts.FACTS).write_bytes(msgspec.json.encode(facts))

    def timed_pass(self, steps: int, warmup: int, subfolder: str = "") -> TimedPass:
        return TimedPass(self.staging / subfolder, self.rank, steps, warmup, self.accelerators)

    def save_trace(self, timed: TimedPass, hooked: HookedPass) -> None:
        traced = timed.finish()
        if not timed.failure:
            self._list_modules(timed.folder, traced, hooked)
            save_model_memory(self._model, timed.folder)
            return
        if timed.folder != self.staging:
            timed.folder.rmdir()
            warnings.warn(f"the profiler failed, so the run has no eager step: {timed.failure}", stacklevel=2)
        elif (self.staging / "tensors").is_dir():
            warnings.warn(f"the profiler failed, so only tensors are recorded: {timed.failure}", stacklevel=2)
        else:
            raise InputError(f"the profiler failed: {timed.failure}")

    def _list_modules(self, folder: Path, traced: list[TracedModule] | None, hooked: HookedPass) -> None:
        """torch_npu does not say which object a label stands for, so its trace has no `traced`."""
        called = list(hooked.called.values())
        listed = list_modules(self.modules, as_traced(called) if traced is None else traced, called)
        (folder / "modules.json").write_text(json.dumps(listed, indent=1), encoding="utf-8")
