"""Gives each kind of collective one name, whichever library ran it, and works out the size of its message."""

import math
import re
from typing import Any

import numpy as np

from compare_backend.model.operands import ELEMENT_BYTES
from compare_backend.parsers.shapes import dtype_name, parse_dims, parse_dtypes

_KINDS = re.compile(
    "reducescatter|allreduce|allgather|alltoallv|alltoall|broadcast|batchsendrecv|sendrecv|barrier|"
    "reduce|scatter|gather|send|receive|recv"
)
_MOST_AXES = 64
_SAME_AS = {"batchsendrecv": "sendrecv", "recv": "receive", "alltoallv": "alltoall"}


def collective_kind(name: str) -> str:
    """Return `allreduce` for `hcom_allReduce__586_0_1` or `c10d::allreduce_`, and "" for what is no collective."""
    found = _KINDS.search(name.partition("(")[0].rpartition("/")[2].lower().replace("_", ""))
    return _SAME_AS.get(found[0], found[0]) if found else ""


def host_collective(name: str) -> str:
    """Return the kind of a collective that Gloo runs on the CPU, and "" for any other call."""
    return collective_kind(name) if name.startswith("gloo:") else ""


def hands_over(operator: str) -> bool:
    """Whether an operator only passes a collective on and waits for it, so that its time is the collective's."""
    return operator.startswith("c10d::")


def whole(value: Any) -> int:
    """Read a whole number that may have been saved as text or as a float. Return -1 for anything else."""
    digits = str(value).removesuffix(".0")
    return int(digits) if re.fullmatch("[0-9]{1,15}", digits) else -1


def message_size(elements: int, dtype: str) -> int:
    """Return the size in bytes of so many elements of this type, or -1 if it is not known."""
    element = ELEMENT_BYTES.get(dtype_name(dtype))
    return elements * element if element and 0 <= elements < 10**15 else -1


def tensor_size(shapes: str, dtypes: str) -> int:
    """Return the size in bytes of a call's first input, or -1 if it is not known."""
    dims, types = parse_dims(shapes), parse_dtypes(dtypes)
    return message_size(math.prod(dims[0][:_MOST_AXES]), types[0]) if dims and types else -1


def numbered(chosen: np.ndarray) -> np.ndarray:
    """Number the chosen rows from 0 and give the others -1. This makes the `message` column of device work."""
    return np.where(chosen, np.cumsum(chosen, dtype=np.int32) - 1, -1)
