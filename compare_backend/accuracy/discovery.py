"""Finds tensors on disk by name alone. It runs on every comparison, so it opens no file and imports nothing heavy."""

from __future__ import annotations

import re
from pathlib import Path

TENSOR_SUFFIXES = (".safetensors", ".npy", ".npz", ".pt", ".pth")
MSPROBE_INDEX = "dump.json"


def holds_tensors(path: Path) -> bool:
    """Whether `path` is a tensor file, a folder of them, a run folder with tensors, or an msprobe dump."""
    if not path.is_dir():
        return is_tensor_file(path) or (path.name == MSPROBE_INDEX and path.is_file())
    return (
        (path / MSPROBE_INDEX).is_file()
        or any(is_tensor_file(child) for child in path.iterdir())
        or any(is_tensor_file(child) for child in path.glob("tensors/*"))
        or any(numbered_dumps(path, prefix) for prefix in ("step", "rank", "proc"))
    )


def tensor_ranks(path: Path) -> dict[int, Path]:
    """Each rank's dump, from the first step if there are steps. Empty if the dump is not split by rank."""
    return numbered_dumps(next(iter(numbered_dumps(path, "step").values()), path), "rank")


def is_tensor_file(path: Path) -> bool:
    # A hidden file such as "._x.npy" is metadata that macOS adds to archives.
    return path.suffix.lower() in TENSOR_SUFFIXES and not path.name.startswith(".") and path.is_file()


def numbered_dumps(folder: Path, prefix: str) -> dict[int, Path]:
    """The subfolders `<prefix><N>` that hold tensors, by rising N. Older msprobe writes a bare `rank` for rank 0."""
    found = {
        int(match[1] or 0): child
        for child in folder.glob(f"{prefix}*")
        if (match := re.fullmatch(rf"{prefix}_?(\d*)", child.name)) and child.is_dir() and holds_tensors(child)
    }
    return dict(sorted(found.items()))
