"""Gives modules and parameters dotted names that stay the same when DDP, FSDP or the compiler wraps the model."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn

# Wrapper class -> the attribute that holds what it wraps. By name, as importing these is slow or depends on the build.
_WRAPPED_ATTRIBUTE = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}


def name_modules(model: nn.Module) -> dict[str, nn.Module]:
    """`named_modules()` of the bare model: wrappers are left out, and a shared module keeps its first name."""
    modules: dict[str, nn.Module] = {}
    seen: set[int] = set()

    def visit(name: str, module: nn.Module) -> None:
        module = unwrap(module)
        if id(module) in seen:
            return
        seen.add(id(module))
        modules[name] = module
        for attribute, child in module.named_children():
            visit(dotted(name, attribute), child)

    visit("", model)
    return modules


def dotted(parent: str, child: str) -> str:
    return f"{parent}.{child}" if parent else child


def unwrap(module: nn.Module) -> nn.Module:
    for cls in type(module).__mro__:
        if cls.__name__ in _WRAPPED_ATTRIBUTE and cls.__module__.startswith("torch."):
            return unwrap(getattr(module, _WRAPPED_ATTRIBUTE[cls.__name__]))
    return module


def name_parameters(modules: Mapping[str, nn.Module]) -> dict[str, nn.Parameter]:
    """Return the parameters by dotted name, as they are between steps (under FSDP, sharded).

    A shared parameter has its first name.
    """
    found: dict[int, tuple[str, nn.Parameter]] = {}
    for name, module in modules.items():
        for attribute, parameter in module._parameters.items():
            if parameter is not None:
                found.setdefault(id(parameter), (dotted(name, attribute), parameter))
    return dict(found.values())


def is_shard(tensor: torch.Tensor) -> bool:
    """Whether it is this rank's part of a DTensor, or of a parameter that FSDP1 has flattened."""
    if getattr(tensor, "_fsdp_flattened", False) and isinstance(tensor, nn.Parameter):
        return True
    return any(not placement.is_replicate() for placement in getattr(tensor, "placements", ()))
