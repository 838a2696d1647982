"""Defines `Tensor`, which streams its values in small blocks, so that memory does not grow with a tensor's size."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from itertools import dropwhile
from typing import Any

import ml_dtypes
import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

# Elements. Larger blocks are slower: malloc hands their pages back after each one, and BLAS wakes its threads.
BLOCK = 1 << 13
_DEVICE_TRANSFER = BLOCK << 9

_EXTRA_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_INTEGERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
DTYPES: dict[str, np.dtype] = {
    **{name: np.dtype(name) for name in ("float64", "float32", "float16", "complex64", "complex128", *_INTEGERS)},
    **{name: np.dtype(getattr(ml_dtypes, name)) for name in _EXTRA_FLOATS},
}


class Tensor(Frozen):
    """A dtype, a shape, and a function that reads the values, whether from a file, an array or a device."""

    dtype: str
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[np.ndarray]]  # flat, in row-major order, BLOCK elements each but the last
    assumed_dtype: str = ""  # what its bytes were taken for, if the file did not say
    problem: str = ""  # why it has no values

    @staticmethod
    def unsupported(dtype: str, shape: tuple[int, ...], problem: str = "") -> Tensor:
        """Make a placeholder for a stored tensor that cannot be read, so that the report can still list it."""
        return Tensor(dtype, shape, lambda: iter(()), problem=problem or f"dtype {dtype} is not supported")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cast(self, dtype: str) -> Tensor:
        def convert(block: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return block.astype(DTYPES[dtype])

        return Tensor(dtype, self.shape, lambda: map(convert, self.blocks()))

    def values(self) -> np.ndarray:
        """Read the whole tensor into memory."""
        return np.concatenate([np.empty(0, DTYPES[self.dtype]), *self.blocks()]).reshape(self.shape)


def without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dropwhile(lambda length: length == 1, shape))


def is_integer(dtype: str) -> bool:
    return dtype in _INTEGERS


def dtype_name(dtype: Any) -> str:
    """The common name of a numpy dtype, a torch dtype, a scalar type or a name."""
    if isinstance(dtype, type | np.dtype):
        return np.dtype(dtype).name
    return str(dtype).rpartition(".")[2].lower().rstrip("_")  # MindSpore has "Float32" and "bool_"


def as_tensor(value: Any) -> Tensor:
    """Wrap a numpy array, a torch tensor on any device, a scalar or a nested list."""
    if isinstance(value, Tensor):
        return value
    torch = sys.modules.get("torch")  # whoever holds a torch tensor has imported torch
    if torch and isinstance(value, torch.Tensor):
        if value.is_meta or value.is_nested:
            raise InputError(f"a {'meta' if value.is_meta else 'nested'} tensor has no array of values to compare")
        tensor = Tensor(dtype_name(value.dtype), tuple(value.shape), lambda: _torch_blocks(torch, value))
    else:
        try:
            array = np.asarray(_without_torch(torch, value) if torch else value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"not a tensor: {error}") from error
        tensor = Tensor(array.dtype.name, array.shape, lambda: array_blocks(array))
    if tensor.dtype not in DTYPES:
        raise InputError(f"expected a tensor of numbers, not {type(value).__name__} of dtype {tensor.dtype}")
    return tensor


def array_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + BLOCK] for start in range(0, array.size, BLOCK))


def _without_torch(torch: Any, value: Any) -> Any:
    """Turn the torch tensors in a nested list into arrays. numpy cannot do it for bf16 or device tensors."""
    if isinstance(value, list | tuple):
        return [_without_torch(torch, item) for item in value]
    return as_tensor(value).values() if isinstance(value, torch.Tensor) else value


def _torch_blocks(torch: Any, tensor: Any) -> Iterator[np.ndarray]:
    flat = tensor.detach().to_dense().reshape(-1)
    for start in range(0, len(flat), _DEVICE_TRANSFER):
        piece = flat[start : start + _DEVICE_TRANSFER].cpu()
        # Raw bytes, because torch will not hand bf16 or FP8 to numpy. The copy resolves strides and lazy conjugation.
        raw = torch.empty(len(piece), dtype=piece.dtype, device="cpu").copy_(piece).view(torch.uint8).numpy()
        yield from array_blocks(raw.view(DTYPES[dtype_name(tensor.dtype)]))


def widen(block: np.ndarray) -> np.ndarray:
    """The block in float64. A complex number becomes its two parts."""
    if block.dtype.kind == "c":
        return block.astype(np.complex128).view(np.float64)
    return block.astype(np.float64, copy=False)
