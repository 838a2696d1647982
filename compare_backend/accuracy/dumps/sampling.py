"""Chooses which elements of a large tensor a recording keeps, and cuts stored tensors down to comparable parts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.tensors import BLOCK, Tensor

_FEWEST_SHARED = 64  # elements, where two samples were taken at different strides


def sample_stride(elements: int, limit: int) -> int:
    """The smallest stride that keeps at most `limit` elements and shares no factor with any dimension.

    A shared factor would return to the same few columns in every row. Changing this rule makes new recordings
    incomparable with stored ones.
    """
    stride = -(-elements // limit)
    while math.gcd(stride, elements) != 1:
        stride += 1
    return stride


def stride_of(elements: int, kept: int) -> int | None:
    """Work out the stride of a sample from its length `kept`. Return None if `sample_stride` cannot have made it."""
    stride = sample_stride(elements, kept) if kept else None
    return stride if stride and -(-elements // stride) == kept else None


def shared_elements(*stored: tuple[Record, Tensor]) -> list[Tensor]:
    """Cut samples or whole copies of one tensor down to the elements that all have. Return [] if those are too few."""
    tensors, size = [tensor for _, tensor in stored], math.prod(stored[0][0].shape)
    if len({(record.sampled, tensor.shape) for record, tensor in stored}) == 1:
        return tensors
    strides = [stride_of(size, t.size) if record.sampled else int(t.size == size) for record, t in stored]
    common = math.lcm(*(stride or 0 for stride in strides))
    if common <= 1 or (common not in strides and size < _FEWEST_SHARED * common):
        return []
    return [every(common // (stride or 1), tensor) for stride, tensor in zip(strides, tensors, strict=True)]


def every(stride: int, tensor: Tensor) -> Tensor:
    """Return every `stride`-th element of a tensor, as a flat tensor."""

    def blocks() -> Iterator[np.ndarray]:
        # Copies, since a view would keep all that was read alive.
        return _in_blocks(block[-n * BLOCK % stride :: stride].copy() for n, block in enumerate(tensor.blocks()))

    return Tensor(tensor.dtype, (-(-tensor.size // stride),), blocks if stride > 1 else tensor.blocks)


def sliced(record: Record, axis: int, start: int, stop: int) -> Record:
    """Return the part from `start` to `stop` along one axis of a tensor that is stored whole."""
    load, length, inner = record.load, record.shape[axis], math.prod(record.shape[axis + 1 :])
    shape = (*record.shape[:axis], stop - start, *record.shape[axis + 1 :])
    if load is None or shape == record.shape:
        return record

    def pieces(tensor: Tensor) -> Iterator[np.ndarray]:
        for number, block in enumerate(tensor.blocks()):
            along = (number * BLOCK + np.arange(len(block))) // inner % length
            yield block[(start <= along) & (along < stop)]

    def load_part() -> Tensor:
        tensor = load()
        return replace(tensor, shape=shape, blocks=lambda: _in_blocks(pieces(tensor)))

    return replace(record, shape=shape, load=load_part, statistics=None)


def _in_blocks(pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Joins pieces of at most a block each into whole blocks."""
    waiting, held = [], 0
    for piece in pieces:
        waiting.append(piece)
        held += len(piece)
        if held >= BLOCK:
            joined = np.concatenate(waiting)
            yield joined[:BLOCK]
            waiting, held = [joined[BLOCK:]], held - BLOCK
    if held:
        yield np.concatenate(waiting)
