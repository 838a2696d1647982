"""Records how one step changes each parameter, with the gradients and settings that the optimizer used."""

from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.dump import TensorRole
from compare_backend.accuracy.dumps.run_folder import FILE_OF_ROLE
from compare_backend.accuracy.dumps.step_facts import ParameterGroup, Setting
from compare_backend.recording.portable.devices import is_capturing_graph
from compare_backend.recording.portable.names import is_shard, name_parameters
from compare_backend.recording.watching.dump import TensorDump, widened
from compare_backend.recording.watching.parameters import STATE_ELEMENTS

_NO_EFFECT_ON_VALUES = frozenset({"foreach", "fused", "capturable", "differentiable", "initial_lr"})


def trained_parameters(modules: Mapping[str, nn.Module]) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in name_parameters(modules).items() if parameter.requires_grad}


class UpdateWatch:
    """Takes samples of the weights before and after a step, so it also sees a loop that uses no optimizer."""

    def __init__(self) -> None:
        self._before = TensorDump(STATE_ELEMENTS)
        self._parameters: dict[str, nn.Parameter] = {}
        self.gradients = TensorDump(STATE_ELEMENTS)  # from backward; replaced by those that an optimizer is given
        self.groups: list[ParameterGroup] = []

    def begin(self, modules: Mapping[str, nn.Module], hooks: ExitStack) -> None:
        self._parameters = trained_parameters(modules)
        for name, parameter in self._parameters.items():
            self._before.add(name, parameter)
        hooks.enter_context(register_optimizer_step_pre_hook(self._stepping))

    @property
    def shards(self) -> set[str]:
        return {name for name, parameter in self._parameters.items() if is_shard(parameter)}

    def save(self, folder: Path, only_if_moved: bool = False) -> bool:
        """Write the updates, with the earlier weights and the gradients, and return whether any weight moved."""
        updates = TensorDump(STATE_ELEMENTS)
        for name, before in self._before.tensors.items():
            updates.add(name, self._parameters[name])
            after = updates.tensors.pop(name)
            if after.shape == before.shape:
                updates.tensors[name] = widened(after) - widened(before)
        moved = any(update.any() for update in updates.tensors.values())
        if moved or (self.groups and not only_if_moved):
            updates.save(folder / FILE_OF_ROLE[TensorRole.UPDATE])
            self._before.save(folder / step_facts.FOLDER / step_facts.UPDATED_WEIGHTS)
            self.gradients.save(folder / step_facts.FOLDER / step_facts.APPLIED_GRADIENTS)
        return moved

    @torch._dynamo.disable
    def _stepping(self, optimizer: torch.optim.Optimizer, _args: object, _kwargs: object) -> None:
        """Note an optimizer's settings and the gradients that it is about to apply, after any clipping."""
        if is_capturing_graph():
            return
        names = {id(parameter): name for name, parameter in self._parameters.items()}
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales by itself
        for group in optimizer.param_groups:
            ours = {names[id(parameter)]: parameter for parameter in group["params"] if id(parameter) in names}
            for name, parameter in ours.items():
                if parameter.grad is not None:
                    self.gradients.add(name, parameter.grad, 1.0 if scale is None else float(scale))
            settings: dict[str, Setting] = {
                name: plain for name, value in group.items() if (plain := _setting(name, value)) is not None
            }
            if ours:
                self.groups.append(ParameterGroup(type(optimizer).__name__, settings, list(ours)))


def _setting(name: str, value: Any) -> Setting | None:
    """Return an optimizer's setting as plain numbers, or None if it is not numeric or cannot change the update."""

    def is_number(value: Any) -> bool:
        return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)

    if name in _NO_EFFECT_ON_VALUES or name == "params":
        return None
    if isinstance(value, tuple | list):
        return [float(part) for part in value] if all(map(is_number, value)) else None
    return value if isinstance(value, bool) else float(value) if is_number(value) else None
