"""`.safetensors` files.

The library checks the header. It cannot give FP8 to numpy and it maps whole files, so the values are read from here.
"""

from __future__ import annotations

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from compare_backend.accuracy.dumps.storage import reading, stored_tensor
from compare_backend.accuracy.tensors import DTYPES, Tensor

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
    """The tensors and the metadata."""
    with reading(path, "safetensors file"), path.open("rb") as stream:
        try:
            with safe_open(str(path), framework="numpy"):
                length = int.from_bytes(stream.read(8), "little")
        except SafetensorError as error:
            raise ValueError(error) from error
        header = json.loads(stream.read(length))
        metadata = header.pop("__metadata__", None) or {}
        tensors = {}
        for name, entry in header.items():
            shape, start = tuple(entry["shape"]), 8 + length + entry["data_offsets"][0]
            if dtype := _DTYPE_NAMES.get(entry["dtype"]):
                tensors[name] = stored_tensor(path, lambda: path.open("rb"), start, DTYPES[dtype], shape)
            else:
                tensors[name] = Tensor.unsupported(entry["dtype"], shape)
        return tensors, metadata
