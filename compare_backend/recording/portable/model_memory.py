"""Writes down how much memory the model itself holds, which a trace cannot see: it was allocated before profiling."""

from __future__ import annotations

import gc
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils._pytree import tree_flatten


def save_model_memory(model: nn.Module, folder: Path) -> None:
    """Write the bytes of weights, gradients and optimizer state on each device.

    Call it between two steps. Storage that several tensors share counts once.
    """
    parameters = list(model.parameters())
    tensors: dict[str, Iterable[object]] = {
        "weights": [*parameters, *model.buffers()],
        "gradients": [parameter.grad for parameter in parameters if parameter.is_leaf],
        "optimizer_state": tree_flatten([list(one.state.values()) for one in _optimizers_of(parameters)])[0],
    }
    sizes: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(tensors, 0))
    counted = set()
    for kind, values in tensors.items():
        for storage in _storages(values):
            if (place := (storage.device, storage.data_ptr())) not in counted:
                counted.add(place)
                sizes[str(storage.device)][kind] += storage.nbytes()
    (folder / "model_memory.json").write_text(json.dumps(sizes))


def _optimizers_of(parameters: list[nn.Parameter]) -> Iterator[torch.optim.Optimizer]:
    """Find the optimizers of these parameters on the heap, because a hook would run inside the timed steps."""
    ours = set(map(id, parameters))
    for found in gc.get_objects():
        if issubclass(type(found), torch.optim.Optimizer) and ours.intersection(map(id, vars(found).get("state", ()))):
            yield found


def _storages(values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    """Yield the storage of each tensor, looking inside sharded and quantised ones, which keep their data in others."""
    for value in values:
        if isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__"):
            yield from _storages(getattr(value, name) for name in value.__tensor_flatten__()[0])
        elif isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value) and value.layout == torch.strided:
            try:
                value.untyped_storage().data_ptr()
            except RuntimeError:  # a tensor subclass that hides its data
                continue
            yield value.untyped_storage()
