"""Makes compiled and graphed code run eagerly for a while, and notes which modules it belongs to."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch._dynamo import eval_frame

from compare_backend.recording.watching.interception import replaced

_MODULE_CALL = nn.Module._wrapped_call_impl.__code__
# These call the compiler even in eager code, to find the tensors that a function captured and give them gradients.
_COMPILE_THEMSELVES = ("torch.nn.attention.flex_attention", "torch._higher_order_ops.")


@dataclass
class CompiledCode:
    """Where `run_eagerly` met compiled or graphed code. It is false if there was none."""

    modules: dict[int, nn.Module] = field(default_factory=dict)  # by `id`, the innermost module around each region
    outside_modules: bool = False  # a compiled function that no module called, such as the whole step

    def __bool__(self) -> bool:
        return bool(self.modules) or self.outside_modules


@contextmanager
def run_eagerly(modules: Iterable[nn.Module], found: CompiledCode | None = None) -> Iterator[None]:
    """Suspend `torch.compile` and the modules' device graphs in this block, and note in `found` where they were met."""
    found = CompiledCode() if found is None else found
    with ExitStack() as undo:
        for module in modules:
            if "make_graphed_callables" in getattr(vars(module).get("forward"), "__qualname__", ""):
                undo.callback(vars(module).update, forward=vars(module).pop("forward"))
                found.modules[id(module)] = module
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.enter_context(_noting_regions(found))
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", message="flex_attention called without torch.compile")
        yield


@contextmanager
def _noting_regions(found: CompiledCode) -> Iterator[None]:
    """Note the module around each compiled function that is entered.

    Each of them asks for the compiler's stance as it starts, so that question is the one place where all can be seen.
    """
    ask_stance = eval_frame._callback_from_stance

    def noting(callback: Any) -> Any:
        if callback:
            wrapper, *callers = _callers()
            if callers[0].f_globals.get("__name__", "").startswith(_COMPILE_THEMSELVES):
                return callback
            if not any(frame.f_code is wrapper.f_code for frame in callers):  # else it is part of a larger region
                module = next((frame.f_locals["self"] for frame in callers if frame.f_code is _MODULE_CALL), None)
                if module is None:
                    found.outside_modules = True
                else:
                    found.modules[id(module)] = module
        return ask_stance(callback)

    with replaced(eval_frame, "_callback_from_stance", noting):
        yield


def _callers() -> Iterator[FrameType]:
    """Yield the stack's frames outwards, leaving out this function and its caller."""
    frame = inspect.currentframe()
    for _ in range(2):
        frame = frame and frame.f_back
    while frame:
        yield frame
        frame = frame.f_back
