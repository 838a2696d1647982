"""`compare_models()`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from compare_backend.pipeline.options import Options
from compare_interface.comparing import answered
from compare_interface.recording import check_function, checked_plan
from compare_interface.result import PathLike, Result, Targets

if TYPE_CHECKING:
    from torch import nn


def compare_models(
    base: nn.Module,
    candidate: nn.Module,
    forward: Callable[[nn.Module], Any],
    *,
    steps: int = 3,
    warmup: int = 1,
    output_path: PathLike | None = None,
    json: PathLike | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
    **options: Any,
) -> Result:
    """Run each module of `candidate` on what `base` gives it: every fault at once, and each layer's effect.

    `forward(model)` runs one fixed batch and returns logits or a loss; with a loss the backward pass is checked too.
    The verdict is about accuracy alone. Each layer's time over `steps` steps is shown beside it; 0 leaves time out.
    The other arguments are `compare()`'s. Both models are left as they were.
    """
    check_function("forward", forward, "runs the model that it is given", ("model",))
    plan, settings = checked_plan(steps, warmup, None), Options.from_keywords(options)
    targets = Targets.of(output_path, json=json, markdown=markdown, html=html)

    from compare_backend.recording.model_pair import record_pair

    with TemporaryDirectory(prefix="msprof-compare-") as scratch:
        runs = record_pair(
            (base, candidate), forward, (Path(scratch, "base"), Path(scratch, "candidate")), plan, settings.accuracy
        )
        return answered(runs, replace(settings, timing_decides=False), targets)
