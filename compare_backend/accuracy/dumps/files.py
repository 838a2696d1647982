"""Reads plain tensor files and folders of them, whose tensors have names but no known place in a model."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from compare_backend.accuracy.discovery import CHECKPOINT_SUFFIXES, TENSOR_SUFFIXES, natural_order
from compare_backend.accuracy.dumps.dump import Dump, Key, ModuleCall, Record, TensorRole
from compare_backend.accuracy.dumps.fp8_scales import with_scales
from compare_backend.accuracy.dumps.numpy_file import read_npy, read_npz
from compare_backend.accuracy.dumps.safetensors_file import read_safetensors
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.accuracy.dumps.torch_file import read_pt
from compare_backend.accuracy.notices import DtypeAssumed, ObjectsSkipped
from compare_backend.accuracy.tensors import Tensor
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice

_LFS_POINTER = b"version https://git-lfs"
_MOST_FILES_NOTED = 5
_SHARD = re.compile(r"-\d+-of-\d+$")


class Contents(NamedTuple):
    tensors: Mapping[str, Tensor | None]  # one that has no name of its own is named ""
    skipped: Mapping[str, str] = {}  # the class of each object that is no tensor


def read_file(path: Path) -> Contents:
    suffix = path.suffix.lower()
    with reading(path, "tensor file"), path.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path}: a Git LFS pointer in place of the tensors; fetch them with `git lfs pull`")
    if suffix == ".distcp":
        raise InputError(f"{path}: one part of a distributed checkpoint; give its folder")
    if suffix not in TENSOR_SUFFIXES + CHECKPOINT_SUFFIXES:
        raise InputError(f"{path}: not a format that is read; save the tensors as {', '.join(TENSOR_SUFFIXES)}")
    if suffix == ".safetensors":
        tensors = read_safetensors(path)[0]
        return Contents({name: tensors[name] for name in sorted(tensors, key=natural_order)})
    if suffix in (".npy", ".npz"):
        return Contents({"": read_npy(path)} if suffix == ".npy" else read_npz(path))
    return Contents(*read_pt(path))


def read_only_tensor(path: Path) -> Tensor:
    tensors = [tensor for tensor in read_file(path).tensors.values() if tensor]
    if len(tensors) != 1:
        raise InputError(f"{path}: expected one tensor, found {len(tensors)}")
    return tensors[0]


def entries_under(folder: Path) -> list[Path]:
    """The files at any depth that are not hidden, and links to folders, which are not followed."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    entries = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        entries += [Path(parent, name) for name in (*names, *links) if not name.startswith(".")]
    return sorted(entries, key=lambda entry: natural_order(entry.as_posix()))


def read_files(files: list[Path], folder: Path | None = None) -> Dump:
    """Read the files into one dump.

    With `folder`, a tensor's name starts with its file's path in that folder. The name of a shard, such as
    `model-00001-of-00004`, is left out, so that it does not matter which shard holds a tensor.
    """
    reopen = lru_cache(maxsize=1)(read_file)  # thousands of archives cannot all stay open

    def load(file: Path, name: str) -> Tensor:
        tensor = reopen(file).tensors.get(name)
        if tensor is None:
            raise InputError(f"{file}: changed while it was being compared")
        return tensor

    records: dict[Key, Record | None] = {}
    assumed: list[Notice] = []
    skipped: list[Notice] = []
    sharded = set()
    for file in files:
        stem = file.relative_to(folder).with_suffix("").as_posix() if folder else file.stem
        prefix = f"{stem}/" if folder else ""
        if _SHARD.search(stem):
            sharded.add(_SHARD.sub("", stem))
            prefix = _folder_of(stem)
        if objects := reopen(file).skipped:
            skipped.append(ObjectsSkipped(str(file), tuple(objects.items())))
        for name, tensor in reopen(file).tensors.items():
            key = Key(ModuleCall(prefix + name if name else stem), TensorRole.OUTPUT)
            if key in records:
                raise InputError(f"{file}: another file in the folder also holds a tensor named {key.name!r}")
            records[key] = replace(Record.of(tensor), load=partial(load, file, name)) if tensor else None
            if tensor and tensor.assumed_dtype:
                assumed.append(DtypeAssumed(str(file), tensor.assumed_dtype))
    unnamed = not folder and list(reopen(files[0]).tensors) == [""]
    title = "" if folder else files[0].stem
    warnings = assumed[:1] + skipped[:_MOST_FILES_NOTED]
    return Dump(with_scales(records), warnings=warnings, unnamed=unnamed, sharded=frozenset(sharded), title=title)


def named_as_shards(dump: Dump, sharded: Collection[str]) -> Dump:
    """Drop the file's name from the tensors of a file that the other dump has in shards, so that they pair."""
    renamed: dict[Key, Key] = {}
    for stem in sorted(sharded):
        for key in dump.records:
            if key.call.module.startswith(f"{stem}/") and (dump.tree is None or key in dump.from_loose_files):
                bare = key._replace(call=ModuleCall(_folder_of(stem) + key.call.module.removeprefix(f"{stem}/")))
                if bare not in dump.records:
                    renamed.setdefault(bare, key)
    new_key = {key: bare for bare, key in renamed.items()}
    return replace(
        dump,
        records={new_key.get(key, key): record for key, record in dump.records.items()},
        from_loose_files=frozenset(new_key.get(key, key) for key in dump.from_loose_files),
    )


def _folder_of(stem: str) -> str:
    return stem[: stem.rfind("/") + 1]
