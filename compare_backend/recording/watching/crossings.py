"""Follows the calls of a model's modules, and shows a subclass each tensor that crosses into or out of one.

The watched step stores those tensors, and a replay replaces them.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from compare_backend.accuracy.dumps.dump import Key, ModuleCall, TensorRole
from compare_backend.recording.portable.devices import is_capturing_graph
from compare_backend.recording.portable.names import unwrap
from compare_backend.recording.portable.training_events import is_recomputing
from compare_backend.recording.watching.keys import Swapper
from compare_backend.recording.watching.taps import share_memory

GRADIENT_OF = {TensorRole.INPUT: TensorRole.INPUT_GRADIENT, TensorRole.OUTPUT: TensorRole.OUTPUT_GRADIENT}


class CallInput(NamedTuple):
    """One input of a call: the tensor that the caller passed, and the one that we gave the module in its place."""

    passed: torch.Tensor
    received: torch.Tensor
    version: int | None  # None for a tensor of inference mode, which does not count its changes

    @property
    def changed(self) -> bool:
        return self.version is None or self.version != self.received._version

    def pass_on_changes(self) -> None:
        """If the module changed our substitute in place, copy the change into the caller's tensor."""
        if self.received is not self.passed and not share_memory(self.passed, self.received) and self.changed:
            self.passed.copy_(self.received)


@dataclass
class Frame:
    """One call of a module that has begun and not yet returned."""

    call: ModuleCall
    module: nn.Module
    caller: "Frame | None"
    recomputed: bool  # whether activation checkpointing made it; `call` is then the call that it repeats
    inputs: list[CallInput] = field(default_factory=list)
    isolated: bool = False  # whether its input was set to a reference's

    def owner(self, role: TensorRole) -> "Frame | None":
        """Return the call whose own code made this call's tensor of that role.

        A call makes its outputs and the gradients of its inputs. Its caller makes its inputs and the gradients of its
        outputs.
        """
        return self if role in (TensorRole.OUTPUT, TensorRole.INPUT_GRADIENT) else self.caller

    def shares_memory_with_input(self, tensor: torch.Tensor) -> bool:
        return any(share_memory(tensor, given.received) for given in self.inputs)


class Crossings:
    """A handler for `around_calls_of` that numbers the calls. Subclasses override `cross`, `starting` and `ended`."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self._names = {id(module): name for name, module in modules.items()}
        self._calls: Counter[str] = Counter()
        self._calls_before: Counter[str] = Counter()  # the counts as the latest outer call began
        self.open: Frame | None = None

    def cross(self, frame: Frame, key: Key, tensor: torch.Tensor, fixed: bool) -> torch.Tensor:
        """Called for each input and output. Returns the tensor to go on with, which may be another.

        A `fixed` tensor should be replaced only if its values must change: it was already seen in this call, or it lies
        in the caller's list or dict.
        """
        return tensor

    def starting(self, frame: Frame, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Called before a call's inputs cross."""

    def ended(self, frame: Frame, result: object) -> None:
        """Called after a call's outputs have crossed."""

    def __call__(
        self, module: nn.Module, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name = self._names.get(id(module))
        frame = None if name is None or is_capturing_graph() else self._frame(name, module)
        if frame is None:
            return proceed(*args, **kwargs)
        self.starting(frame, args, kwargs)
        inputs = self._swapper(frame, TensorRole.INPUT)
        args, kwargs = inputs.arguments(unwrap(module), args, kwargs)
        self.open = frame
        try:
            result = proceed(*args, **kwargs)
        finally:
            self.open = frame.caller
        inputs.write_back()
        result = self._swapper(frame, TensorRole.OUTPUT).result(result)
        self.ended(frame, result)
        for given in frame.inputs:
            given.pass_on_changes()
        frame.inputs.clear()  # a gradient's hook may keep the frame alive
        return result

    def _frame(self, name: str, module: nn.Module) -> Frame | None:
        """Number a call that is beginning. Return None for a recomputed call whose original is not known."""
        if is_recomputing():  # we know which call it repeats only if the latest outer call made just one
            repeats_one = self._calls[name] - self._calls_before[name] == 1
            return Frame(ModuleCall(name, self._calls[name] - 1), module, self.open, True) if repeats_one else None
        if self.open is None:
            self._calls_before = self._calls.copy()
        self._calls[name] += 1
        return Frame(ModuleCall(name, self._calls[name] - 1), module, self.open, False)

    def _swapper(self, frame: Frame, role: TensorRole) -> Swapper:
        swapped: dict[int, torch.Tensor] = {}

        def swap(slot: str, tensor: torch.Tensor) -> torch.Tensor:
            # One tensor in two slots stays one: attention tells self-attention by `query is key`.
            fixed = id(tensor) in swapped or (role is TensorRole.INPUT and bool((live := weak()) and live.in_mutable))
            crossed = swapped.setdefault(id(tensor), self.cross(frame, Key(frame.call, role, slot), tensor, fixed))
            if role is TensorRole.INPUT:
                frame.inputs.append(CallInput(tensor, crossed, None if crossed.is_inference() else crossed._version))
            return crossed

        swapper = Swapper(swap)
        weak = weakref.ref(swapper)  # a cycle would keep every tensor that crossed alive
        return swapper
