"""Builds `modules.json`, which gives the modules in a trace their dotted names.

A trace labels a module only as `nn.Module: <class>_<n>`. The file's n-th entry of that class holds its name.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import nn


class TracedModule(NamedTuple):
    """The module that one label of a trace stands for."""

    class_name: str
    address: int | None
    """The module's `id`, or None where the trace gives several modules the same label."""


def read_traced_modules(profiler: Any) -> list[TracedModule]:
    """Ask a finished `torch.profiler.profile` which object each label stands for.

    Counting calls in the called step would go wrong whenever the timed steps take another path: routed experts,
    dropped layers, compiled regions, or a loss object built afresh in each step.
    """
    frames = []
    pending = list(profiler.profiler.kineto_results.experimental_event_tree())
    while pending:
        event = pending.pop()
        pending += event.children
        module = getattr(event.extra_fields, "module", None)
        if module is not None:
            frames.append((event.start_time_ns, event.name, module.cls_name, module.self_ptr))
    by_label: dict[str, TracedModule] = {}
    for _, label, class_name, address in sorted(frames):
        # Two classes of one name are counted apart, so both have a `_0`.
        if by_label.setdefault(label, TracedModule(class_name, address)).address != address:
            by_label[label] = TracedModule(class_name, None)
    return list(by_label.values())


def list_modules(
    modules: dict[str, nn.Module], traced: list[TracedModule], called: Iterable[nn.Module]
) -> list[dict[str, str | None]]:
    """Return the entries of `modules.json`: the trace's modules, and then those that were called but not traced.

    The untraced ones come last, so that they cannot shift the numbers of the others.
    """
    names: dict[int | None, str] = {id(module): name for name, module in modules.items()}
    not_traced = names.keys() - {module.address for module in traced}
    listed = traced + as_traced(module for module in called if id(module) in not_traced)
    return [{"name": names.get(module.address), "class": module.class_name} for module in listed]


def as_traced(modules: Iterable[nn.Module]) -> list[TracedModule]:
    return [TracedModule(type(module).__name__, id(module)) for module in modules]
