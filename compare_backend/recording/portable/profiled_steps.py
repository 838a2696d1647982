"""Runs PyTorch's or torch_npu's profiler over a few steps, and writes the trace.

A profiler that fails does not raise. Its message is kept in `failure`, so that the rest of the recording can be saved.
"""

from __future__ import annotations

import gzip
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from .devices import synchronize
from .module_list import TracedModule, read_traced_modules

_PARSED_ON_NPU = ("trace_view.json", "ascend_pytorch_profiler*.db")


class ProfiledSteps:
    """Call `start()`, then `end_step()` after each step, then `finish()`, or `abandon()` if a step fails."""

    def __init__(self, folder: Path, rank: int, steps: int, warmup: int, accelerators: list[torch.device]) -> None:
        self.folder, self._rank, self._accelerators = folder, rank, accelerators
        self._steps, self._warmup = steps, warmup
        self._on_npu = any(device.type == "npu" for device in accelerators)
        self._profiler: Any = None
        self.all_steps, self.failure = warmup + steps, ""

    def start(self) -> None:
        self.synchronize()
        with self._surviving():
            self.folder.mkdir(exist_ok=True)
            self._profiler = self._make_profiler()
            self._profiler.start()

    def end_step(self) -> None:
        self.synchronize()
        if self._profiler:
            with self._surviving():
                self._profiler.step()

    def finish(self) -> list[TracedModule] | None:
        """Writes the trace, and returns its modules in order of first call if the profiler can tell them."""
        if self._profiler:
            with self._surviving():
                self._profiler.stop()
                if not self._on_npu:
                    self._write_kineto_trace()
                    return read_traced_modules(self._profiler)
                # torch_npu makes its folder at the start, and logs a failure to parse instead of raising it.
                if not any(path for name in _PARSED_ON_NPU for path in self.folder.glob(f"*_ascend_pt/*/{name}")):
                    raise RuntimeError("torch_npu.profiler wrote no trace; its log above gives the cause")
        return None

    def abandon(self) -> None:
        """Stop the profiler, and remove whatever it has written."""
        profiler, self._profiler = self._profiler, None
        if profiler:
            with suppress(Exception):
                profiler.stop()
        for written in self.folder.glob(f"rank{self._rank}[._]*"):
            shutil.rmtree(written) if written.is_dir() else written.unlink()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """Keep the message of an error in this block as `failure`, and give up the trace."""
        try:
            yield
        except Exception as error:  # a vendor's profiler may raise anything
            self.failure = " ".join(str(error).split()) or type(error).__name__
            self.abandon()

    def _make_profiler(self) -> Any:
        api, options = torch.profiler, {}
        activities = ["CPU", "CUDA"] if self._accelerators else ["CPU"]
        if self._on_npu:
            from torch_npu import profiler

            api, activities = profiler, ["CPU", "NPU"]
            options = {
                "on_trace_ready": profiler.tensorboard_trace_handler(str(self.folder), worker_name=f"rank{self._rank}"),
                "experimental_config": profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1),
            }
        # The last warm-up step also warms the profiler; the earlier ones, which may compile, run without it.
        schedule = api.schedule(
            wait=max(self._warmup - 1, 0), warmup=min(self._warmup, 1), active=self._steps, repeat=1
        )
        return api.profile(
            activities=[getattr(api.ProfilerActivity, name) for name in activities],
            schedule=schedule,
            record_shapes=True,
            profile_memory=True,
            with_stack=True,
            **options,
        )

    def _write_kineto_trace(self) -> None:
        plain = self.folder / f"rank{self._rank}.pt.trace.json"
        self._profiler.export_chrome_trace(str(plain))
        # The profiler's own compression is gzip's slowest, and goes through a temporary file on another disk.
        with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb", compresslevel=4) as target:
            shutil.copyfileobj(source, target)
        plain.unlink()

    def synchronize(self) -> None:
        synchronize(self._accelerators)
