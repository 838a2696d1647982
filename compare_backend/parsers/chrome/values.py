"""Turns the values of events into ids and integers, also if another program has saved the trace again."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.errors import InputError
from compare_backend.parsers.chrome.schema import Args
from compare_backend.parsers.shapes import MAX_INPUTS_BYTES, OVERSIZED_INPUTS

_INPUT_COLUMNS = ("shapes", "dtypes", "strides", "scalars")
_RESPELT_SIZE = re.compile(r"'(\d+)'|\b(\d+)\.0\b")  # "2" or 2.0, as another program may save a 2


def id_text(value: Any) -> str:
    """Spells an id, alike for 7, "7" and the 7.0 that a trip through pandas leaves."""
    return str(int(value) if type(value) is float and value.is_integer() else value)


def inputs(args: list[Args], text: Interner[str]) -> dict[str, np.ndarray]:
    """What is recorded of each call's inputs, in lists by Kineto and in text on Ascend, as text."""
    distinct: Interner[bytes] = Interner()
    calls = distinct.ids(map(b"\0".join, map(attrgetter(*_INPUT_COLUMNS), args)))
    ids = text.ids(_spelt(part) for call in distinct.values() for part in call.split(b"\0"))
    return dict(zip(_INPUT_COLUMNS, ids.reshape(-1, len(_INPUT_COLUMNS))[calls].T, strict=True))


@lru_cache(maxsize=4096)  # every piece holds much the same shapes
def _spelt(encoded: bytes) -> str:
    if len(encoded) > MAX_INPUTS_BYTES:
        raise InputError(OVERSIZED_INPUTS)
    value = msgspec.json.decode(encoded)
    return "" if value is None else _RESPELT_SIZE.sub(r"\1\2", str(value).replace("\r\n", "\n"))


def texts(values: Sequence[Any], text: Interner[str]) -> np.ndarray | int:
    """Interns an argument that most events lack. Returns 0, the empty text, if all do."""
    return text.ids([str(value or "") for value in values]) if any(values) else 0


def integers(values: Sequence[Any], absent: int = -1) -> np.ndarray:
    missing = values.count(None)
    if missing == len(values):
        return np.full(missing, absent)
    values = [absent if value is None else value for value in values] if missing else values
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
    return number if abs(number) < 2**63 else hash(number)
