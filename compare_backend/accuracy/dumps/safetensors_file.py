"""Reads `.safetensors` files, without the safetensors library.

The library cannot give FP8 to numpy, maps whole files, and refuses a file for one dtype that it does not know.
"""

from __future__ import annotations

import json
import math
from pathlib import Path

from compare_backend.accuracy.dumps.storage import reading, stored_tensor
from compare_backend.accuracy.tensors import DTYPES, Tensor

_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the file's tensors by name, and its metadata."""
    with reading(path, "safetensors file"), path.open("rb") as stream:
        length, size = int.from_bytes(stream.read(8), "little"), path.stat().st_size
        if not 0 < length <= min(size - 8, _LONGEST_HEADER):
            raise ValueError("it is cut short, or in some other format")
        header = json.loads(stream.read(length))
        metadata = header.pop("__metadata__", None) or {}
        tensors, end = {}, 0
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            shape, (start, stop) = tuple(map(int, entry["shape"])), entry["data_offsets"]
            dtype = DTYPES.get(_DTYPE_NAMES.get(entry["dtype"], ""))
            if start != end or (dtype is not None and stop - start != math.prod(shape) * dtype.itemsize):
                raise ValueError(f"the offsets of {name!r} do not fit")
            if dtype is None:
                tensors[name] = Tensor.unsupported(str(entry["dtype"]), shape)
            else:
                tensors[name] = stored_tensor(path, lambda: path.open("rb"), 8 + length + start, dtype, shape)
            end = stop
        if 8 + length + end != size:
            raise ValueError("it is cut short" if 8 + length + end > size else "it goes on after its last tensor")
        return tensors, dict(metadata)
