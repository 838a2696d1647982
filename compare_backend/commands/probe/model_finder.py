"""Finds a program's models among its live objects, since the loop may call only their parts, or compiled code."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from ...recording.portable.names import dotted, name_modules


def find_models(called: Iterable[Any], optimizers: Iterable[Optimizer]) -> list[nn.Module]:
    """Return the outermost modules that hold something called or trained, those with most trained weights first."""
    used = {id(callee): callee for callee in called if isinstance(callee, nn.Module)}
    trained = {id(weight) for one in optimizers for group in one.param_groups for weight in group["params"]}
    # `isinstance` would wake lazy proxies. A module whose constructor has not yet run has no `_modules`.
    live = (item for item in gc.get_objects() if issubclass(type(item), nn.Module) and "_modules" in vars(item))
    modules = {**used, **{id(module): module for module in live}}
    children = {id(child) for module in modules.values() for child in module.children()}
    roots = [module for address, module in modules.items() if address not in children]
    models = [
        root
        for root in roots
        if any(id(part) in used for part in root.modules()) or any(id(one) in trained for one in root.parameters())
    ]

    def importance(model: nn.Module) -> tuple[int, int]:
        weights = [weight for weight in model.parameters() if not isinstance(weight, nn.UninitializedParameter)]
        return sum(one.numel() for one in weights if id(one) in trained), sum(one.numel() for one in weights)

    return sorted(models or roots, key=importance, reverse=True) or [nn.Module()]


def name_further_models(named: dict[str, nn.Module], models: list[nn.Module]) -> dict[str, nn.Module]:
    """Name the modules of further models, such as a discriminator or a teacher, under their model's class name."""
    further: dict[str, nn.Module] = {}
    seen = set(map(id, named.values()))
    for model in models:
        modules = name_modules(model)
        prefix = type(modules[""]).__name__
        while prefix in further or prefix in named:
            prefix += "_"
        further.update({dotted(prefix, name).rstrip("."): one for name, one in modules.items() if id(one) not in seen})
        seen.update(map(id, modules.values()))
    return further
