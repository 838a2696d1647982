"""Collects copies of tensors on the host, sampled to a bounded size, and writes them as one safetensors file."""

import json
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from compare_backend.accuracy.dumps.sampling import sample_stride

FORMAT_VERSION = "1"


def sample(values: torch.Tensor, limit: int | None) -> torch.Tensor:
    """Return the tensor, or an evenly spaced sample of it if it has more than `limit` elements."""
    if limit is None or values.numel() <= limit:
        return values
    return values.reshape(-1)[:: sample_stride(values.numel(), limit)]


class TensorDump:
    """Copies of tensors by key, in the order in which they were added."""

    def __init__(self, max_elements: int | None) -> None:
        self._max_elements = max_elements
        self.tensors: dict[str, torch.Tensor] = {}
        self.sampled_shapes: dict[str, list[int]] = {}

    def add(self, key: str, tensor: torch.Tensor, scale: float = 1.0) -> None:
        """Copy the tensor's present values, so that later in-place operations cannot reach them."""
        values = plain_values(tensor)
        if values is None:
            return
        kept = sample(values, self._max_elements)
        if kept is not values:
            self.sampled_shapes[key] = list(values.shape)
        kept = kept.to("cpu", copy=True, memory_format=torch.contiguous_format)
        self.tensors[key] = kept if scale == 1 else widened(kept) / scale

    def accumulate(self, key: str, tensor: torch.Tensor, scale: float = 1.0) -> None:
        """Add the tensor to what the key already holds."""
        earlier = self.tensors.get(key)
        self.add(key, tensor, scale)
        if earlier is not None:
            self.tensors[key] = earlier + self.tensors[key]

    def save(self, path: Path, **more_metadata: str) -> None:
        """Write the file, unless there is nothing to put in it."""
        if not self.tensors:
            return
        metadata = {
            "format_version": FORMAT_VERSION,
            "order": json.dumps(list(self.tensors)),
            "sampled": json.dumps(self.sampled_shapes),
        }
        path.parent.mkdir(exist_ok=True)
        save_file(self.tensors, path, metadata | more_metadata)
        # safetensors makes the file private whatever the umask, which would keep colleagues from reading the run.
        path.chmod(path.parent.stat().st_mode & 0o666)


def widened(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def plain_values(tensor: torch.Tensor) -> torch.Tensor | None:
    """A dense, real tensor that safetensors can hold, or None where there are no values to read."""
    if nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested:
        return None
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    values = tensor.detach() if type(tensor) in (torch.Tensor, nn.Parameter) else _unwrapped(tensor)
    if values is None:
        return None
    if values.is_quantized:
        return values.dequantize()
    if values.layout != torch.strided:
        values = values.to_dense()
    if values.numel() and not values.untyped_storage().size():  # FSDP frees a weight's memory between uses
        return None
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


@torch.no_grad()
def _unwrapped(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return the numbers that a tensor subclass stands for as a plain tensor, or None if it will not give them."""
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:  # it holds its own data
        return tensor.as_subclass(torch.Tensor).detach()
    # A DTensor gives this rank's part: gathering the others would be a collective. torchao's tensors dequantize.
    for method in ("to_local", "wait", "dequantize", "get_original_weight", "to_dense"):
        with suppress(AttributeError, NotImplementedError, RuntimeError, TypeError):
            if type(inner := getattr(tensor, method)()) is not type(tensor):
                return plain_values(inner)
    return None
