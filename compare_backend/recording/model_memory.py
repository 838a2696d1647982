"""Writes down how much memory the model itself holds, which a trace cannot see: it was allocated before profiling."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import torch
from torch import nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from compare_backend.model.model_memory import MODEL_MEMORY_FILE, ModelMemory


def save_model_memory(model: nn.Module, folder: Path) -> None:
    """Call it between two steps. Storage that several tensors share counts once."""
    parameters = list(model.parameters())
    tensors: dict[str, Iterable[object]] = {
        "weights": [*parameters, *model.buffers()],
        "gradients": [parameter.grad for parameter in parameters if parameter.is_leaf],
        "optimizer_state": tree_leaves([list(optimizer.state.values()) for optimizer in _optimizers_of(parameters)]),
    }
    sizes: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(tensors, 0))
    counted = set()
    for kind, values in tensors.items():
        for storage in _storages(values):
            if (place := (storage.device, storage.data_ptr())) not in counted:
                counted.add(place)
                sizes[str(storage.device)][kind] += storage.nbytes()
    by_device = {device: ModelMemory(**kinds) for device, kinds in sizes.items()}
    (folder / MODEL_MEMORY_FILE).write_bytes(msgspec.json.encode(by_device))


def _optimizers_of(parameters: list[nn.Parameter]) -> Iterator[torch.optim.Optimizer]:
    """Searches the heap, because a hook on the optimizer would run inside the timed steps."""
    ours = set(map(id, parameters))
    for found in gc.get_objects():
        if issubclass(type(found), torch.optim.Optimizer) and ours.intersection(map(id, vars(found).get("state", ()))):
            yield found


def _storages(values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    """Looks inside sharded and quantised tensors, which keep their data in other tensors."""
    for value in values:
        if is_traceable_wrapper_subclass(value):
            yield from _storages(getattr(value, name) for name in value.__tensor_flatten__()[0])
        elif isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value) and value.layout == torch.strided:
            try:
                value.untyped_storage().data_ptr()
            except RuntimeError:  # a tensor subclass that hides its data
                continue
            yield value.untyped_storage()
