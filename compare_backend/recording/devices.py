"""Find the accelerators that a model lives on."""

from itertools import chain

import torch
from torch import nn

from compare_backend.model.errors import InputError


def find_accelerators(model: nn.Module) -> list[torch.device]:
    """The CUDA or NPU devices that hold the model's parameters and buffers; none for a CPU model."""
    devices = {tensor.device for tensor in chain(model.parameters(), model.buffers())}
    accelerators = sorted((device for device in devices if device.type not in ("cpu", "meta")), key=str)
    for device in accelerators:
        if device.type not in ("cuda", "npu"):
            raise InputError(f"record() supports models on cpu, cuda and npu, but this one is on {device}")
    return accelerators


def is_capturing_graph() -> bool:
    """While a device graph is being captured no work runs, and a copy to the host would end the capture."""
    backends = (torch.cuda, getattr(torch, "npu", None))
    return any(
        backend and backend.is_initialized() and getattr(backend, "is_current_stream_capturing", bool)()
        for backend in backends
    )
