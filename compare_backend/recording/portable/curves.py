"""Collects training curves for as long as a loop runs, without waiting for the device inside a step."""

from __future__ import annotations

import ctypes
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .blocks import BlockMeter
from .curve_file import CurveFile, StepNumbers
from .devices import find_accelerators, is_capturing_graph, synchronize
from .names import name_modules
from .training_events import after_backward, before_scaler_calls

_BATCH_STEPS = 100
_INPUTS = 4  # of one call's tensors, the first few are summed
_SETTINGS = ("lr", "weight_decay", "momentum", "eps")  # and betas; other entries may be an optimizer's running state


def _outside_the_step(method: Callable[..., None]) -> Callable[..., None]:
    """Keep a method out of the step's time, its graphs and the compiler, and never let it end the user's training."""

    @wraps(method)
    def guarded(collector: CurveCollector, *args: Any) -> None:
        if collector.failed or is_capturing_graph():
            return
        try:
            with collector.aside(), torch.no_grad():
                method(collector, *args)
        except Exception as error:  # tensor subclasses and vendors' backends may raise anything
            collector.failed = True
            cause = str(error).partition("\n")[0]
            warnings.warn(f"the training curves end at step {collector.steps}: {cause}", stacklevel=1)

    return torch._dynamo.disable(guarded)


class CurveCollector:
    """Notes each step's loss, optimizer settings and norms through hooks, and hands them to a `CurveFile`.

    Inside `watching()`, call `note_inputs` at each outermost call of the model and `end_step` after each step. All
    measuring happens inside `aside()`, by which the caller leaves that time out of the step's.
    """

    def __init__(self, model: nn.Module, aside: Callable[[], AbstractContextManager] = nullcontext) -> None:
        self._model, self.aside = model, aside
        self.profiled = False  # meanwhile no operator is run, since it would show in the trace
        self.failed = self.saw_backward = False
        self.steps = 0
        self._meter: BlockMeter | None = None
        self._accelerators: list[torch.device] | None = None
        self._has_optimizer = False
        self._file: CurveFile | None = None
        self._step = StepNumbers()
        self._unscaled_loss: object = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.enter_context(register_optimizer_step_pre_hook(self._before_optimizer))
            hooks.enter_context(register_optimizer_step_post_hook(self._after_optimizer))
            hooks.enter_context(before_scaler_calls("scale", self._before_scaling))
            hooks.enter_context(after_backward(self._after_backward))
            yield

    def note_inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        if torch.is_grad_enabled():  # an evaluation in between is no part of the training
            self._note_inputs(args, kwargs)

    @_outside_the_step
    def end_step(self) -> None:
        """Measure the update, and queue the step's numbers. A step with no backward pass or update is not counted."""
        step, self._step = self._step, StepNumbers()
        if self._meter is None or self._file is None or not (step.stepped or step.generator_after is not None):
            return
        if self.profiled:
            self._meter.forget_weights()
        elif self._meter.has_weights:
            step.updates = self._meter.update_norms()
        self._file.waiting.append(step)
        self.steps += 1
        if len(self._file.waiting) >= _BATCH_STEPS and not self.profiled:
            self._file.send_to_host()

    def append_to(self, folder: Path) -> None:
        """Write the steps that have reached the host, so that a loop that is killed still leaves most of its curves."""
        if self._file and self._file.has_lines:
            with self.aside():
                self._file.append_to(folder)

    def save(self, folder: Path) -> None:
        """Wait for the device and write all that is left. A loop that never updated the weights has no curves."""
        if self._file and self.steps > 1:
            with suppress(RuntimeError):  # after an error on the device, keep what has reached the host
                self._file.send_to_host()
                synchronize(self._accelerators or [])
                self._file.send_to_host()
            self.append_to(folder)

    @_outside_the_step
    def _note_inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Keep three sums of each of the first few tensor arguments, by which other data can be told later."""
        if self.profiled:
            return
        if self._step.generator_before is None:
            self._step.generator_before = self._generator_state()
        arguments: dict[object, object] = dict([*enumerate(args), *kwargs.items()])
        for slot, tensor in list(_tensors_in(arguments, "", 3))[:_INPUTS]:
            values = tensor.float() if tensor.is_floating_point() else tensor.long()
            sums = values.sum(), values[..., 0].sum() if values.dim() > 1 else values.sum(), values.square().sum()
            self._step.inputs.append((slot, torch.stack(sums)))

    def _before_scaling(self, _scaler: object, loss: object, *_more: object) -> None:
        self._step.scaled, self._unscaled_loss = True, loss

    @_outside_the_step
    def _after_backward(self, tensors: Any) -> None:
        self.saw_backward = True
        roots, self._unscaled_loss = tensors if self._unscaled_loss is None else self._unscaled_loss, None
        for root in roots if isinstance(roots, (tuple, list)) else [roots]:
            if isinstance(root, torch.Tensor) and root.numel() == 1:
                values = getattr(root, "_local_tensor", root).data  # without the graph, and without an operator
                self._step.losses.append(values if self.profiled else values.clone())
        self._step.generator_after = 0 if self.profiled else self._generator_state()
        if not self._has_optimizer:  # the loop may update the weights by hand
            meter = self._ready_meter()
            self._step.gradients = [] if self.profiled else meter.gradient_norms(range(len(meter.parameters)))

    @_outside_the_step
    def _before_optimizer(self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: Any) -> None:
        if not self._has_optimizer:
            self._has_optimizer, self._step.gradients = True, []
            if not self.steps:
                self._meter = None  # only now is a sharded model sure to be at rest
        if not _has_closure(args, kwargs):
            self._read_optimizer(optimizer)  # before the step, which may write into the gradients
        elif self._meter is not None or not any(map(is_lazy, self._model.parameters())):
            self._ready_meter()

    def _after_optimizer(self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: Any) -> None:
        if _has_closure(args, kwargs):  # the gradients were made inside the step, as under Lightning
            self._after_closure(optimizer)

    @_outside_the_step
    def _after_closure(self, optimizer: torch.optim.Optimizer) -> None:
        self._read_optimizer(optimizer)

    def _read_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Note the optimizer's settings, and the norms of the gradients that it is given."""
        meter, step, places = self._ready_meter(), self._step, []
        step.stepped = True
        for group in optimizer.param_groups:
            own = [meter.place_of[id(parameter)] for parameter in group["params"] if id(parameter) in meter.place_of]
            if own:
                step.groups.append((sorted({meter.block_of[place] for place in own}), self._settings(group)))
                places += own
        if self.profiled:
            return
        # A GradScaler leaves unscaling and skipping to a fused optimizer.
        scale, overflow = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", None)
        for found, norms in meter.gradient_norms(places):
            step.gradients.append((found, norms if scale is None else norms / scale.to(norms.device)))
        if isinstance(overflow, torch.Tensor):
            step.overflows.append(overflow.clone())

    def _settings(self, group: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: group.get(name) for name in _SETTINGS}
        values.update((f"beta{place + 1}", beta) for place, beta in enumerate(group.get("betas") or ()))
        return {
            name: float(value) if isinstance(value, Real) else value.clone()
            for name, value in values.items()
            if isinstance(value, Real) or (isinstance(value, torch.Tensor) and not self.profiled)
        }

    def _ready_meter(self) -> BlockMeter:
        """Return the meter. It is made at first use, once the model has been moved and lazy modules have weights."""
        if self._meter is None:
            self._meter = BlockMeter(name_modules(self._model))
            self._file = CurveFile(self._meter, [] if self.profiled else self._meter.first_weights())
        if not (self.profiled or self._meter.has_weights):
            self._meter.keep_weights()
        return self._meter

    def _generator_state(self) -> int:
        """A checksum of torch's global generators, whose states are on the host."""
        if self._accelerators is None:
            self._accelerators = find_accelerators(self._model)
        states = [getattr(torch, device.type).get_rng_state(device) for device in self._accelerators]
        return zlib.crc32(b"".join(map(_bytes_of, states or [torch.get_rng_state()])))


def _has_closure(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    return callable(kwargs.get("closure", args[1] if len(args) > 1 else None))


def _bytes_of(state: torch.Tensor) -> bytes:
    return ctypes.string_at(state.data_ptr(), state.numel())  # the other environment may lack numpy


def _tensors_in(value: object, slot: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the ordinary tensors in nested arguments, down to `depth`, each with its dotted position."""
    if isinstance(value, torch.Tensor):
        ordinary = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested
        if ordinary and value.dim() and value.numel() and not (value.is_complex() or value.is_quantized):
            yield slot, value
    elif depth and isinstance(value, (Mapping, tuple, list)):
        for label, member in value.items() if isinstance(value, Mapping) else enumerate(value[:_INPUTS]):
            yield from _tensors_in(member, f"{slot}.{label}" if slot else str(label), depth - 1)
