"""Records two models that are both in memory, the second in isolation against the first."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.model.errors import InputError
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.first_call import FirstCall
from compare_backend.recording.interception import around_calls_of
from compare_backend.recording.isolation import LiveBase, open_base
from compare_backend.recording.keys import tensors_in
from compare_backend.recording.model_state import without_training
from compare_backend.recording.portable.devices import find_accelerators
from compare_backend.recording.portable.names import name_modules
from compare_backend.recording.recorded_steps import Plan
from compare_backend.recording.recorder import record_run
from compare_backend.recording.seeding import seeded

Forward = Callable[[nn.Module], Any]


def record_pair(
    models: tuple[nn.Module, nn.Module],
    forward: Forward,
    folders: tuple[Path, Path],
    plan: Plan,
    options: AccuracyOptions,
) -> tuple[Path, Path]:
    """Both models are left as they were."""
    for side, model in zip(("base", "candidate"), models, strict=True):
        if not isinstance(model, nn.Module):
            raise InputError(f"{side} must be a torch.nn.Module, not {type(model).__name__}")
    base, candidate = models
    modules = name_modules(base)
    first = FirstCall()
    with without_training(modules, False), seeded(find_accelerators(base)), run_eagerly(modules.values()):
        with around_calls_of(modules.values(), first):
            result = forward(base)
        if first.module is None:
            raise InputError("forward(model) did not call the model that it was given")
        if not tensors_in(result):
            raise InputError(f"forward(model) must return logits or a loss, not {type(result).__name__}")
        has_loss = _loss_in(result) is not None
        del result

    plan = replace(plan, returns_logits=not has_loss)
    with without_training(modules, False):
        base_run = record_run(base, partial(_step, forward, base, has_loss), folders[0], plan)
    against = replace(open_base(base_run), options=options, live=LiveBase(modules, first))
    with without_training(name_modules(candidate), False):
        step = partial(_step, forward, candidate, has_loss)
        return base_run, record_run(candidate, step, folders[1], replace(plan, against=against))


def _step(forward: Forward, model: nn.Module, has_loss: bool) -> Any:
    with torch.set_grad_enabled(has_loss):
        result = forward(model)
        if has_loss and (loss := _loss_in(result)) is not None:
            loss.backward()
            model.zero_grad()
    return result


def _loss_in(result: object) -> torch.Tensor | None:
    """A single number that can be differentiated, alone or first in a model's output."""
    first = tensors_in(result).get("")
    return first if first is not None and first.numel() == 1 and first.requires_grad else None
