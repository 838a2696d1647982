"""Plain tensor files and folders of them, whose tensors have names but no known place in a model."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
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


def files_under(folder: Path, skipped: Collection[Path] = ()) -> list[Path]:
    """Tensor files at any depth, apart from `skipped` files and folders, hidden folders and links to folders."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and Path(parent, name) not in skipped]
        files += [file for name in names if is_tensor_file(file := Path(parent, name)) and file not in skipped]
    return sorted(files, key=lambda file: natural_order(file.as_posix()))


def read_files(files: list[Path], folder: Path | None = None) -> Dump:
    """In a folder, a tensor's name starts with its file's path, less the name of a shard such as `x-00001-of-00004`."""
    reopen = lru_cache(maxsize=1)(read_file)  # thousands of archives cannot all stay open

    def load(file: Path, name: str) -> Tensor:
        tensor = reopen(file).get(name)
        if tensor is None:
            raise InputError(f"{file}: changed while it was being compared")
        return tensor

    records: dict[Key, Record | None] = {}
    assumed, sharded = [], set()
    for file in files:
        stem = file.relative_to(folder).with_suffix("").as_posix() if folder else file.stem
        prefix = f"{stem}/" if folder else ""
        if _SHARD.search(stem):
            sharded.add(_SHARD.sub("", stem))
            prefix = _folder_of(stem)
        for name, tensor in reopen(file).items():
            key = Key(Call(prefix + name if name else stem), Role.OUTPUT)
            if key in records:
                raise InputError(f"{file}: another file in the folder also holds a tensor named {key.name!r}")
            records[key] = Record(tensor.dtype, tensor.shape, partial(load, file, name)) if tensor else None
            if tensor and tensor.dtype_assumed:
                assumed.append(f"{file} does not say which 8-bit format it holds; {tensor.dtype} was assumed.")
    unnamed = not folder and list(reopen(files[0])) == [""]
    return Dump(records, warnings=assumed[:1], unnamed=unnamed, sharded=frozenset(sharded))


def named_as_shards(dump: Dump, sharded: Collection[str]) -> Dump:
    """Names the tensors of a whole file as another dump names those of its shards, so that they pair."""
    renamed: dict[Key, Key] = {}
    for stem in sorted(sharded):
        for key in dump.records:
            if key.call.module.startswith(f"{stem}/") and (dump.tree is None or key in dump.beside_model):
                bare = key._replace(call=Call(_folder_of(stem) + key.call.module.removeprefix(f"{stem}/")))
                if bare not in dump.records:
                    renamed.setdefault(bare, key)
    new_key = {key: bare for bare, key in renamed.items()}
    return replace(
        dump,
        records={new_key.get(key, key): record for key, record in dump.records.items()},
        beside_model=frozenset(new_key.get(key, key) for key in dump.beside_model),
    )


def _folder_of(stem: str) -> str:
    return stem[: stem.rfind("/") + 1]


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which `layer.2` comes before `layer.10`."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"([0-9]+)", name))]
