"""Watches a model's weights and buffers during one step, and collects the parameters' gradients."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from compare_backend.recording.portable.devices import is_capturing_graph
from compare_backend.recording.portable.names import dotted, is_shard
from compare_backend.recording.portable.training_events import before_scaler_calls
from compare_backend.recording.watching.dump import TensorDump

STATE_ELEMENTS = 8192  # kept of each weight or update. Few will do: they only explain errors that outputs show.
_FLAT = "_flat_param"  # FSDP1 keeps a unit's parameters in one, and gives each module views of it while it runs


class LossScale:
    """Finds the factor by which a `GradScaler` multiplies every gradient of a step, so that it can be divided out."""

    def __init__(self) -> None:
        self.factor = 1.0
        self._scaler: Any = None

    def watching(self) -> AbstractContextManager[None]:
        return before_scaler_calls("scale", self._note)

    def _note(self, scaler: Any, *_outputs: object) -> None:
        self._scaler, self.factor = scaler, scaler.get_scale()

    @property
    def overflowed(self) -> bool:
        """Whether the step's gradients were not finite, which shows in the scaler lowering its factor."""
        return self._scaler is not None and self._scaler.get_scale() < self.factor


class ParameterWatch:
    """Copies weights and gradients into dumps. Name the dumps with the `keep_` methods, and then call `begin()`.

    Lazy and sharded modules have their real parameters only while they are called, so each module is looked at again
    then.
    """

    def __init__(self, modules: Mapping[str, nn.Module], scale: LossScale, hooks: ExitStack) -> None:
        self._modules, self._hooks = modules, hooks
        self.scale = scale
        self._seen: dict[int, tuple[str, torch.Tensor]] = {}
        self._views: dict[int, list[str]] = defaultdict(list)
        self._on_tensor: list[Callable[[str, torch.Tensor], None]] = []
        self._on_gradient: list[Callable[[str, torch.Tensor, float], None]] = []
        self._main_gradients: dict[str, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self._awaiting_backward_end = False
        self.modules_holding: dict[str, list[str]] = defaultdict(list)  # by parameter; several if it is shared

    def keep_gradients(self, dump: TensorDump) -> None:
        """Sum into `dump` the gradients that autograd sends.

        `.grad` would not do: it may hold older gradients, and the step usually clears it.
        """
        self._on_gradient.append(
            lambda name, gradient, scale: (dump.add if name in self._main_gradients else dump.accumulate)(
                name, gradient, scale
            )
        )

    def keep_weights(self, dump: TensorDump, shards: set[str]) -> None:
        """Copy the weights into `dump`, and add to `shards` the names of which only this rank's part was seen."""

        def keep(name: str, tensor: torch.Tensor) -> None:
            if name not in dump.tensors or name in shards:
                dump.sampled_shapes.pop(name, None)
                dump.add(name, tensor)
                (shards.add if is_shard(tensor) else shards.discard)(name)

        self._on_tensor.append(keep)

    def begin(self, while_called: bool = True) -> None:
        for module in self._modules.values():
            flat = dict(module._parameters.items()).get(_FLAT)
            for view in getattr(flat, "_param_infos", ()):
                self._views[id(view.module)].append(view.param_name)
        for name, module in self._modules.items():
            self._look(name, module, at_rest=True)
            if while_called and not isinstance(module, torch.jit.ScriptModule):
                hook = module.register_forward_pre_hook(lambda called, _args, name=name: self._look(name, called))
                self._hooks.enter_context(hook)

    def during_backward(self) -> None:
        """Arrange for `main_grad` to be read when this backward pass ends.

        Megatron's layers add their gradients there themselves, and send autograd nothing or a dummy.
        """
        if self._main_gradients and not self._awaiting_backward_end:
            self._awaiting_backward_end = True
            torch.autograd.Variable._execution_engine.queue_callback(self._read_main_gradients)

    def _look(self, module_name: str, module: nn.Module, at_rest: bool = False) -> None:
        """Start watching those of the module's own tensors that are new.

        `at_rest` means that it is not being called.
        """
        if is_capturing_graph():
            return
        for attribute, tensor in self._own_tensors(module):
            is_stale_view = (
                at_rest and attribute in self._views.get(id(module), ()) and not isinstance(tensor, nn.Parameter)
            )
            if is_stale_view or nn.parameter.is_lazy(tensor):
                continue
            is_new = id(tensor) not in self._seen
            name, _ = self._seen.setdefault(id(tensor), (dotted(module_name, attribute), tensor))
            if module_name not in self.modules_holding[name]:
                self.modules_holding[name].append(module_name)
            if is_new:
                self._watch(name, tensor, attribute not in module._buffers)

    def _own_tensors(self, module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
        views = {name: vars(module).get(name) for name in self._views.get(id(module), ())}
        for attribute, tensor in (*module._parameters.items(), *module._buffers.items(), *views.items()):
            if tensor is not None and attribute != _FLAT:
                yield attribute, tensor

    def _watch(self, name: str, tensor: torch.Tensor, is_parameter: bool) -> None:
        for keep in self._on_tensor:
            keep(name, tensor)
        if not (is_parameter and tensor.requires_grad):
            return
        if isinstance(main := getattr(tensor, "main_grad", None), torch.Tensor):
            self._main_gradients[name] = tensor, main.to("cpu", copy=True) if main.any() else None
        self._hooks.enter_context(tensor.register_hook(partial(self._arriving, name)))

    def _arriving(self, name: str, gradient: torch.Tensor | None) -> None:
        self.during_backward()
        if gradient is not None and name not in self._main_gradients and not is_capturing_graph():
            for keep in self._on_gradient:
                keep(name, gradient, self.scale.factor)

    def _read_main_gradients(self) -> None:
        self._awaiting_backward_end = False
        for name, (parameter, earlier) in self._main_gradients.items():
            total = vars(parameter)["main_grad"]
            if parameter.grad is not None and not getattr(parameter, "grad_added_to_main_grad", False):
                total = total + parameter.grad  # nothing has moved it over yet
            for keep in self._on_gradient:
                keep(name, total if earlier is None else total - earlier.to(total.device), self.scale.factor)
