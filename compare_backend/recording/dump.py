"""One safetensors file in the making: host copies of tensors, sampled to a bounded size."""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file

FORMAT_VERSION = "1"


def sample_stride(elements: int, limit: int) -> int:
    """The smallest stride that keeps at most `limit` elements and shares no factor with any dimension.

    A shared factor would return to the same few columns in every row. Changing this rule makes new recordings
    incomparable with stored ones.
    """
    stride = -(-elements // limit)
    while math.gcd(stride, elements) != 1:
        stride += 1
    return stride


class TensorDump:
    """Tensors by key, in order of arrival."""

    def __init__(self, max_elements: int | None) -> None:
        self._max_elements = max_elements
        self._tensors: dict[str, torch.Tensor] = {}
        self._sampled_shapes: dict[str, list[int]] = {}

    def add(self, key: str, tensor: torch.Tensor) -> None:
        """Copy the tensor's present values, so that later in-place operations cannot reach them."""
        values = _plain_values(tensor)
        if values is None:
            return
        if self._max_elements is not None and values.numel() > self._max_elements:
            self._sampled_shapes[key] = list(values.shape)
            values = values.reshape(-1)[:: sample_stride(values.numel(), self._max_elements)]
        self._tensors[key] = values.to("cpu", copy=True, memory_format=torch.contiguous_format)

    def accumulate(self, key: str, tensor: torch.Tensor) -> None:
        """Add the tensor to what the key already holds."""
        earlier = self._tensors.get(key)
        self.add(key, tensor)
        if earlier is not None:
            self._tensors[key] = earlier + self._tensors[key]

    def save(self, path: Path) -> None:
        """Write the file, unless there is nothing to put in it."""
        if not self._tensors:
            return
        metadata = {
            "format_version": FORMAT_VERSION,
            "order": json.dumps(list(self._tensors)),
            "sampled": json.dumps(self._sampled_shapes),
        }
        path.parent.mkdir(exist_ok=True)
        save_file(self._tensors, path, metadata)
        # safetensors makes the file private whatever the umask, which would keep colleagues from reading the run.
        path.chmod(path.parent.stat().st_mode & 0o666)


def _plain_values(tensor: torch.Tensor) -> torch.Tensor | None:
    """A dense, real tensor that safetensors can hold, or None where there are no values to read."""
    if tensor.is_meta or tensor.is_nested or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    values = tensor.detach()
    if hasattr(values, "to_local"):  # a DTensor: gathering the other ranks' shards would be a collective
        values = values.to_local()
    if values.is_quantized:
        return values.dequantize()
    if values.layout != torch.strided:
        values = values.to_dense()
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
