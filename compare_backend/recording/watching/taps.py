"""Adds nodes to the autograd graph at a module's boundary, so that the gradient there can be read or replaced.

A hook on the tensor itself would see the sum of the gradients from all its users, not one module's share.
"""

from collections.abc import Callable
from typing import Any

import torch

OnGradient = Callable[[torch.Tensor], torch.Tensor | None]


class _StandIn(torch.autograd.Function):
    """Has the values of one tensor, and sends its gradient to another."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)
        return values.detach()

    @staticmethod
    def backward(_context: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, None]:
        return gradient, None


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether this is an ordinary dense tensor, which a copy can replace without the model noticing."""
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    is_packed = tensor.dtype == getattr(torch, "float4_e2m1fn_x2", None)  # no operator converts or compares it
    special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or is_packed
    return ordinary and not special and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return is_plain(first) and is_plain(second) and torch._C._is_alias_of(first, second)  # type: ignore[attr-defined]


def has_gradient(tensor: torch.Tensor) -> bool:
    """Whether the tensor will get a gradient that `tapped` can see.

    A tensor that carries attributes is left alone, since its substitute would lack them.
    """
    wanted = tensor.requires_grad and torch.is_grad_enabled()
    return wanted and is_plain(tensor) and not vars(tensor) and not torch._C._are_functorch_transforms_active()


def stand_in(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return a copy of `values` that has the tensor's layout, and sends its gradient on to the tensor."""
    with torch.inference_mode(False), torch.no_grad():  # only an ordinary tensor counts its in-place changes
        copy = torch.empty_like(tensor).copy_(values)
    return _StandIn.apply(tensor, copy) if tensor.requires_grad and torch.is_grad_enabled() else copy


def tapped(tensor: torch.Tensor, on_gradient: OnGradient, shared: bool) -> torch.Tensor:
    """Return a substitute for the tensor, in the same memory, whose gradient `on_gradient` sees and may replace.

    A `shared` tensor is still in use elsewhere, so an in-place change must reach its graph: that takes a view. Autograd
    drops a view's node once it is changed in place, so the others get a node that is no view.
    """
    tap = tensor.view_as(tensor) if shared else _StandIn.apply(tensor, tensor.detach())

    def arriving(gradients: tuple[torch.Tensor | None, ...]) -> tuple[torch.Tensor] | None:
        other = None if gradients[0] is None else on_gradient(gradients[0])
        return None if other is None else (other,)

    # A node's hook runs after those that the receiver put on the tensor, which are the receiver's doing.
    assert tap.grad_fn is not None
    tap.grad_fn.register_prehook(arriving)
    return tap
