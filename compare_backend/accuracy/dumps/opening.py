"""Chooses the reader for a path, and the step and rank where a dump has several."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.discovery import MSPROBE_INDEX, holds_tensors, numbered_dumps
from compare_backend.accuracy.dumps.dump import Dump, Role
from compare_backend.accuracy.dumps.files import files_under, read_files
from compare_backend.accuracy.dumps.msprobe import read_msprobe
from compare_backend.accuracy.dumps.run_folder import ROLE_OF_FILE, read_run
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.model.errors import InputError


def open_dump(path: Path) -> Dump:
    with reading(path, "dump"):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path.is_dir():
            dump = _open_folder(path)
            step = path.absolute().parent
            if path.name.startswith("rank") and step.name.startswith("step"):  # as `tensor_ranks` gives it
                steps = list(numbered_dumps(step.parent, "step").values())
                return _noting_choice(dump, "step", steps) if steps[:1] == [step] else dump
            return dump
        if path.name == MSPROBE_INDEX:
            return read_msprobe(path)
        return read_run([path]) if path.name in ROLE_OF_FILE else read_files([path])


def _open_folder(folder: Path) -> Dump:
    if (folder / MSPROBE_INDEX).is_file():
        return read_msprobe(folder / MSPROBE_INDEX)
    if holds_tensors(folder / "tensors"):
        return _noting_rest(_open_folder(folder / "tensors"), folder, [folder / "tensors"])
    for level in ("step", "rank", "proc"):
        if parts := list(numbered_dumps(folder, level).values()):
            return _noting_rest(_noting_choice(_open_folder(parts[0]), level, parts), folder, parts)
    files = files_under(folder)
    if not files:
        raise InputError(f"{folder}: holds no tensor file, tensors/ folder or msprobe dump")
    run_files = [folder / name for name in ROLE_OF_FILE if folder / name in files]
    if all(ROLE_OF_FILE[file.name] is Role.INPUT for file in run_files):  # inputs alone are no sign of a recorded run
        return read_files(files, folder)
    run, rest = read_run(run_files), read_files([file for file in files if file not in run_files], folder)
    for key in rest.records:
        if key in run.records:
            raise InputError(f"{folder}: a recorded module and another file's tensor are both named {key.name!r}")
    return replace(
        run,
        records={**run.records, **rest.records},
        warnings=run.warnings + rest.warnings,
        beside_model=frozenset(rest.records),
        sharded=rest.sharded,
    )


def _noting_rest(dump: Dump, folder: Path, parts: list[Path]) -> Dump:
    rest = files_under(folder, skipped=parts)
    notices = [f"Tensor files outside {parts[0]} were not compared, such as {file}." for file in rest[:1]]
    return replace(dump, warnings=dump.warnings + notices)


def _noting_choice(dump: Dump, level: str, parts: list[Path]) -> Dump:
    notice = (
        f"{parts[0].parent} holds {len(parts)} {level} folders, and {parts[0].name} was used. "
        f"To choose another, give its path, such as {parts[-1]}."
    )
    return replace(dump, warnings=[notice, *dump.warnings]) if len(parts) > 1 else dump
