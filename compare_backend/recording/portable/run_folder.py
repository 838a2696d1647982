"""Put a finished recording in place, replacing earlier recordings and nothing else.

Names cannot tell whose a file is (sentence-transformers also writes a `modules.json`), so each recording leaves a
manifest of what it wrote.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FORMAT_VERSION = 2
STEP_TIMES = "step_times.json"
CURVES = "curves.jsonl"

_MANIFEST = ".recorded"
_STAGING = ".recording"
_ENTRY_PATTERNS = (
    "tensors/inputs.safetensors",
    "tensors/activations.safetensors",
    "tensors/gradients.safetensors",
    "modules.json",
    "model_memory.json",
    "diagnosis",
    "eager",
    "rank*.pt.trace.json.gz",
    "rank*_ascend_pt",
    STEP_TIMES,
    CURVES,
)
_WRITTEN_LATER = (STEP_TIMES, CURVES)  # a loop runs on after its recording has been put in place


class RecordingError(ValueError):
    """The recording cannot be made. The message is one line that gives the cause."""


def write_whole(path: Path, text: str) -> None:
    """Write a file atomically: a reader finds the earlier text or the new, even if this process is killed."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


@contextmanager
def staged_run(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose contents replace the recording in `folder` if the block succeeds."""
    staging = folder / _STAGING
    is_new = not os.path.lexists(folder)
    try:
        _refuse_foreign_entries(folder)
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
        staging.mkdir(parents=True)
    except OSError as error:
        raise RecordingError(f"{folder}: cannot record into this folder: {error.strerror}") from error
    try:
        yield staging
        _publish(staging, folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            _remove_if_empty(folder)


def remove_other_layouts(out_dir: Path, ranks: int) -> None:
    """Remove what a job of another size recorded here, lest it pass for part of this one. `ranks` is 0 for no job."""
    if ranks:
        _remove_recording(out_dir)
    for folder in list(out_dir.glob("rank*")):
        rank = re.fullmatch(r"rank(\d+)", folder.name)
        if rank and int(rank[1]) >= ranks and (folder / _MANIFEST).is_file():
            _remove_recording(folder)
            _remove_if_empty(folder)


def _refuse_foreign_entries(folder: Path) -> None:
    """Raise if the folder holds something that has one of our names, but that no recording wrote."""
    ours = _recorded_entries(folder)
    foreign = [entry for entry in _entries(folder) if entry not in ours]
    if (folder / "tensors").is_file():
        foreign.append("tensors")
    if foreign:
        raise RecordingError(f"{folder / foreign[0]}: not written by record(); move it or record into another folder")


def _publish(staging: Path, folder: Path) -> None:
    entries = _entries(staging)
    _remove_recording(folder)
    listed = dict.fromkeys([*entries, *_WRITTEN_LATER])
    (folder / _MANIFEST).write_text("".join(f"{entry}\n" for entry in listed), encoding="utf-8")
    for entry in entries:
        (folder / entry).parent.mkdir(exist_ok=True)
        shutil.move(staging / entry, folder / entry)


def _remove_recording(folder: Path) -> None:
    if not (folder / _MANIFEST).is_file():
        return
    for entry in _recorded_entries(folder):
        path = folder / entry
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    _remove_if_empty(folder / "tensors")
    (folder / _MANIFEST).unlink()


def _entries(folder: Path) -> list[str]:
    """List what in the folder is named like a part of a recording."""
    return [path.relative_to(folder).as_posix() for pattern in _ENTRY_PATTERNS for path in folder.glob(pattern)]


def _recorded_entries(folder: Path) -> list[str]:
    manifest = folder / _MANIFEST
    listed = manifest.read_text(encoding="utf-8").splitlines() if manifest.is_file() else []
    return [entry for entry in _entries(folder) if entry in listed]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
