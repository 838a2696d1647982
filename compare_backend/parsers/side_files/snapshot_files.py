"""Finds the allocator snapshots at a path, and the rank that each belongs to."""

from __future__ import annotations

from pathlib import Path

from compare_backend.parsers.folders.capture_names import rank_in_name, says_rank
from compare_backend.parsers.side_files.snapshots import is_snapshot
from compare_backend.parsers.source import Source

_SUFFIXES = (".pickle", ".pkl", ".snapshot")


def find_snapshots(path: Path) -> dict[int | None, list[Path]]:
    """Group the snapshots by the rank in their names. A folder's may also lie in subfolders such as `rank3/`."""
    if not path.is_dir():
        # No other pickle is read, so reading it as a snapshot will say what is wrong with it.
        return {None: [path]} if is_snapshot(path) or (_is_named_as_one(path) and path.is_file()) else {}
    found: dict[int | None, list[Path]] = {}
    for file in sorted([*path.glob("*"), *path.glob("*/*")]):
        is_own = not file.name.startswith(".") and (file.parent == path or says_rank(file.parent.name))
        if is_own and _is_named_as_one(file) and is_snapshot(file):
            found.setdefault(rank_in_name(Source(file), path), []).append(file)
    return found


def _is_named_as_one(file: Path) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
