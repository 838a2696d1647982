"""Find the accelerators that a model computes on, and wait for them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import torch
from torch import nn

SUPPORTED_ACCELERATORS = ("cuda", "npu")


def find_accelerators(model: nn.Module) -> list[torch.device]:
    """The devices other than the CPU on which the model computes; none for a CPU model."""
    named = {device for device in _devices(model) if device.type not in ("cpu", "meta")}
    return sorted({_with_index(device) for device in named}, key=str)


def _devices(model: nn.Module) -> Iterator[torch.device]:
    """Yield the devices of the model's weights and buffers.

    Offloaded weights rest on the CPU, so FSDP and accelerate are asked where they compute.
    """
    for tensor in chain(model.parameters(), model.buffers()):
        mesh = getattr(tensor, "device_mesh", None)  # FSDP2
        yield torch.device(mesh.device_type) if mesh is not None and tensor.is_cpu else tensor.device
    for module in model.modules():
        of_fsdp1 = vars(module).get("compute_device")
        of_accelerate = getattr(vars(module).get("_hf_hook"), "execution_device", None)
        for device in (of_fsdp1, of_accelerate):
            if isinstance(device, (torch.device, str, int)):
                yield torch.device(device)


def _with_index(device: torch.device) -> torch.device:
    if device.index is None and device.type in SUPPORTED_ACCELERATORS:
        return torch.device(device.type, getattr(torch, device.type).current_device())
    return device


def synchronize(accelerators: list[torch.device]) -> None:
    for device in accelerators:
        getattr(torch, device.type).synchronize(device)


def is_capturing_graph() -> bool:
    """Whether a device graph is being captured. No work runs then, and a copy to the host would break the capture."""
    backends = (torch.cuda, getattr(torch, "npu", None))
    return any(
        backend and backend.is_initialized() and getattr(backend, "is_current_stream_capturing", bool)()
        for backend in backends
    )
