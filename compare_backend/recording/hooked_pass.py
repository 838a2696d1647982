"""Run one step under hooks, and keep each module's inputs and outputs and each parameter's gradient."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from compare_backend.recording.dump import TensorDump
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.keys import arguments_by_slot, key_tensors
from compare_backend.recording.names import dotted

# Bounds the dump of a step that loops, such as text generation.
MAX_CALLS_PER_MODULE = 32


@dataclass(frozen=True)
class HookedPass:
    inputs: TensorDump
    activations: TensorDump
    gradients: TensorDump
    called: dict[int, nn.Module] = field(default_factory=dict)
    """Every module that the step called, the model's or not, by `id` in order of first call."""

    def save_tensors(self, folder: Path) -> None:
        self.inputs.save(folder / "inputs.safetensors")
        self.activations.save(folder / "activations.safetensors")
        self.gradients.save(folder / "gradients.safetensors")


def run_hooked_pass(modules: dict[str, nn.Module], step: Callable[[], object], max_elements: int | None) -> HookedPass:
    seen = HookedPass(TensorDump(max_elements), TensorDump(max_elements), TensorDump(max_elements))

    @torch._dynamo.disable
    def note_call(module: nn.Module, _args: object) -> None:
        seen.called.setdefault(id(module), module)

    with run_eagerly(), ExitStack() as hooks:
        hooks.enter_context(register_module_forward_pre_hook(note_call))
        watched: dict[int, nn.Parameter] = {}
        for name, module in modules.items():
            _hook_gradients(name, module, seen.gradients, watched, hooks)
            if _takes_hooks(module):
                _hook_calls(name, module, seen, hooks)
        step()
    return seen


def _hook_calls(name: str, module: nn.Module, seen: HookedPass, hooks: ExitStack) -> None:
    call_numbers = count()
    open_calls: list[int] = []  # a module may call itself

    @torch._dynamo.disable
    def before(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not _is_recomputing():
            open_calls.append(next(call_numbers))
            keep(seen.inputs, open_calls[-1], arguments_by_slot(module, args, kwargs))

    @torch._dynamo.disable
    def after(_module: nn.Module, _args: object, output: object) -> None:
        if not _is_recomputing():
            keep(seen.activations, open_calls.pop(), output)

    def keep(dump: TensorDump, call: int, value: object) -> None:
        if call < MAX_CALLS_PER_MODULE:
            for key, tensor in key_tensors(name, call, value):
                dump.add(key, tensor)

    # Outside the user's own hooks at both ends, so that what those change counts as this module's doing.
    hooks.enter_context(module.register_forward_pre_hook(before, prepend=True, with_kwargs=True))
    hooks.enter_context(module.register_forward_hook(after))


def _hook_gradients(
    name: str, module: nn.Module, gradients: TensorDump, watched: dict[int, nn.Parameter], hooks: ExitStack
) -> None:
    """Sum what autograd sends each parameter: `.grad` may hold older gradients, and the step usually clears it."""

    def watch(key: str, parameter: nn.Parameter) -> None:
        @torch._dynamo.disable
        def keep(gradient: torch.Tensor | None) -> None:
            if gradient is not None:
                gradients.accumulate(key, gradient)

        watched[id(parameter)] = parameter
        hooks.enter_context(parameter.register_hook(keep))

    @torch._dynamo.disable
    def watch_new_parameters(*_call: object) -> None:
        for attribute, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad and id(parameter) not in watched and not nn.parameter.is_lazy(parameter):
                watch(dotted(name, attribute), parameter)

    watch_new_parameters()
    if _takes_hooks(module):  # lazy and sharded modules only get their real parameters when called
        hooks.enter_context(module.register_forward_pre_hook(watch_new_parameters))


def _takes_hooks(module: nn.Module) -> bool:
    return not isinstance(module, torch.jit.ScriptModule)


def _is_recomputing() -> bool:
    """A forward call made from inside backward is activation checkpointing at work."""
    return torch._C._current_graph_task_id() != -1
