"""`compare_models()`, which checks one live model against another, such as a quantised model against its original."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from compare_backend.model.errors import InputError
from compare_backend.pipeline.options import Options
from compare_interface.comparing import answered
from compare_interface.recording import check_function, checked_plan
from compare_interface.result import Result
from compare_interface.targets import PathLike, Targets

if TYPE_CHECKING:
    from torch import nn


def compare_models(
    base: nn.Module,
    candidate: nn.Module,
    forward: Callable[..., Any],
    *,
    batches: Iterable[Any] | None = None,
    steps: int = 3,
    warmup: int = 1,
    output_path: PathLike | None = None,
    json: PathLike | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Any,
) -> Result:
    """Run each module of `candidate` on what `base` gives it: every fault at once, and each layer's effect.

    `forward(model)` runs one fixed batch and returns logits or a loss; with a loss the backward pass is checked too.
    With `batches`, `forward(model, batch)` runs each: `quality` is their average, and the layers are checked on the one
    where the models differ most.
    The verdict is about accuracy alone. Each layer's time over `steps` steps is shown beside it; 0 leaves time out.
    The other arguments are `compare()`'s. Both models are left as they were.
    """
    arguments = ("model",) if batches is None else ("model", "batch")
    check_function("forward", forward, "runs the model that it is given", arguments)
    forwards = [forward] if batches is None else [partial(_on_batch, forward, batch) for batch in _listed(batches)]
    plan, settings = checked_plan(steps, warmup, None), Options.from_keywords(options)
    targets = Targets.of(output_path, json=json, markdown=markdown, html=html, timeline=timeline)

    from compare_backend.recording.model_pair import record_pair

    with TemporaryDirectory(prefix="msprof-compare-") as scratch:
        runs = record_pair((base, candidate), forwards, Path(scratch), plan, settings.accuracy)
        return answered(runs, replace(settings, timing_decides=False), targets)


def _listed(batches: Iterable[Any]) -> list[Any]:
    """Return the batches as a list. A tensor or a dict is refused: it is one batch, although it can be iterated."""
    if not isinstance(batches, Iterable) or isinstance(batches, Mapping | str) or hasattr(batches, "shape"):
        raise InputError(f"batches must be a list of batches, not {type(batches).__name__}")
    if not (listed := list(batches)):
        raise InputError("batches is empty")
    return listed


def _on_batch(forward: Callable[..., Any], batch: Any, model: nn.Module) -> Any:
    return forward(model, batch)
