"""Puts a function around module calls. Unlike a hook, it is outside the user's own hooks and outside compiled code."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

Handler = Callable[[nn.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Takes the module, a function that goes on with the call, and its arguments; returns the call's result."""

_SLOT = "_compiled_call_impl"


@contextmanager
def around_calls_of(modules: Iterable[nn.Module], handler: Handler) -> Iterator[None]:
    """Send every call of these modules through `handler` in this block.

    It uses the attribute in which `Module.compile()` keeps its function. A later handler goes outside an earlier one.
    Calls inside a compiled region are not seen.
    """

    def intercepted(module: nn.Module, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # as a module that flex_attention's score_mod calls
            return proceed(*args, **kwargs)
        return handler(module, proceed, args, kwargs)

    def remove(attributes: dict[str, Any], ours: object, earlier: object) -> None:
        if attributes.get(_SLOT) is ours:  # else the module has been compiled since
            attributes.update({_SLOT: earlier}) if earlier else attributes.pop(_SLOT)

    def replicate(module: nn.Module, original: Any = nn.Module._replicate_for_data_parallel) -> nn.Module:
        replica = original(module)
        vars(replica).pop(_SLOT, None)  # it would run the module on the first device
        return replica

    with ExitStack() as undo:
        undo.enter_context(replaced(nn.Module, "_replicate_for_data_parallel", replicate))
        for module in modules:
            attributes = vars(module)  # a compiled wrapper forwards `setattr`
            earlier = attributes.get(_SLOT)
            attributes[_SLOT] = partial(intercepted, module, earlier or module._call_impl)
            undo.callback(remove, attributes, attributes[_SLOT], earlier)
        yield


@contextmanager
def around_outer_calls(modules: Iterable[nn.Module], handler: Handler) -> Iterator[None]:
    """Send the loop's calls of the model through `handler` in this block.

    The model is taken to be the first module called that is one of `modules` or wraps one. Its class's `__call__` is
    replaced, so that the handler runs outside the range that the profiler labels with the module.
    """
    parts, depth = {id(module) for module in modules}, [0]

    def handled(entry: nn.Module, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():
            return handler(entry, partial(call, entry), args, kwargs)
        if depth[0]:  # the entry calls itself
            return call(entry, *args, **kwargs)
        depth[0] += 1
        try:
            return handler(entry, partial(call, entry), args, kwargs)
        finally:
            depth[0] -= 1

    def follow(entry: nn.Module) -> None:
        kind, call = type(entry), type(entry).__call__
        own = vars(kind).get("__call__")

        def intercepted(called: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return handled(entry, call, args, kwargs) if called is entry else call(called, *args, **kwargs)

        kind.__call__ = intercepted  # type: ignore[method-assign]
        undo.callback(lambda: setattr(kind, "__call__", own) if own else delattr(kind, "__call__"))

    def searching(called: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not any(id(part) in parts for part in called.modules()):
            return plain_call(called, *args, **kwargs)
        search.close()
        follow(called)
        return handled(called, plain_call, args, kwargs)

    plain_call = nn.Module.__call__
    with ExitStack() as undo, ExitStack() as search:
        search.enter_context(replaced(nn.Module, "__call__", searching))
        yield


@contextmanager
def before_any_call(note: Callable[[nn.Module], None]) -> Iterator[None]:
    """Call `note(module)` before any module is called, even one outside the model, such as a wrapper or a loss."""
    tell = torch._dynamo.disable(note)

    def hook(module: nn.Module, _args: object) -> None:
        if not torch.compiler.is_compiling():
            tell(module)

    with register_module_forward_pre_hook(hook), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"Using `torch.compile\(module\)` when there are global hooks")
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute to `value` for the length of the block."""
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)
