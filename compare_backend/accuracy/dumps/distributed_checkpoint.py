"""Reads a folder from `torch.distributed.checkpoint.save`, without torch.

Its file `.metadata` is a pickle that says where each chunk of each tensor lies. A chunk is what `torch.save` would
write.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.discovery import CHECKPOINT_INDEX, natural_order
from compare_backend.accuracy.dumps.dump import Dump, Key, ModuleCall, Record, TensorRole
from compare_backend.accuracy.dumps.fp8_scales import with_scales
from compare_backend.accuracy.dumps.storage import MAX_REORDERED_BYTES, reading
from compare_backend.accuracy.dumps.torch_file import read_embedded_tensor
from compare_backend.accuracy.notices import ObjectsSkipped
from compare_backend.accuracy.tensors import DTYPES, Tensor, array_blocks
from compare_backend.model.errors import InputError
from compare_backend.model.inert_pickle import load_inert
from compare_backend.model.notice import Notice

_KIND = "part of a distributed checkpoint"


class _Chunk(NamedTuple):
    file: Path
    start: int
    length: int
    corner: tuple[int, ...]  # the index of its first element in the whole tensor


def read_distributed_checkpoint(folder: Path) -> Dump:
    index = folder / CHECKPOINT_INDEX
    if not index.is_file():
        raise InputError(f"{folder}: a distributed checkpoint without its hidden file {CHECKPOINT_INDEX}")
    with reading(index, _KIND), index.open("rb") as stream:
        metadata = load_inert(stream, {"torch.Size": tuple}, lambda _: None).state
        chunks = defaultdict(list)
        for which, where in metadata["storage_data"].items():
            file, start, length = (where.state[name] for name in ("relative_path", "offset", "length"))
            if where.state.get("transform_descriptors"):
                raise ValueError("its chunks are compressed; convert it with `dcp_to_torch_save`")
            corner = tuple(which.state.get("offset") or ())
            chunks[which.state["fqn"]].append(_Chunk(folder / Path(file).name, int(start), int(length), corner))
        records: dict[Key, Record | None] = {}
        skipped = []
        for name in sorted(metadata["state_dict_metadata"], key=natural_order):
            entry = metadata["state_dict_metadata"][name]
            if not entry.kind.endswith(".TensorStorageMetadata"):
                skipped.append((name, "bytes"))
                continue
            dtype = entry.state["properties"].state[0].kind.removeprefix("torch.")
            shape = tuple(map(int, entry.state["size"]))
            tensor = Tensor(dtype, shape, partial(_assembled, index, dtype, shape, chunks[name]))
            records[Key(ModuleCall(name), TensorRole.OUTPUT)] = Record.of(
                tensor if dtype in DTYPES else Tensor.unsupported(dtype, shape)
            )
    warnings: list[Notice] = [ObjectsSkipped(str(folder), tuple(skipped))] if skipped else []
    return Dump(with_scales(records), warnings=warnings)


def _assembled(index: Path, dtype: str, shape: tuple[int, ...], chunks: list[_Chunk]) -> Iterator[np.ndarray]:
    """Put one tensor together from its chunks. It is held in memory whole, since it may be sharded along any axis."""
    with reading(index, _KIND):
        if math.prod(shape) * DTYPES[dtype].itemsize > MAX_REORDERED_BYTES:
            raise ValueError(f"a tensor in it is limited to {MAX_REORDERED_BYTES >> 30} GiB")
        whole, filled = np.zeros(shape, DTYPES[dtype]), 0
        for chunk in chunks:
            with reading(chunk.file, _KIND), chunk.file.open("rb") as stream:
                stream.seek(chunk.start)
                values = read_embedded_tensor(chunk.file, stream.read(chunk.length)).values()
            ends = zip(chunk.corner, values.shape, strict=True)
            whole[tuple(slice(start, start + length) for start, length in ends)] = values
            filled += values.size
        if filled != whole.size:
            raise ValueError("its chunks do not fill a tensor")
    return array_blocks(whole)
