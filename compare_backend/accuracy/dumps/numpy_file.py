"""Reads `.npy` and `.npz` files. numpy parses only the headers, since `np.load` would read a tensor whole."""

from __future__ import annotations

import io
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from numpy.lib import format as npy

from compare_backend.accuracy.dumps.storage import Opener, open_archive, reading, stored_tensor
from compare_backend.accuracy.tensors import DTYPES, Tensor

_LONGEST_HEADER = 10_000  # numpy's own limit
_LONG_DOUBLE = "this machine's long double"
_BARE_BYTES = {2: "bfloat16", 1: "float8_e4m3fn"}  # by width; the rarer FP8 formats look the same


def read_npy(path: Path) -> Tensor:
    with reading(path, ".npy file"):
        tensor = _tensor(path, lambda: path.open("rb"))
        if tensor.dtype == "object":
            raise ValueError("it holds pickled Python objects, which are never loaded")
        return tensor


def read_npz(path: Path) -> dict[str, Tensor]:
    with reading(path, ".npz file"):
        archive = open_archive(path)  # closed when its tensors are dropped
        members = (name for name in archive.namelist() if name.endswith(".npy"))
        return {name.removesuffix(".npy"): _tensor(path, partial(archive.open, name)) for name in members}


def _tensor(path: Path, opener: Opener) -> Tensor:
    with opener() as stream:
        head = stream.read(_LONGEST_HEADER)
    # ml_dtypes' formats are saved as bare bytes ("V"), except float8_e5m2, as an "f1" that numpy itself cannot read.
    header = io.BytesIO(re.sub(rb"(?<='descr': ')[<|]f1(?=')", b"|V1", head, count=1))
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(header)
    if dtype.hasobject:
        return Tensor.unsupported("object", shape)
    assumed = ""
    if header.getvalue() != head:
        dtype = DTYPES["float8_e5m2"]
    elif dtype.kind == "V" and not dtype.names and dtype.itemsize in _BARE_BYTES:
        dtype = DTYPES[_BARE_BYTES[dtype.itemsize]]
        assumed = dtype.name if dtype.itemsize == 1 else ""
    if dtype.name not in DTYPES and dtype.kind not in "fc":
        return Tensor.unsupported(dtype.name, shape)
    strides = tuple(math.prod(shape[:axis]) for axis in range(len(shape))) if column_major else None
    tensor = stored_tensor(path, opener, header.tell(), dtype, shape, strides)
    if dtype.name in DTYPES:
        return replace(tensor, assumed_dtype=assumed)
    # x86 and ARM lay out a long double differently, under one name.
    return replace(tensor.cast("float64" if dtype.kind == "f" else "complex128"), assumed_dtype=_LONG_DOUBLE)
