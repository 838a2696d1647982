"""The bridge between a trace's `nn.Module: Linear_3` and a tensor's `blocks.0.mlp.fc2`."""

from collections import Counter
from collections.abc import Iterable

MODULE_PREFIX = "nn.Module: "


def dotted_names(calls: Iterable[tuple[str | None, str]]) -> dict[str, str | None]:
    """Trace name -> dotted name, from (dotted name, class) in order of first call. None: not part of the model."""
    seen: Counter[str] = Counter()
    names = {}
    for name, class_name in calls:
        names[f"{MODULE_PREFIX}{class_name}_{seen[class_name]}"] = name
        seen[class_name] += 1
    return names
