"""Describes how each module stores its weights: how many bytes they take, and how coarsely they are quantised."""

from collections.abc import Iterator, Mapping

import torch
from torch import nn

from compare_backend.accuracy.checks.grids import NOISE_PER_STEP, ROWS, rounding_of
from compare_backend.accuracy.dumps.step_facts import LayerWeights
from compare_backend.recording.watching.dump import plain_values

# What torchao's tensors call their setting for rounding a layer's input.
_INPUT_SETTINGS = ("act_quant_kwargs", "activation_quantization", "input_quant_func")
_LONGEST_ROW = 1 << 14


def describe_weights(modules: Mapping[str, nn.Module]) -> tuple[dict[str, LayerWeights], int]:
    """Describe each module that holds a weight matrix, and count the bytes of all parameters and buffers."""
    layers, total = {}, 0
    counted: dict[int, torch.Tensor] = {}
    for name, module in modules.items():
        tensors = list(_stored(module))
        size = sum(_bytes(tensor) for tensor in tensors if id(tensor) not in counted)
        counted |= {id(tensor): tensor for tensor in tensors}
        total += size
        matrices = [tensor for tensor in tensors if tensor.dim() > 1 and tensor.dtype != torch.bool and tensor.numel()]
        if matrices and (layer := _described(module, max(matrices, key=torch.numel), size)):
            layers[name] = layer
    return layers, total


def _stored(module: nn.Module) -> Iterator[torch.Tensor]:
    """Yield the module's own tensors that a checkpoint would hold, unpacking those of torch.ao's quantised layers."""
    buffers = (buffer for name, buffer in module._buffers.items() if name not in module._non_persistent_buffers_set)
    tensors = [*module._parameters.values(), *buffers]
    if _is_packed_by_torch(module):
        methods = (getattr(module, name, None) for name in ("weight", "bias", "get_weight", "get_bias"))
        for unpacked in (method() for method in methods if callable(method)):
            tensors += unpacked.values() if isinstance(unpacked, dict) else [unpacked]
    return (tensor for tensor in tensors if isinstance(tensor, torch.Tensor) and not nn.parameter.is_lazy(tensor))


def _is_packed_by_torch(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.ao.nn.") and ".quantized." in type(module).__module__


def _bytes(tensor: torch.Tensor) -> int:
    if hasattr(tensor, "__tensor_flatten__"):  # a subclass, made of plainer tensors
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return sum(_bytes(part) for part in parts if isinstance(part, torch.Tensor))
    return tensor.numel() * tensor.element_size()


def _described(module: nn.Module, weight: torch.Tensor, size: int) -> LayerWeights | None:
    """Describe a module by its largest matrix, or return None if that does not look like a weight.

    The description says how much the values were rounded, which is None if that cannot be read, and whether the module
    also rounds its input.
    """
    layer, values = LayerWeights(size, tuple(weight.shape)), plain_values(weight)
    is_subclass = type(weight).__module__.startswith("torchao.")
    if _is_packed_by_torch(module):
        layer.activations = "tensor" if weight.is_quantized and "Embedding" not in type(module).__name__ else ""
    elif any(getattr(weight, name, None) is not None for name in _INPUT_SETTINGS):
        layer.activations = "tensor" if "PerTensor" in repr(getattr(weight, _INPUT_SETTINGS[0], "")) else "token"
    if values is None or values.dim() < 2 or not values.numel():
        layer.rounding = None
        return layer if is_subclass else None
    are_codes = values.element_size() == 1 or not values.is_floating_point()
    if are_codes and values.dtype != torch.int8 and "float8" not in str(values.dtype):
        layer.rounding = None
        return layer if values.element_size() == 1 or values.dtype == torch.int32 else None
    matrix = values.flatten(1) if values.dim() > 3 else values.flatten(0, -2)
    epsilon = 0.0 if are_codes else torch.finfo(values.dtype).eps
    rows = _some_rows(matrix)
    layer.rounding = rounding_of(rows.numpy(), epsilon) or rounding_of(_some_rows(matrix.T).numpy(), epsilon)
    if are_codes:  # the module's own code scales them, and may round its input as well
        layer.activations = layer.activations or "token"
        return layer
    layer.size = float(rows.square().mean().sqrt().nan_to_num(0.0, 0.0))
    if not layer.rounding and _is_packed_by_torch(module) and not weight.is_quantized:
        layer.rounding = NOISE_PER_STEP * torch.finfo(torch.float16).eps
    elif not layer.rounding and (weight.is_quantized or (is_subclass and _bytes(weight) < 2 * weight.numel())):
        layer.rounding = None
    return layer


def _some_rows(matrix: torch.Tensor) -> torch.Tensor:
    return matrix[:: -(-len(matrix) // ROWS), :_LONGEST_ROW].to("cpu").double()
