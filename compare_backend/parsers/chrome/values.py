"""Turns the values of events into ids and integers, also if another program has saved the trace again."""

import re
import struct
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from compare_backend.model.columns import Interner, as_array
from compare_backend.model.errors import InputError
from compare_backend.parsers.chrome.schema import Args
from compare_backend.parsers.shapes import MAX_INPUTS_BYTES, OVERSIZED_INPUTS
from compare_backend.parsers.timestamps import EXACT_BELOW_US, nanoseconds

_INPUT_COLUMNS = ("shapes", "dtypes", "strides", "scalars")
_RESPELT_SIZE = re.compile(r"'(\d+)'|\b(\d+)\.0\b")  # "2" or 2.0, as another program may save a 2


def id_text(value: Any) -> str:
    """Spells an id, alike for 7, "7" and the 7.0 that a trip through pandas leaves."""
    return str(int(value) if type(value) is float and value.is_integer() else value)


def exact_times(stamps: Sequence[Any]) -> np.ndarray:
    """Nanoseconds for these timestamps. Raises ValueError if decoding them as doubles has lost digits."""
    times = nanoseconds(stamps)
    if times.max(initial=0) > EXACT_BELOW_US * 1000 and float in set(map(type, stamps)):
        raise ValueError("a double rounds these epoch times to 0.25 us")
    return times


def joined_inputs(args: list[Args]) -> list[bytes]:
    """What is recorded of each call's inputs, in lists by Kineto and in text on Ascend, still as JSON."""
    return [b"\0".join((arg.shapes, arg.dtypes, arg.strides, arg.scalars)) for arg in args]


def input_columns(distinct: list[bytes], text: Interner[str]) -> dict[str, np.ndarray]:
    """The text columns of some joined inputs, with a row for each."""
    ids = text.ids(_spelt(part) for joined in distinct for part in joined.split(b"\0"))
    return dict(zip(_INPUT_COLUMNS, ids.reshape(-1, len(_INPUT_COLUMNS)).T, strict=True))


@lru_cache(maxsize=4096)  # every piece holds much the same shapes
def _spelt(encoded: bytes) -> str:
    if len(encoded) > MAX_INPUTS_BYTES:
        raise InputError(OVERSIZED_INPUTS)
    value = msgspec.json.decode(encoded)
    return "" if value is None else _RESPELT_SIZE.sub(r"\1\2", str(value).replace("\r\n", "\n"))


def texts(values: Sequence[Any], text: Interner[str]) -> Iterable[int]:
    """Interns an argument that most events lack."""
    return map(text.id, [str(value or "") for value in values]) if any(values) else [0] * len(values)


def integers(values: Sequence[Any], absent: int = -1) -> np.ndarray:
    with suppress(struct.error):
        return as_array(values, "q")
    values = [absent if value is None else value for value in values]
    try:
        return np.fromiter(values, np.int64)
    except (OverflowError, TypeError, ValueError):
        return np.fromiter(map(_stand_in, values), np.int64)


def _stand_in(value: Any) -> int:
    """An integer for an id that is too long or not a number; the same in every process, unlike a string's hash."""
    digits = (value if type(value) is str else id_text(value)).replace(".", "")
    try:
        number = int(digits)
    except ValueError:
        return zlib.crc32(digits.encode(errors="replace"))
    return number if -(2**63) <= number < 2**63 else hash(number)
