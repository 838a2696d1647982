"""Finds tensor files and dumps on disk, without reading their tensors.

This runs on every comparison, even of two traces, so it goes by file names where it can and imports nothing heavy.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from compare_backend.accuracy.notices import TensorFilesUnused
from compare_backend.model.notice import Notice

TENSOR_SUFFIXES = (".safetensors", ".npy", ".npz", ".pt", ".pth")
CHECKPOINT_SUFFIXES = (".ckpt", ".bin", ".tar")  # torch.save's, but others' too; ".tar" as in "best.pth.tar"
FOREIGN_SUFFIXES = (".ckpt", ".bin", ".distcp", ".gguf", ".h5", ".msgpack", ".onnx", ".pdparams", ".pkl")
MSPROBE_INDEX = "dump.json"
CHECKPOINT_INDEX = ".metadata"  # of torch.distributed.checkpoint
EVERY_STEP = "step*"  # in place of a folder's name: that rank's folder in each step
LEGACY_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."
_DEEPEST_FOLDER = 5


def holds_tensors(path: Path) -> bool:
    """Whether `path` is a tensor file, a folder of them, a run folder with tensors, or an msprobe dump."""
    if not path.is_dir():
        named_as_one = path.name == MSPROBE_INDEX or path.suffix.lower() in set(FOREIGN_SUFFIXES) - {".bin"}
        return is_tensor_file(path) or (named_as_one and path.is_file())
    return (
        (path / MSPROBE_INDEX).is_file()
        or is_distributed_checkpoint(path)
        or any(is_tensor_file(child) for child in path.iterdir())
        or any(is_tensor_file(child) for child in path.glob("tensors/*"))
        or any(numbered_dumps(path, prefix) for prefix in ("step", "rank", "proc"))
    )


def is_distributed_checkpoint(folder: Path) -> bool:
    return any(folder.glob("__*.distcp"))


def holds_tensors_below(path: Path) -> bool:
    """Like `holds_tensors`, but also search subfolders of any name.

    Do not use it on a folder with traces: checkpoints below such a folder are seldom what the user means to compare.
    """
    return holds_tensors(path) or any(map(_is_dump, _files_near(path)))


def unused_tensors(path: Path, used: Iterable[Path | None]) -> list[Notice]:
    """Names the tensor files under `path` that lie outside the dumps that were `used`."""
    dumps = {part for dump in used if dump for part in (dump, *steps_of(dump).values())}
    return noting_unused(path, filter(_is_dump, _files_near(path, dumps)))


def noting_unused(folder: Path, files: Iterable[Path], unknown_format: bool = False) -> list[Notice]:
    """Return a warning that lists `files` as not compared, or no warning if there are none."""
    names = sorted((file.relative_to(folder).as_posix() for file in files), key=natural_order)
    return [TensorFilesUnused(str(folder), tuple(names), unknown_format)] if names else []


def tensor_ranks(path: Path) -> dict[int, Path]:
    """Return the path of each rank's dump, or nothing if the dump is not split by rank.

    If there are several steps, each path has `EVERY_STEP` in place of the step's folder, and `steps_of` expands it.
    """
    steps = numbered_dumps(path, "step")
    ranks = {rank: dump for step in steps.values() or [path] for rank, dump in numbered_dumps(step, "rank").items()}
    return {rank: path / EVERY_STEP / dump.name if len(steps) > 1 else dump for rank, dump in sorted(ranks.items())}


def steps_of(dump: Path) -> dict[int, Path]:
    """Each step's dump. Empty if it is not split by step."""
    if dump.parent.name != EVERY_STEP:
        return numbered_dumps(dump, "step")
    steps = {number: step / dump.name for number, step in numbered_dumps(dump.parent.parent, "step").items()}
    return {number: folder for number, folder in steps.items() if holds_tensors(folder)}


def step_of(dump: Path) -> int | None:
    """Return the number N if the dump lies in a folder `step<N>`, at most two levels up."""
    matches = (re.fullmatch(r"step_?(\d+)", name) for name in dump.absolute().parts[:-4:-1])
    return next((int(match[1]) for match in matches if match), None)


def is_tensor_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    # A hidden file such as "._x.npy" is metadata that macOS adds to archives.
    if suffix not in TENSOR_SUFFIXES + CHECKPOINT_SUFFIXES or path.name.startswith(".") or not path.is_file():
        return False
    if suffix in TENSOR_SUFFIXES:
        return True
    with path.open("rb") as stream:
        head = stream.read(512)
    return (head.startswith(b"PK") and b"/data.pkl" in head) or LEGACY_TORCH_MAGIC in head[:32]


def numbered_dumps(folder: Path, prefix: str) -> dict[int, Path]:
    """The subfolders `<prefix><N>` that hold tensors, by rising N. Older msprobe writes a bare `rank` for rank 0."""
    found = {
        int(match[1] or 0): child
        for child in folder.glob(f"{prefix}*")
        if (match := re.fullmatch(rf"{prefix}_?(\d*)", child.name)) and child.is_dir() and holds_tensors(child)
    }
    return dict(sorted(found.items()))


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which `layer.2` comes before `layer.10`."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _is_dump(file: Path) -> bool:
    return (
        file.name == MSPROBE_INDEX or file.name == "__0_0.distcp" or (os.access(file, os.R_OK) and is_tensor_file(file))
    )


def _files_near(folder: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """Yield the files a few levels below `folder`, leaving out hidden and `skipped` folders and msprobe's values."""
    for parent, folders, names in os.walk(folder) if folder not in skipped else ():
        here = Path(parent)
        deeper = len(here.parts) - len(folder.parts) < _DEEPEST_FOLDER and MSPROBE_INDEX not in names
        folders[:] = [name for name in folders if deeper and not name.startswith(".") and here / name not in skipped]
        yield from (here / name for name in names)
