"""Applies the scales that a checkpoint stores beside its FP8 weights: one for the tensor, each row or each block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from compare_backend.accuracy.dumps.dump import Key, ModuleCall, Record
from compare_backend.accuracy.tensors import BLOCK, Tensor, as_tensor, widen

_SUFFIXES = ("_scale_inv", "_scale")  # both multiply: DeepSeek's is the inverse of the one that quantised
_EXPONENT_BIAS = 127  # microscaling stores a power of two as a byte


def with_scales(records: Mapping[Key, Record | None]) -> dict[Key, Record | None]:
    """Make each FP8 tensor load multiplied by its scales, and remove those scales from the records."""
    folded = dict(records)
    for key, record in records.items():
        if not (record and record.load and record.dtype.startswith("float8")) or record.problem:
            continue
        for scale_key in (key._replace(call=ModuleCall(key.name + suffix)) for suffix in _SUFFIXES):
            scale = records.get(scale_key)
            if scale and scale.load and not scale.problem and (block := _block_shape(record.shape, scale.shape)):
                folded[key] = replace(record, load=partial(_scaled, record.load, scale.load, block), scaled=True)
                del folded[scale_key]
                break
        input_key = key._replace(call=ModuleCall(key.name.removesuffix("weight") + "input_scale"))
        if record.dtype.endswith("fnuz") and (scale := records.get(input_key)) and scale.load and not scale.problem:
            # The same bits stand for half as much in fnuz, so its scale for the layer's input is twice fn's.
            folded[input_key] = Record.of(as_tensor(scale.load().cast("float32").values() / np.float32(2)))
    return folded


def _block_shape(shape: tuple[int, ...], scales: tuple[int, ...]) -> tuple[int, ...] | None:
    """Work out the shape of the block that one scale covers, or return None if the scales do not fit the tensor.

    The last block of an axis may be short, so a power of two is tried before an even split.
    """
    counts = (1,) * len(shape) if math.prod(scales) == 1 else (*scales, *[1] * (len(shape) - len(scales)))
    if len(counts) != len(shape) or not math.prod(shape) * math.prod(counts):
        return None
    block = []
    for length, count in zip(shape, counts, strict=True):
        sizes = (1 << (-(-length // count) - 1).bit_length(), max(length // count, 1))
        block += [size for size in sizes if -(-length // size) == count][:1]
    return tuple(block) if len(block) == len(shape) else None


def _scaled(load: Callable[[], Tensor], load_scales: Callable[[], Tensor], block: tuple[int, ...]) -> Tensor:
    tensor, stored = load(), load_scales()
    scales = widen(stored.values()).reshape([-(-n // size) for n, size in zip(tensor.shape, block, strict=True)])
    scales = np.exp2(scales - _EXPONENT_BIAS) if stored.dtype == "uint8" else scales

    def blocks() -> Iterator[np.ndarray]:
        for number, values in enumerate(tensor.blocks()):
            index = np.unravel_index(number * BLOCK + np.arange(len(values)), tensor.shape)
            yield widen(values) * scales[tuple(along // size for along, size in zip(index, block, strict=True))]

    return Tensor("float64", tensor.shape, blocks)
