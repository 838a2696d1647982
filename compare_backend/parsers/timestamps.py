"""Converts microseconds, as profilers write them, to exact integer nanoseconds."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from compare_backend.model.columns import as_array

EXACT_BELOW_US = 2.0**43  # above this a double cannot hold three decimals
_LATEST_US = 4.6e15  # the year 2115; sums of two such times still fit in 64 bits
_EPOCH_FORM = b"0000000000000000.000,"  # as 1704161511428844.424, which is nearly all text there is
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_PLACE_VALUES = np.insert(10 ** np.arange(18, -1, -1, dtype=np.int64), [16, 19], 0)


def nanoseconds(values: Sequence[Any]) -> np.ndarray:
    """Convert numbers or decimal text. Raise a ValueError that names the value if one is not a time."""
    try:
        micro = as_array(values, "d")
    except struct.error:
        return _from_text(values)
    if not np.abs(micro).max(initial=0) < _LATEST_US:
        return _from_text(values)
    whole = np.floor(micro)
    return whole.astype(np.int64) * 1000 + np.rint((micro - whole) * 1000).astype(np.int64)


def _from_text(values: Sequence[Any]) -> np.ndarray:
    with suppress(TypeError):  # not all are text
        text = ",".join([*values, ""]).encode("ascii", "replace")
        if text.translate(_DIGITS_AS_ZEROS) == _EPOCH_FORM * len(values):
            digits = np.frombuffer(text, np.uint8).reshape(-1, len(_EPOCH_FORM)) - np.uint8(ord("0"))
            if digits[:, 0].max() <= 3:
                return digits @ _PLACE_VALUES
    return np.fromiter(map(_exact, values), np.int64)


def _exact(value: Any) -> int:
    if value is None:
        raise ValueError("a missing, null, NaN or infinite value is not a time in microseconds")
    try:
        micro = Decimal(str(value))
        if micro.copy_abs() < _LATEST_US:
            return round(micro * 1000)
    except InvalidOperation:
        pass
    raise ValueError(f"{str(value)[:40]!r} is not a time in microseconds")
