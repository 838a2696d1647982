"""Keeps the step's first call of the model, so that it can be made again."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from compare_backend.recording.watching.keys import Swapper, tensors_in
from compare_backend.recording.watching.taps import is_plain


class FirstCall:
    """A handler for `around_calls_of` that keeps the first call's module, arguments and autocast settings."""

    def __init__(self) -> None:
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        self._autocast: dict[str, torch.dtype] = {}
        self.module: nn.Module | None = None

    def __call__(
        self, module: nn.Module, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self.module is None:
            self.module, self._arguments = module, _copied((args, kwargs))
            kinds = {"cpu", *(tensor.device.type for tensor in self.tensors)} - {"meta"}
            self._autocast = {kind: torch.get_autocast_dtype(kind) for kind in kinds if torch.is_autocast_enabled(kind)}
        return proceed(*args, **kwargs)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in(self._arguments).values())

    def again(self) -> Any:
        """Make the call again. Do so only once, since the call may change its arguments."""
        assert self.module is not None
        with ExitStack() as modes:
            for kind, dtype in self._autocast.items():
                modes.enter_context(torch.autocast(kind, dtype))
            args, kwargs = self._arguments
            return self.module(*args, **kwargs)


def _copied(arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copy a call's arguments.

    Objects are copied as well as tensors, since the call may write into a key-value cache.
    """

    def own(value: Any) -> Any:
        if isinstance(value, torch.Tensor | nn.Module) or callable(value) or tensors_in(value):
            return Swapper(lambda _, tensor: tensor.detach().clone() if is_plain(tensor) else tensor).result(value)
        try:
            return copy.deepcopy(value)
        except (TypeError, RuntimeError):  # it holds a lock, or a tensor of a graph
            return value

    args, kwargs = arguments
    with torch.inference_mode(False):
        return tuple(map(own, args)), {name: own(value) for name, value in kwargs.items()}
