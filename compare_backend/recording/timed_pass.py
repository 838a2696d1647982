"""Profile steps that carry none of our hooks, and write the trace."""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compare_backend.model.errors import InputError
from compare_backend.recording.module_list import TracedModule, read_traced_modules


@dataclass(frozen=True)
class TimedPass:
    step: Callable[[], object]
    steps: int
    warmup: int
    accelerators: list[torch.device]

    def write_kineto_trace(self, folder: Path, rank: int) -> list[TracedModule]:
        """Write `rank<R>.pt.trace.json.gz`, and return the modules in it in order of first call."""
        profiler = self._profile(torch.profiler, ["CPU", "CUDA"] if self.accelerators else ["CPU"])
        plain = folder / f"rank{rank}.pt.trace.json"
        profiler.export_chrome_trace(str(plain))
        # The profiler's own compression is gzip's slowest, and goes through a temporary file on another disk.
        with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb", compresslevel=4) as target:
            shutil.copyfileobj(source, target)
        plain.unlink()
        return read_traced_modules(profiler)

    def write_ascend_trace(self, folder: Path, rank: int) -> None:
        """Write `rank<R>_<pid>_<time>_ascend_pt/`."""
        from torch_npu import profiler

        self._profile(
            profiler,
            ["CPU", "NPU"],
            on_trace_ready=profiler.tensorboard_trace_handler(str(folder), worker_name=f"rank{rank}"),
            experimental_config=profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1),
        )
        if not any(folder.glob("*_ascend_pt")):  # torch_npu logs its failures instead of raising them
            raise InputError("torch_npu.profiler wrote no trace; its log above gives the cause")

    def _profile(self, api: ModuleType, activities: list[str], **options: Any) -> Any:
        # The last warm-up step also warms the profiler; the earlier ones, which may compile, run without it.
        schedule = api.schedule(wait=max(self.warmup - 1, 0), warmup=min(self.warmup, 1), active=self.steps, repeat=1)
        self._synchronize()
        with api.profile(
            activities=[getattr(api.ProfilerActivity, name) for name in activities],
            schedule=schedule,
            record_shapes=True,
            profile_memory=True,
            with_stack=True,
            **options,
        ) as profiler:
            for _ in range(self.warmup + self.steps):
                self.step()
                self._synchronize()
                profiler.step()
        return profiler

    def _synchronize(self) -> None:
        for device in self.accelerators:
            getattr(torch, device.type).synchronize(device)
