"""Converts microseconds, as profilers write them, to exact integer nanoseconds."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

EXACT_BELOW_US = 2.0**43  # above this a double cannot hold three decimals
_LATEST_US = 4.6e15  # the year 2115; sums of two such times still fit in 64 bits
_EPOCH_WIDTH, _POINT = 20, 16  # "1704161511428844.424", which is nearly all text there is
_PLACE_VALUES = 10 ** np.arange(18, -1, -1, dtype=np.int64)


def nanoseconds(values: Sequence[Any]) -> np.ndarray:
    """Convert numbers or decimal text. Raise a ValueError that names the value if one is not a time."""
    if len(values) and isinstance(values[0], str):
        return _from_text(values)
    try:
        micro = np.fromiter(values, np.float64, len(values))
    except (OverflowError, TypeError, ValueError):
        return _from_text(values)
    if not (np.abs(micro) < _LATEST_US).all() or (np.abs(micro).max(initial=0) > EXACT_BELOW_US and _has_text(values)):
        return _from_text(values)
    whole = np.floor(micro)
    return whole.astype(np.int64) * 1000 + np.rint((micro - whole) * 1000).astype(np.int64)


def _has_text(values: Sequence[Any]) -> bool:
    return str in set(map(type, values))


def _from_text(values: Sequence[Any]) -> np.ndarray:
    if set(map(type, values)) == {str} and set(map(len, values)) == {_EPOCH_WIDTH}:
        characters = np.frombuffer("".join(values).encode("ascii", "replace"), np.uint8).reshape(-1, _EPOCH_WIDTH)
        digits = np.delete(characters, _POINT, axis=1) - np.uint8(ord("0"))
        if (characters[:, _POINT] == ord(".")).all() and digits.max() <= 9 and digits[:, 0].max() <= 3:
            return digits.astype(np.int64) @ _PLACE_VALUES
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
