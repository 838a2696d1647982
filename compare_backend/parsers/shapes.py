"""Recorded shapes -> numbers."""

import re

from compare_backend.model.shapes import Dims

_INNERMOST_LIST = re.compile(r"\[([^\[\]]*)\]")
_SIZE = re.compile(r"-?\d{1,18}")


def parse_dims(text: str) -> Dims:
    """Kineto writes `[[2, 3], [], [3]]`, and Ascend `2,3;;3`."""
    if text in ("", "[]"):
        return ()
    inputs = _INNERMOST_LIST.findall(text) if text.startswith("[") else text.split(";")
    return tuple(tuple(map(int, _SIZE.findall(sizes))) for sizes in inputs)
