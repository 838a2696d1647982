"""Records two live models for `compare_models()`.

Each module of the second is also run on the inputs that the first gave it (isolation), which shows its own error.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import nn

from compare_backend.accuracy.checks.metrics import measure
from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.step_facts import LogitSums, StepFacts
from compare_backend.accuracy.measuring.quality import Logits, sum_logits
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.tensors import as_tensor
from compare_backend.model.errors import InputError
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.portable.devices import find_accelerators
from compare_backend.recording.portable.names import name_modules, unwrap
from compare_backend.recording.recorded_steps import Plan
from compare_backend.recording.recorder import record_run
from compare_backend.recording.rerunning.isolation import LiveBase, open_base
from compare_backend.recording.rerunning.model_state import without_training
from compare_backend.recording.seeding import seeded
from compare_backend.recording.watching.first_call import FirstCall
from compare_backend.recording.watching.interception import around_calls_of, around_outer_calls
from compare_backend.recording.watching.keys import Swapper, tensors_in
from compare_backend.recording.watching.outer_calls import find_logits, real_positions

Forward = Callable[[nn.Module], Any]
Models = tuple[nn.Module, nn.Module]
_BATCHES_FOR_EFFECT = 4  # each costs a recording of both models


class _Pass(NamedTuple):
    """What came of running one batch through one model."""

    first_call: FirstCall
    has_loss: bool
    output: torch.Tensor  # the logits, if there are any
    rows: tuple[torch.Tensor, torch.Tensor] | None  # from `real_positions`, if the model was called just once


def record_pair(
    models: Models, forwards: Sequence[Forward], scratch: Path, plan: Plan, options: AccuracyOptions
) -> tuple[Path, Path]:
    """Record both models on the batch where they differ most, and return the two run folders.

    Each of `forwards` runs one batch. The logits are compared over all batches, and each layer's effect is averaged
    over a few. Neither model changes.
    """
    for side, model in zip(("base", "candidate"), models, strict=True):
        if not isinstance(model, nn.Module):
            raise InputError(f"{side} must be a torch.nn.Module, not {type(model).__name__}")
    sums, errors = _over_batches(models, forwards)
    worst = forwards[errors.index(max(errors))]
    runs = _record(models, worst, scratch, plan, options)
    facts = _facts_of(runs[1])
    if facts.isolation:
        facts.isolation.logits = sums if sums.positions and any(call.top for call in facts.outer_calls) else None
        others = [forward for forward in forwards if forward is not worst][: _BATCHES_FOR_EFFECT - 1]
        effects, count = Counter(facts.isolation.effects), 1
        for forward in others if effects else ():
            further = _record(models, forward, scratch / "further", replace(plan, steps=0), options)
            if (isolation := _facts_of(further[1]).isolation) and isolation.effects:
                effects.update(isolation.effects)
                count += 1
        facts.isolation.effects = {name: effect / count for name, effect in effects.items()}
        (runs[1] / step_facts.FOLDER / step_facts.FACTS).write_bytes(msgspec.json.encode(facts))
    return runs


@torch.no_grad()
def _over_batches(models: Models, forwards: Sequence[Forward]) -> tuple[LogitSums, list[float]]:
    """Run every batch through both models. Return sums over all their logits, and each batch's relative error."""
    errors = []

    def logits() -> Iterator[Logits]:
        for forward in forwards:
            base, candidate = (_run(model, forward) for model in models)
            alike = base.output.shape == candidate.output.shape
            figures = measure(as_tensor(base.output), as_tensor(candidate.output)) if alike else None
            errors.append(figures.relative_error or 0.0 if figures and not figures.unmatched_non_finite else math.inf)
            if base.rows and candidate.rows and len(base.rows[0]) == len(candidate.rows[0]):
                yield as_tensor(base.rows[0]), as_tensor(candidate.rows[0]), base.rows[1].tolist()

    return sum_logits(logits()), errors


def _run(model: nn.Module, forward: Forward) -> _Pass:
    """Run one batch eagerly and with seeded generators, and leave the model as it was."""
    modules, first, calls = name_modules(model), FirstCall(), []

    def note(module: nn.Module, proceed: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        given: dict[str, torch.Tensor] = {}
        Swapper(given.setdefault).arguments(unwrap(module), args, kwargs)
        calls.append((given, proceed(*args, **kwargs)))
        return calls[-1][1]

    with (
        without_training(modules, False),
        seeded(find_accelerators(model)),
        run_eagerly(modules.values()),
        around_calls_of(modules.values(), first),
        around_outer_calls(modules.values(), note),
    ):
        result = forward(model)
    if first.module is None:
        raise InputError("forward(model) did not call the model that it was given")
    if not tensors_in(result):
        raise InputError(f"forward(model) must return logits or a loss, not {type(result).__name__}")
    has_loss, (given, returned) = _loss_in(result) is not None, calls[-1]
    found = (find_logits(returned, False), find_logits(result, True), find_logits(returned, True))
    logits = next((logits for logits in found if logits is not None), None)
    output = (tensors_in(result)[""] if logits is None else logits).detach()
    return _Pass(
        first, has_loss, output, real_positions(output, given) if logits is not None and len(calls) == 1 else None
    )


def _record(models: Models, forward: Forward, folder: Path, plan: Plan, options: AccuracyOptions) -> tuple[Path, Path]:
    """Record the base and then the candidate on one batch, and return their run folders."""
    base, candidate = models
    modules, (first, has_loss, *_) = name_modules(base), _run(base, forward)
    plan = replace(plan, returns_logits=not has_loss)
    with without_training(modules, False):
        base_run = record_run(base, partial(_step, forward, base, has_loss), folder / "base", plan)
    against = replace(open_base(base_run), options=options, live=LiveBase(modules, first))
    with without_training(name_modules(candidate), False):
        step = partial(_step, forward, candidate, has_loss)
        return base_run, record_run(candidate, step, folder / "candidate", replace(plan, against=against))


def _facts_of(run: Path) -> StepFacts:
    return msgspec.json.decode((run / step_facts.FOLDER / step_facts.FACTS).read_bytes(), type=StepFacts)


def _step(forward: Forward, model: nn.Module, has_loss: bool) -> Any:
    with torch.set_grad_enabled(has_loss):
        result = forward(model)
        if has_loss and (loss := _loss_in(result)) is not None:
            loss.backward()
            model.zero_grad()
    return result


def _loss_in(result: object) -> torch.Tensor | None:
    """Return the loss, if the result is or begins with a single number that has a gradient."""
    first = tensors_in(result).get("")
    return first if first is not None and first.numel() == 1 and first.requires_grad else None
