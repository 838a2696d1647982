"""Plain tensor files and folders of them, whose tensors have names but no known place in a model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

from compare_backend.accuracy.discovery import TENSOR_SUFFIXES, is_tensor_file
from compare_backend.accuracy.dumps.dump import Call, Dump, Key, Record, Role
from compare_backend.accuracy.dumps.numpy_file import read_npy, read_npz
from compare_backend.accuracy.dumps.safetensors_file import read_safetensors
from compare_backend.accuracy.dumps.torch_file import read_pt
from compare_backend.accuracy.tensors import Tensor
from compare_backend.model.errors import InputError

_SHARD = re.compile(r"-\d+-of-\d+$")


def read_file(path: Path) -> Mapping[str, Tensor | None]:
    """A file's tensors by name. One that has no name of its own is named ""."""
    suffix = path.suffix.lower()
    if suffix not in TENSOR_SUFFIXES:
        raise InputError(f"{path}: not a tensor file; expected one of {', '.join(TENSOR_SUFFIXES)}")
    if suffix == ".safetensors":
        tensors = read_safetensors(path)[0]
        return {name: tensors[name] for name in sorted(tensors, key=natural_order)}
    return {"": read_npy(path)} if suffix == ".npy" else read_npz(path) if suffix == ".npz" else read_pt(path)


def read_only_tensor(path: Path) -> Tensor:
    tensors = [tensor for tensor in read_file(path).values() if tensor]
    if len(tensors) != 1:
        raise InputError(f"{path}: expected one tensor, found {len(tensors)}")
    return tensors[0]


def read_files(path: Path) -> Dump:
    """In a folder, a tensor's name starts with its file's, unless the file is a shard such as `x-00001-of-00004`."""
    files = [path]
    if path.is_dir():
        files = sorted(filter(is_tensor_file, path.iterdir()), key=lambda file: natural_order(file.name))
    reopen = lru_cache(maxsize=1)(read_file)  # thousands of archives cannot all stay open

    def load(file: Path, name: str) -> Tensor:
        tensor = reopen(file).get(name)
        if tensor is None:
            raise InputError(f"{file}: changed while it was being compared")
        return tensor

    records: dict[Key, Record | None] = {}
    assumed = []
    for file in files:
        prefix = file.stem if path.is_dir() and not _SHARD.search(file.stem) else ""
        for name, tensor in reopen(file).items():
            key = Key(Call("/".join(filter(None, (prefix, name))) or file.stem), Role.OUTPUT)
            if key in records:
                raise InputError(f"{file}: another file in the folder also holds a tensor named {key.name!r}")
            records[key] = Record(tensor.dtype, tensor.shape, partial(load, file, name)) if tensor else None
            if tensor and tensor.dtype_assumed:
                assumed.append(f"{file} does not say which 8-bit format it holds; {tensor.dtype} was assumed.")
    return Dump(records, warnings=assumed[:1], unnamed=path.is_file() and list(reopen(path)) == [""])


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which `layer.2` comes before `layer.10`."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"([0-9]+)", name))]
