"""Tells a listener what a training loop does: backward passes, optimizer steps and a GradScaler's decisions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_post_hook

from .names import is_shard, name_parameters

_WATCHED_PARAMETERS = 8  # enough to see a hand-written update, and few enough to ask in a timed step


def is_recomputing() -> bool:
    """Whether a backward pass is running. A module that is called then is repeated by activation checkpointing."""
    return torch._C._current_graph_task_id() != -1


@contextmanager
def wrapped(owner: object, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Put `wrap(function)` in the place of a function. Several such blocks may end in any order."""
    function = getattr(owner, name)
    target = [wrap(function)]

    @wraps(function)
    def forwarding(*args: Any, **kwargs: Any) -> Any:
        return target[0](*args, **kwargs)

    forwarding.ended = False  # type: ignore[attr-defined]
    setattr(owner, name, forwarding)
    try:
        yield
    finally:
        target[0], forwarding.ended = function, True  # type: ignore[attr-defined]
        while getattr(outermost := getattr(owner, name), "ended", False):
            setattr(owner, name, outermost.__wrapped__)


@contextmanager
def before_scaler_calls(method: str, listener: Callable[..., None]) -> Iterator[None]:
    """Call `listener(scaler, *arguments)` before that method of any kind of GradScaler, if the scaler is enabled."""
    tell = torch._dynamo.disable(listener)

    def wrap(function: Any) -> Any:
        def reporting(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            if scaler.is_enabled():
                tell(scaler, *args, *kwargs.values())
            return function(scaler, *args, **kwargs)

        return reporting

    with ExitStack() as undo:
        for scaler_class in _with_subclasses(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler):
            if method in vars(scaler_class):
                undo.enter_context(wrapped(scaler_class, method, wrap))
        yield


@contextmanager
def after_backward(listener: Callable[[object], None]) -> Iterator[None]:
    """Call `listener(tensors)` after each backward pass that the loop itself starts."""

    @torch._dynamo.disable
    def tell(tensors: object) -> None:
        if not is_recomputing():
            listener(tensors)

    def wrap(backward: Any) -> Any:
        def reporting(tensors: object, *args: Any, **kwargs: Any) -> None:
            backward(tensors, *args, **kwargs)
            tell(tensors)

        return reporting

    with wrapped(torch.autograd, "backward", wrap):
        yield


def _with_subclasses(parent: type) -> list[type]:
    children: list[type] = parent.__subclasses__()
    return list(dict.fromkeys([parent, *(member for child in children for member in _with_subclasses(child))]))


class UpdateSign:
    """Notices that an iteration of training has ended: the weights were updated, or a GradScaler skipped that.

    An update written by hand is noticed through the version counters of a few parameters.
    """

    def __init__(self) -> None:
        self._parameters: list[nn.Parameter] = []
        self._versions = 0
        self._told = False

    def begin(self, modules: Mapping[str, nn.Module], hooks: ExitStack) -> None:
        trained = (p for p in name_parameters(modules).values() if p.requires_grad and not is_lazy(p))
        self._parameters = [p for p in trained if not p.is_inference() and not is_shard(p)][-_WATCHED_PARAMETERS:]
        self.reset()
        hooks.enter_context(register_optimizer_step_post_hook(self._tell))
        hooks.enter_context(before_scaler_calls("update", self._tell))

    def reset(self) -> None:
        self._told, self._versions = False, self._count_changes()

    @property
    def happened(self) -> bool:
        return self._told or self._count_changes() != self._versions

    def _count_changes(self) -> int:
        return sum(parameter._version for parameter in self._parameters)

    @torch._dynamo.disable
    def _tell(self, *_call: object) -> None:
        self._told = True
