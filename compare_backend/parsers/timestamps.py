"""Microseconds, as profilers write them, to exact integer nanoseconds."""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

EXACT_BELOW_US = 2.0**43  # above this a double cannot hold three decimals
_LATEST_US = 4.6e15  # the year 2115; sums of two such times still fit in 64 bits
_THREE_DECIMALS = re.compile(r"(?:(?:[0-3]\d{15}|\d{1,15})\.\d{3},)*", re.ASCII)


def nanoseconds(values: Sequence[Any]) -> np.ndarray:
    """From numbers or decimal text. Raises ValueError, naming the value, for anything that is not a time."""
    if len(values) and isinstance(values[0], str):
        return _from_text(values)
    try:
        micro = np.array(values, np.float64)
    except (OverflowError, ValueError):
        return _from_text(values)
    if not (np.abs(micro) < _LATEST_US).all() or (np.abs(micro).max(initial=0) > EXACT_BELOW_US and _has_text(values)):
        return _from_text(values)
    whole = np.floor(micro)
    return whole.astype(np.int64) * 1000 + np.rint((micro - whole) * 1000).astype(np.int64)


def _has_text(values: Sequence[Any]) -> bool:
    return str in set(map(type, values))


def _from_text(values: Sequence[Any]) -> np.ndarray:
    joined = ",".join(map(str, values)) + ","
    if _THREE_DECIMALS.fullmatch(joined) and joined.count(",") == len(values):
        return np.array(list(map(int, joined.replace(".", "").split(",")[:-1])), np.int64)
    return np.fromiter(map(_exact, values), np.int64)


def _exact(value: Any) -> int:
    try:
        micro = Decimal(str(value))
        if micro.copy_abs() < _LATEST_US:
            return round(micro * 1000)
    except InvalidOperation:
        pass
    raise ValueError(f"{str(value)[:40]!r} is not a time in microseconds")
