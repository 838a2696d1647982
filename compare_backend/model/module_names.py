"""Translates a trace's name for a module, `nn.Module: Linear_3`, into its dotted name, `blocks.0.mlp.fc2`."""

from collections import Counter
from collections.abc import Iterable

MODULE_PREFIX = "nn.Module: "


def dotted_names(calls: Iterable[tuple[str | None, str]]) -> dict[str, str | None]:
    """Map each trace name to its dotted name, or to None for a module that is not part of the model.

    `calls` lists each module's dotted name and class in order of first call, which is how the profiler numbers them.
    """
    seen: Counter[str] = Counter()
    names = {}
    for name, class_name in calls:
        names[f"{MODULE_PREFIX}{class_name}_{seen[class_name]}"] = name
        seen[class_name] += 1
    return names
