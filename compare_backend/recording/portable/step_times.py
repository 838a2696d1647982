"""Time steps without the profiler, and write `step_times.json`."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .devices import is_capturing_graph, synchronize
from .run_folder import FORMAT_VERSION, STEP_TIMES, write_whole


class StepTimer:
    """Times steps. On an accelerator it reads the device's clock through events, so the host may run ahead as usual."""

    def __init__(self, accelerators: list[torch.device]) -> None:
        self._accelerators = accelerators
        self._steps: list[list[Any]] = []  # for each step, the clock's readings: start, stop, start, stop...
        self._marks: list[Any] = []

    def __len__(self) -> int:
        return len(self._steps)

    def begin_step(self) -> None:
        self._marks = [self._mark()]

    def end_step(self) -> None:
        """Does nothing unless a step was begun."""
        if self._marks:
            self._steps.append([*self._marks, self._mark()])
            self._marks = []

    def drop_step(self) -> None:
        self._marks = []

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Stop the clock for work that is no part of the step."""
        if not self._marks or is_capturing_graph():
            yield
            return
        marks, self._marks = [*self._marks, self._mark()], []
        try:
            yield
        finally:
            self._marks = [*marks, self._mark()]

    def step_ns(self) -> list[int]:
        """Wait for the device, and return the nanoseconds of each finished step."""
        synchronize(self._accelerators)
        return [sum(map(self._between, marks[::2], marks[1::2])) for marks in self._steps]

    def _mark(self) -> Any:
        if not self._accelerators:
            return time.perf_counter_ns()
        device = self._accelerators[0]
        backend = getattr(torch, device.type)
        event = backend.Event(enable_timing=True)
        event.record(backend.current_stream(device))
        return event

    def _between(self, start: Any, stop: Any) -> int:
        return round(start.elapsed_time(stop) * 1e6) if self._accelerators else stop - start


def write_step_times(
    folder: Path, step_ns: Sequence[int], warm_up_ns: int, settings: Mapping[str, str], round: str | None = None
) -> None:
    """Write the file. When two commands took turns, `round` is a label that both their recordings carry."""
    document = {
        "format_version": FORMAT_VERSION,
        "step_ns": list(step_ns),
        "warm_up_ns": warm_up_ns,
        "round": round,
        "settings": dict(settings),
    }
    write_whole(folder / STEP_TIMES, json.dumps(document, indent=1))
