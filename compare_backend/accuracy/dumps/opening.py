"""Chooses the reader for a path, and the step and rank where a dump has several."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.discovery import (
    FOREIGN_SUFFIXES,
    MSPROBE_INDEX,
    holds_tensors,
    holds_tensors_below,
    is_distributed_checkpoint,
    is_tensor_file,
    noting_unused,
    numbered_dumps,
    unused_tensors,
)
from compare_backend.accuracy.dumps.distributed_checkpoint import read_distributed_checkpoint
from compare_backend.accuracy.dumps.dump import Dump, TensorRole
from compare_backend.accuracy.dumps.files import entries_under, read_files
from compare_backend.accuracy.dumps.msprobe import read_msprobe
from compare_backend.accuracy.dumps.run_folder import ROLE_OF_FILE, read_run
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.accuracy.notices import OneDumpChosen
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice


def open_dump(path: Path) -> Dump:
    with reading(path, "dump"):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path.is_dir():
            return _open_folder(path)
        if path.name == MSPROBE_INDEX:
            return read_msprobe(path)
        return read_run([path]) if path.name in ROLE_OF_FILE else read_files([path])


def noting_choice(level: str, parts: list[Path], chosen: Path) -> list[Notice]:
    """Return a warning that only `chosen` was used of several step or rank folders, or none if it is the only one."""
    others = [part for part in parts if part != chosen]
    return [OneDumpChosen(level, len(parts), str(chosen), str(others[-1]))] if others else []


def _open_folder(folder: Path) -> Dump:
    """Try each layout in turn: msprobe, a distributed checkpoint, a run folder, steps or ranks, then plain files."""
    if (folder / MSPROBE_INDEX).is_file():
        rest = [entry for entry in folder.iterdir() if is_tensor_file(entry)]
        return _with(read_msprobe(folder / MSPROBE_INDEX), noting_unused(folder, rest))
    if is_distributed_checkpoint(folder):
        rest = [entry for entry in folder.iterdir() if is_tensor_file(entry)]
        return _with(read_distributed_checkpoint(folder), noting_unused(folder, rest))
    if holds_tensors(folder / "tensors"):
        return _with(
            _open_folder(folder / "tensors"), unused_tensors(folder, [folder / "tensors", folder / "diagnosis"])
        )
    for level in ("step", "rank", "proc"):
        if parts := list(numbered_dumps(folder, level).values()):
            return _with(_open_folder(parts[0]), noting_choice(level, parts, parts[0]) + unused_tensors(folder, parts))
    entries = entries_under(folder)
    indices = [entry for entry in entries if entry.name == MSPROBE_INDEX or _is_recorded(entry, folder)]
    if indices and not holds_tensors(folder):
        inner = folder / indices[0].relative_to(folder).parts[0]
        if not all(index.is_relative_to(inner) for index in indices):
            raise InputError(f"{folder}: holds several dumps; give the folder of one, such as {inner}")
        return _with(_open_folder(inner), unused_tensors(folder, [inner]))
    files = list(filter(is_tensor_file, entries))
    if not files and (inside := [entry.parent for entry in entries if entry.suffix == ".distcp"]):
        if len(set(inside)) > 1:
            raise InputError(f"{folder}: holds several checkpoints; give the folder of one, such as {inside[0]}")
        return read_distributed_checkpoint(inside[0])
    if not files:
        raise InputError(f"{folder}: holds no tensor file, tensors/ folder or msprobe dump")
    others = set(entries).difference(files)
    linked = [entry for entry in others if entry.is_dir() and holds_tensors_below(entry)]
    foreign = [entry for entry in others if entry.suffix.lower() in FOREIGN_SUFFIXES]
    unused = noting_unused(folder, linked + [index for index in indices if index not in files]) + noting_unused(
        folder, foreign, unknown_format=True
    )
    return _with(_read_together(files, folder), unused)


def _is_recorded(file: Path, folder: Path) -> bool:
    """Tell whether a file holds the activations of a run folder that lies somewhere below `folder`."""
    return file.parent != folder and file.parent.name == "tensors" and ROLE_OF_FILE.get(file.name) is TensorRole.OUTPUT


def _read_together(files: list[Path], folder: Path) -> Dump:
    """Read a folder's files as one dump: a recording's own files as a model, and any others as plain tensors."""
    run_files = [folder / name for name in ROLE_OF_FILE if folder / name in files]
    if all(
        ROLE_OF_FILE[file.name] is TensorRole.INPUT for file in run_files
    ):  # inputs alone are no sign of a recorded run
        return read_files(files, folder)
    run, rest = read_run(run_files), read_files([file for file in files if file not in run_files], folder)
    for key in rest.records:
        if key in run.records:
            raise InputError(f"{folder}: a recorded module and another file's tensor are both named {key.name!r}")
    return replace(
        run,
        records={**run.records, **rest.records},
        warnings=run.warnings + rest.warnings,
        from_loose_files=frozenset(rest.records),
        sharded=rest.sharded,
    )


def _with(dump: Dump, notices: list[Notice]) -> Dump:
    return replace(dump, warnings=[*notices, *dump.warnings])
