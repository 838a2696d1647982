"""Leaves padding tokens out of a tensor, going by an attention mask that was saved with it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.dumps.sampling import stride_of
from compare_backend.accuracy.tensors import Tensor

_LARGEST_MASK = 1 << 24


def padding_mask(*sides: Record | None) -> np.ndarray | None:
    """Read a saved attention mask as a [batch, tokens] array that is true for real tokens.

    Return None if it marks no padding, or if the sides' masks differ.
    """
    masks = []
    for record in filter(None, sides):
        if not record.load or record.sampled or record.problem or len(record.shape) not in (1, 2):
            return None
        if math.prod(record.shape) > _LARGEST_MASK or (tensor := record.load()).problem:
            return None
        masks.append(np.atleast_2d(tensor.values()))
    if not masks or not np.array_equal(masks[0], masks[-1]) or set(np.unique(masks[0]).tolist()) != {0, 1}:
        return None
    return masks[0] != 0


def laid_over(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Arrange the mask to match the leading axes of a tensor of this shape, or return None if those are not tokens."""
    batch, tokens = mask.shape
    if shape[:2] == (batch, tokens):
        return mask
    if len(shape) == 4 and (shape[0], shape[2]) == (batch, tokens):  # heads in between
        return np.broadcast_to(mask[:, None], shape[:3])
    if len(shape) > 2 and shape[:2] == (tokens, batch):
        return mask.T
    return mask.reshape(-1) if len(shape) == 2 and shape[0] == mask.size else None


def without_padding(record: Record, real: np.ndarray) -> Record:
    """Return the record with its padding zeroed, so that indices stay the same. `real` comes from `laid_over`."""
    load, size, kept = record.load, math.prod(record.shape), real.reshape(-1)
    if load is None:
        return record

    def masked() -> Tensor:
        tensor = load()
        stride = (stride_of(size, tensor.size) or 1) if record.sampled else 1

        def blocks() -> Iterator[np.ndarray]:
            start = 0
            for block in tensor.blocks():
                tokens = np.arange(start, start + len(block)) * stride // (size // len(kept))
                start += len(block)
                yield np.where(kept[tokens], block, np.zeros(1, block.dtype))

        return replace(tensor, blocks=blocks)

    return replace(record, load=masked)
