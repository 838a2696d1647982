"""Recognises half-precision values that were widened for saving, as `.float().numpy()` does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.tensors import Tensor

_TELLING_VALUES = 4


def in_own_format(record: Record) -> Record:
    """Return the record as bfloat16 or float16 if its values prove that they were that, and otherwise unchanged."""
    if (load := record.load) and record.dtype in ("float32", "float64"):
        for dtype in ("bfloat16", "float16"):
            if _was_rounded_to(dtype, load()):
                return replace(record, dtype=dtype, load=lambda: load().cast(dtype))  # noqa: B023
    return record


def _was_rounded_to(dtype: str, tensor: Tensor) -> bool:
    """Tell whether every value fits `dtype` exactly, and not just by chance.

    Whole numbers and halves fit any format, so some values must be fractions that need this one's last bit.
    """
    telling: set[float] = set()
    for wide, narrow in zip(tensor.blocks(), tensor.cast(dtype).blocks(), strict=True):
        if not np.array_equal(wide, narrow.astype(wide.dtype), equal_nan=True):
            return False
        if len(telling) < _TELLING_VALUES:
            last_bit = (narrow.view(np.uint16) & 1).astype(bool)
            telling.update(wide[last_bit & np.isfinite(wide) & (wide != np.trunc(wide))].tolist())
    return len(telling) >= _TELLING_VALUES
