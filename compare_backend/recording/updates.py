"""What a step does to each parameter, and what the optimizer had to go on."""

from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.dump import Role
from compare_backend.accuracy.dumps.run_folder import FILE_OF_ROLE
from compare_backend.accuracy.dumps.step_facts import ParameterGroup, Setting
from compare_backend.recording.devices import is_capturing_graph
from compare_backend.recording.dump import TensorDump, is_shard, widened
from compare_backend.recording.names import dotted
from compare_backend.recording.parameters import STATE_ELEMENTS

_WATCHED_VERSIONS = 8
_NO_EFFECT_ON_VALUES = frozenset({"foreach", "fused", "capturable", "differentiable", "initial_lr"})


def trained_parameters(modules: Mapping[str, nn.Module]) -> dict[str, nn.Parameter]:
    """As they are between steps, which under FSDP is sharded. A shared one has its first name."""
    found: dict[int, tuple[str, nn.Parameter]] = {}
    for name, module in modules.items():
        for attribute, parameter in module._parameters.items():
            if parameter is not None and parameter.requires_grad:
                found.setdefault(id(parameter), (dotted(name, attribute), parameter))
    return dict(found.values())


class UpdateSign:
    """Whether the weights have been updated, cheaply enough to ask in a timed step."""

    def __init__(self) -> None:
        self._parameters: list[nn.Parameter] = []
        self._versions = 0
        self._optimizer_stepped = False

    def begin(self, modules: Mapping[str, nn.Module], hooks: ExitStack) -> None:
        countable = [p for p in trained_parameters(modules).values() if not nn.parameter.is_lazy(p)]
        self._parameters = [p for p in countable if not p.is_inference() and not is_shard(p)][-_WATCHED_VERSIONS:]
        self.reset()
        hooks.enter_context(register_optimizer_step_pre_hook(self._stepping))

    def reset(self) -> None:
        self._optimizer_stepped, self._versions = False, self._count_changes()

    @property
    def happened(self) -> bool:
        return self._optimizer_stepped or self._count_changes() != self._versions

    def _count_changes(self) -> int:
        return sum(parameter._version for parameter in self._parameters)

    @torch._dynamo.disable
    def _stepping(self, *_call: object) -> None:
        self._optimizer_stepped = True


class UpdateWatch:
    """An update is the change over the whole step, so it also sees a loop that uses no optimizer."""

    def __init__(self) -> None:
        self._before = TensorDump(STATE_ELEMENTS)
        self._parameters: dict[str, nn.Parameter] = {}
        self.gradients = TensorDump(STATE_ELEMENTS)  # backward's, until an optimizer shows what it was given
        self.groups: list[ParameterGroup] = []
        self.sign = UpdateSign()

    def begin(self, modules: Mapping[str, nn.Module], hooks: ExitStack) -> None:
        self._parameters = trained_parameters(modules)
        self.sign.begin(modules, hooks)
        for name, parameter in self._parameters.items():
            self._before.add(name, parameter)
        hooks.enter_context(register_optimizer_step_pre_hook(self._stepping))

    @property
    def shards(self) -> set[str]:
        return {name for name, parameter in self._parameters.items() if is_shard(parameter)}

    def save(self, folder: Path) -> None:
        updates = TensorDump(STATE_ELEMENTS)
        for name, before in self._before.tensors.items():
            updates.add(name, self._parameters[name])
            after = updates.tensors.pop(name)
            if after.shape == before.shape:
                updates.tensors[name] = widened(after) - widened(before)
        if self.groups or any(update.any() for update in updates.tensors.values()):
            updates.save(folder / FILE_OF_ROLE[Role.UPDATE])
            self._before.save(folder / step_facts.FOLDER / step_facts.UPDATED_WEIGHTS)
            self.gradients.save(folder / step_facts.FOLDER / step_facts.APPLIED_GRADIENTS)

    def _stepping(self, optimizer: torch.optim.Optimizer, _args: object, _kwargs: object) -> None:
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
    def is_number(value: Any) -> bool:
        return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)

    if name in _NO_EFFECT_ON_VALUES or name == "params":
        return None
    if isinstance(value, tuple | list):
        return [float(part) for part in value] if all(map(is_number, value)) else None
    return value if isinstance(value, bool) else float(value) if is_number(value) else None
