"""Suspend torch.compile, so that hooks see every module and never end up inside the graphs that are timed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch._dynamo
from torch import nn


def is_compiled(module: nn.Module) -> bool:
    """Whether the module came from `torch.compile(module)` or had `module.compile()` called."""
    return isinstance(module, torch._dynamo.OptimizedModule) or getattr(module, "_compiled_call_impl", None) is not None


@contextmanager
def run_eagerly() -> Iterator[None]:
    if hasattr(torch.compiler, "set_stance"):
        with torch.compiler.set_stance("force_eager"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=r"Using `torch.compile\(module\)` when there are global hooks")
            yield
        return
    # Before torch 2.6 there is no switch. Graphs compiled earlier would skip the hooks, and graphs compiled now are
    # broken up by them, so both are dropped.
    torch._dynamo.reset()
    try:
        yield
    finally:
        torch._dynamo.reset()
