"""Puts a function around module calls. Unlike a hook, it is outside the user's own hooks and outside compiled code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch._dynamo
from torch import nn

Handler = Callable[[nn.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Takes the module, a function that goes on with the call, and its arguments; returns the call's result."""


@contextmanager
def around_all_calls(handler: Handler) -> Iterator[None]:
    """For eager code only: the compiler would trace the handler."""
    call = nn.Module.__call__

    def intercepted(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return handler(module, partial(call, module), args, kwargs)

    with replaced(nn.Module, "__call__", intercepted):
        yield


@contextmanager
def around_calls_of(modules: Iterable[nn.Module], handler: Handler) -> Iterator[None]:
    """Uses the slot of `Module.compile()`, which also lies outside the frame that the profiler labels."""

    def intercepted(module: nn.Module, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handler(module, proceed, args, kwargs)

    with ExitStack() as undo:
        for module in modules:
            attributes, slot = vars(module), "_compiled_call_impl"  # a compiled wrapper forwards `setattr`
            compiled = attributes.get(slot)
            undo.callback(attributes.update, {slot: compiled}) if compiled else undo.callback(attributes.pop, slot)
            attributes[slot] = partial(intercepted, module, compiled or module._call_impl)
        yield


@contextmanager
def replaced(holder: object, name: str, value: object) -> Iterator[None]:
    earlier = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, earlier)


def is_recomputing() -> bool:
    """A forward call made from inside backward is activation checkpointing at work."""
    return torch._C._current_graph_task_id() != -1
