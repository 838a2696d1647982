"""Runs a step in which every tensor that enters or leaves a module is measured and replaced by a reference's.

No error can then travel from one module to the next, so each error that is measured is one module's own. The reference
is a recorded base in isolation, and an eager run in the check of compiled code.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from compare_backend.accuracy.checks.padding import laid_over, padding_mask
from compare_backend.accuracy.dumps.dump import Key, ModuleCall, Record, TensorRole
from compare_backend.accuracy.dumps.step_facts import OwnError
from compare_backend.accuracy.tensors import as_tensor
from compare_backend.recording.rerunning.own_errors import own_error
from compare_backend.recording.watching.crossings import GRADIENT_OF, Crossings, Frame
from compare_backend.recording.watching.dump import TensorDump
from compare_backend.recording.watching.parameters import LossScale, ParameterWatch
from compare_backend.recording.watching.taps import has_gradient, is_plain, stand_in, tapped


class Expected(NamedTuple):
    """One tensor of the reference, which is loaded only when it is needed."""

    key: Key  # in the reference's names
    load: Callable[[], torch.Tensor]


class Difference(NamedTuple):
    """A tensor minus its reference, and the name of the module whose code made that tensor."""

    owner: str
    values: torch.Tensor


class Replay(Crossings):
    """Does the replacing, forward and backward, and collects the `errors`. Install it with `around_calls_of`."""

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        reference: Mapping[Key, Expected],
        max_elements: int | None,
        keeps_differences: bool = False,
    ) -> None:
        super().__init__(modules)
        self._reference, self._keeps_differences = reference, keeps_differences
        self._scale, self._gradients = LossScale(), TensorDump(max_elements)
        self._given_gradient: set[str] = set()  # modules whose output's gradient was set to the reference's
        self._outer_calls = 0
        self._real_tokens: np.ndarray | None = None
        self.errors: list[OwnError] = []
        self.differences: dict[Key, Difference] = {}  # of the first outer call

    @contextmanager
    def watching_gradients(self, modules: Mapping[str, nn.Module], while_called: bool = True) -> Iterator[None]:
        """Collect the parameters' gradients in this block, if the reference has any gradients."""
        if not any(
            key.role is TensorRole.GRADIENT or key.role is TensorRole.OUTPUT_GRADIENT for key in self._reference
        ):
            yield
            return
        with ExitStack() as hooks, self._scale.watching():
            parameters = ParameterWatch(modules, self._scale, hooks)
            parameters.keep_gradients(self._gradients)
            parameters.begin(while_called)
            yield
        if self._scale.overflowed:
            self.errors = [error for error in self.errors if TensorRole(error.role).forward]
            self._gradients.tensors.clear()

    def measure_gradients(self, otherwise: str | None = None) -> None:
        """Measure the parameters' gradients against the reference's.

        Each error is charged to the nearest module around the parameter that was given the reference's output gradient.
        If there is none, it is charged to `otherwise`, or left out.
        """
        for name, gradient in self._gradients.tensors.items():
            module, _, attribute = name.rpartition(".")
            key = Key(ModuleCall(module), TensorRole.GRADIENT, attribute)
            while module and module not in self._given_gradient:
                module = module.rpartition(".")[0]
            owner = module if module in self._given_gradient else otherwise
            if owner is not None and (reference := self._load(key, gradient)) is not None:
                self._measure(key, owner, reference, gradient)

    def starting(self, frame: Frame, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        frame.isolated = True
        if frame.caller is None and not frame.recomputed:
            self._outer_calls, self._real_tokens = self._outer_calls + 1, None

    def cross(self, frame: Frame, key: Key, tensor: torch.Tensor, fixed: bool) -> torch.Tensor:
        reference = self._load(key, tensor) if frame.isolated and is_plain(tensor) else None
        if reference is None:
            # Without its main input in place a module is no boundary, and what it does counts as its caller's.
            frame.isolated &= not (key.role is TensorRole.INPUT and not key.slot)
            return tensor
        if key.slot.rpartition(".")[2] == "attention_mask" and reference.dim() in (1, 2):
            self._real_tokens = padding_mask(Record.of(as_tensor(reference)))
        if (owner := _nearest_isolated(frame.owner(key.role))) is not None and not frame.recomputed:
            difference = self._measure(key, owner, reference, tensor.detach())
            if difference is not None and self._keeps_differences and self._outer_calls == 1:
                self.differences[key] = Difference(owner, difference)

        shared = key.role is TensorRole.INPUT or frame.shares_memory_with_input(tensor)
        wanted = in_dtype(reference, tensor.dtype)
        if not torch.equal(wanted, tensor):
            if key.role is TensorRole.OUTPUT and any(
                tensor is given.received and given.changed for given in frame.inputs
            ):
                tensor.data.copy_(wanted)  # the module works in place, and its caller may rely on that
            else:
                tensor, shared = stand_in(tensor, wanted), False
        back = key._replace(role=GRADIENT_OF[key.role])
        if back in self._reference and has_gradient(tensor):
            return tapped(tensor, partial(self._crossing_back, back, _nearest_isolated(frame.owner(back.role))), shared)
        return tensor

    def _crossing_back(self, key: Key, owner: str | None, gradient: torch.Tensor) -> torch.Tensor | None:
        """Measure a gradient that passes a module's boundary, and return the reference's to use instead."""
        reference = self._load(key, gradient) if is_plain(gradient) else None
        if reference is None:
            return None
        if key.role is TensorRole.OUTPUT_GRADIENT:
            self._given_gradient.add(key.call.module)
        if owner is not None:
            self._measure(key, owner, reference, gradient.detach(), self._scale.factor)
        scaled = reference if self._scale.factor == 1 else reference.float() * self._scale.factor
        return scaled.to(gradient.dtype, copy=True)

    def _load(self, key: Key, like: torch.Tensor) -> torch.Tensor | None:
        """Return the reference's tensor in the shape and on the device of `like`, or None if it has none that fits."""
        reference = self._reference[key].load() if key in self._reference else None
        if reference is None or like.is_complex() or reference.is_floating_point() != like.is_floating_point():
            return None
        fits = [size for size in reference.shape if size != 1] == [size for size in like.shape if size != 1]
        return reference.reshape(like.shape).to(like.device) if fits else None

    def _measure(
        self, key: Key, owner: str, reference: torch.Tensor, values: torch.Tensor, scale: float = 1.0
    ) -> torch.Tensor | None:
        tokens = None if key.role.of_parameter else self._real_tokens
        if tokens is not None and (real := laid_over(tokens, tuple(values.shape))) is not None:
            # Kernels differ in what they make of padding, which nothing reads.
            padding = torch.from_numpy(~real).to(values.device).reshape(*real.shape, *[1] * (values.dim() - real.ndim))
            reference, values = reference.masked_fill(padding, 0), values.masked_fill(padding, 0)
        with torch.autocast(values.device.type, enabled=False):
            figures, difference = own_error(key, owner, self._reference[key].key.name, reference, values, scale)
        self.errors.append(figures)
        return difference


def in_dtype(reference: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Cast a reference to another dtype, turning a mask's lowest number into that dtype's lowest number.

    A plain cast could give minus infinity, which would turn a fully masked row into NaNs.
    """
    if dtype == reference.dtype or not dtype.is_floating_point:
        return reference.to(dtype)
    is_mask = reference == torch.finfo(reference.dtype).min
    return torch.where(is_mask, torch.finfo(dtype).min, reference.to(dtype)) if is_mask.any() else reference.to(dtype)


def _nearest_isolated(frame: Frame | None) -> str | None:
    """Name the module of this call, or of its nearest caller, whose input was replaced by the reference's."""
    while frame and not frame.isolated:
        frame = frame.caller
    return frame.call.module if frame else None
