"""Reads files from `torch.save` without torch, in the zip format and in the one from before PyTorch 1.6."""

from __future__ import annotations

import io
import math
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from compare_backend.accuracy.discovery import LEGACY_TORCH_MAGIC
from compare_backend.accuracy.dumps.storage import Opener, open_archive, reading, span_of, stored_tensor
from compare_backend.accuracy.dumps.torch_objects import StorageView, load_objects, named_contents
from compare_backend.accuracy.tensors import DTYPES, Tensor
from compare_backend.model.inert_pickle import Inert

MAX_PICKLE_BYTES = 256 << 20  # names and shapes only; the values are stored beside the pickle
MAX_REPEATED_ELEMENTS = 500_000_000  # in one file: a stride of 0 repeats values for free, but comparing them is not


class _Extent(NamedTuple):
    """Where a storage's bytes are."""

    opener: Opener
    start: int
    length: int


def read_pt(path: Path) -> tuple[dict[str, Tensor | None], dict[str, str]]:
    """The tensors by their keys, and the classes of the objects that were skipped. One bare tensor is named ""."""
    with reading(path, "file from torch.save"):
        with path.open("rb") as stream:
            head = stream.read(32)
        if not head.startswith(b"PK") and LEGACY_TORCH_MAGIC not in head:
            raise ValueError("it begins as neither of that function's formats does" if head else "it is empty")
        content, extents = _read_zip(open_archive(path)) if head.startswith(b"PK") else _read_legacy(path)
        tensors: dict[str, Tensor | None] = {}
        skipped, repeated = {}, 0
        for name, item in named_contents(content):
            if name in tensors:
                raise ValueError(f"two of its tensors are named {name!r}")
            if isinstance(item, Inert):
                skipped[name] = "numpy.ndarray" if item.kind.startswith("numpy.") else item.kind
                continue
            tensors[name] = tensor = None if item is None else _tensor(path, item, extents)
            if item and tensor and not tensor.problem:
                repeated += max(0, tensor.size - span_of(item.shape, item.strides))
            if repeated > MAX_REPEATED_ELEMENTS:
                limit = f"{MAX_REPEATED_ELEMENTS:,} elements"
                raise ValueError(f"its strides expand what it stores by more than the limit of {limit}")
        return tensors, skipped


def read_embedded_tensor(path: Path, saved: bytes) -> Tensor:
    """Read one tensor from the bytes that `torch.save` wrote into a larger file."""
    view, extents = _read_zip(open_archive(io.BytesIO(saved)))
    return _tensor(path, view, extents)


def _read_zip(archive: zipfile.ZipFile) -> tuple[Any, dict[str, _Extent]]:
    """Return the unpickled contents, and where each storage's bytes are. The archive closes with its last tensor."""
    members = {member.filename: member for member in archive.infolist()}
    index = next((member for name, member in members.items() if name.endswith("/data.pkl")), None)
    if index is None:
        raise ValueError("it is some other zip archive")
    if not index.CRC:  # saved under `set_crc32_options(False)`; zipfile does not check None
        for member in members.values():
            member.CRC = None  # type: ignore[assignment]
    if index.file_size > MAX_PICKLE_BYTES:
        raise ValueError(f"its index is larger than the limit of {MAX_PICKLE_BYTES >> 20} MiB")
    folder = index.filename.removesuffix("data.pkl")
    if f"{folder}byteorder" in members:
        with archive.open(f"{folder}byteorder") as stream:
            if stream.read(6) != b"little":
                raise ValueError("it was written on a big-endian machine")
    with archive.open(index) as stream:
        content, storages = load_objects(io.BytesIO(stream.read(index.file_size)))
    stored = {key: members[f"{folder}data/{key}"] for key in storages}
    return content, {key: _Extent(partial(archive.open, item), 0, item.file_size) for key, item in stored.items()}


def _read_legacy(path: Path) -> tuple[Any, dict[str, _Extent]]:
    """Like `_read_zip`, for the old format: five pickles, then each storage as an 8-byte count and its values."""
    with path.open("rb") as stream:
        _magic, _version, (machine, _), (content, storages), (keys, _) = (load_objects(stream) for _ in range(5))
        end = stream.tell()
    if not machine["little_endian"]:
        raise ValueError("it was written on a big-endian machine")
    extents = {}
    for key in keys:
        length = int(storages[key].size) * DTYPES[storages[key].dtype].itemsize
        extents[key], end = _Extent(lambda: path.open("rb"), end + 8, length), end + 8 + length
    if end > path.stat().st_size:
        raise ValueError("it is cut short")
    return content, extents


def _tensor(path: Path, view: StorageView, extents: dict[str, _Extent]) -> Tensor:
    if view.problem or view.dtype not in DTYPES:
        return Tensor.unsupported(str(view.dtype), tuple(map(int, view.shape)), view.problem)
    dtype, (opener, start, length) = DTYPES[view.dtype], extents[view.storage]
    tensor = stored_tensor(path, opener, start + int(view.offset) * dtype.itemsize, dtype, view.shape, view.strides)
    if math.prod(view.shape) and not 0 <= view.offset <= length // dtype.itemsize - span_of(view.shape, view.strides):
        raise ValueError("a tensor reaches beyond its storage")
    if view.negated and dtype.kind != "b":
        tensor = _mapped(np.negative, tensor)
    return _mapped(np.conjugate, tensor) if view.conjugated and dtype.kind == "c" else tensor


def _mapped(function: np.ufunc, tensor: Tensor) -> Tensor:
    return replace(tensor, blocks=lambda: map(function, tensor.blocks()))
