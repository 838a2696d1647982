"""Lets a step be run again from the same weights, without training the model further."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from compare_backend.recording.watching.updates import trained_parameters


class ModelState:
    """Host copies of the buffers, and of the parameters if the step may change them."""

    def __init__(self, modules: Mapping[str, nn.Module], trains: bool) -> None:
        self._buffers = [
            (module, name, buffer, _local(buffer).to("cpu", copy=True))
            for module in modules.values()
            for name, buffer in module._buffers.items()
            if buffer is not None and _has_values(buffer)
        ]
        parameters = filter(_has_values, trained_parameters(modules).values()) if trains else ()
        self._parameters = [(parameter, _local(parameter).to("cpu", copy=True)) for parameter in parameters]

    def restore(self) -> None:
        for module, name, buffer, values in self._buffers:
            module._buffers[name] = buffer  # the step may have replaced it
            _put(buffer, values)
        for parameter, values in self._parameters:
            _put(parameter, values)


@contextmanager
def without_training(modules: Mapping[str, nn.Module], trains: bool) -> Iterator[None]:
    """Put the model's weights, buffers and gradients back after this block.

    Optimizers find no gradients inside it, so their state does not change either. `trains` says whether the weights
    need to be copied at all.
    """
    state = ModelState(modules, trains)
    gradients = [(parameter, parameter.grad) for parameter in trained_parameters(modules).values()]
    for parameter, _ in gradients:
        parameter.grad = None

    @torch._dynamo.disable
    def withhold_gradients(optimizer: torch.optim.Optimizer, _args: object, _kwargs: object) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    try:
        with register_optimizer_step_pre_hook(withhold_gradients):
            yield
    finally:
        state.restore()
        for parameter, gradient in gradients:
            parameter.grad = gradient


def _has_values(tensor: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and not tensor.is_meta


def _local(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.detach()
    return values.to_local() if hasattr(values, "to_local") else values


def _put(tensor: torch.Tensor, values: torch.Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        _local(tensor).copy_(values)
