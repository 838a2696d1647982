"""Step times that were taken without the profiler, which can double a host-bound step."""

from __future__ import annotations

from dataclasses import field

from compare_backend.model.frozen import Frozen


class UnprofiledSteps(Frozen):
    """The steps of one process, as a run folder's `step_times.json` holds them."""

    step_ns: tuple[int, ...]
    warm_up_ns: int = 0
    round: str | None = None  # the process took turns with the other side's of the same round
    settings: dict[str, str] = field(default_factory=dict)  # such as the number of threads, or PyTorch's version
