"""Checks where outputs may go, and writes them so that a failure leaves earlier files whole."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

from compare_backend.model.errors import InputError

STANDARD_OUTPUT = Path("-")
_NEW_WORKBOOK = "performance_comparison_result_{time}.xlsx"
_FLAG_FOR = {
    ".md": "for Markdown use --markdown FILE",
    ".markdown": "for Markdown use --markdown FILE",
    ".json": "for the JSON report use --json FILE",
    ".html": "for the page use --html FILE",
    ".profile": "to save one run's profile use --save FILE.profile",
}
_OTHER_FORMATS = (".csv", ".tsv", ".xls", ".xlsm", ".xlsb", ".ods", ".txt", ".log", ".htm", ".pdf", ".xml")


def workbook_path(output: Path) -> Path:
    """Return the file that `-o` means. For a folder, its name has a gap for the time, which `write_files` fills."""
    suffix = output.suffix.lower()
    if suffix == ".xlsx":
        return output
    if (suffix in _FLAG_FOR or suffix in _OTHER_FORMATS or str(output) == "-") and not os.path.isdir(output):
        advice = _FLAG_FOR.get(suffix, "the other reports are --markdown FILE and --json FILE")
        raise InputError(f"{output}: -o takes a folder or a .xlsx file; {advice}")
    return output / _NEW_WORKBOOK


def check_targets(targets: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before the comparison starts, outputs that coincide, lie in an input or cannot be written."""
    given = list(filter(None, targets))
    places = [_identity(path) for path in given]
    for path, place in zip(given, places, strict=True):
        if places.count(place) > 1:
            raise InputError(f"{path}: two reports cannot be the same file")
        if path != STANDARD_OUTPUT:
            _check_target(path, inputs)


def _identity(path: Path) -> object:
    """Return a value that is equal for all paths to one file, such as links and other spellings."""
    if path == STANDARD_OUTPUT:
        return path
    with _naming(path):
        return (path.stat().st_dev, path.stat().st_ino) if path.is_file() else os.path.realpath(path)


def _check_target(path: Path, inputs: Iterable[Path]) -> None:
    with _naming(path):
        target = Path(os.path.realpath(path))
        for given in inputs:
            if target.is_relative_to(os.path.realpath(given)):
                raise InputError(f"{path}: would write into the input {given}; choose another place for the output")
        existing = next(place for place in (path, *target.parents) if place.exists())
        if existing.is_dir() == (existing == path):
            raise InputError(f"{path}: cannot be written: {existing} is {'a' if existing == path else 'not a'} folder")
        if not os.access(existing, os.W_OK) or not existing.stat().st_mode & 0o222:
            raise InputError(f"{path}: cannot be written: {'it' if existing == path else existing} is read-only")


def write_files(contents: Mapping[Path, bytes]) -> list[Path]:
    """Write all files or none, and return their final paths.

    Each is first written under a temporary name beside its target, and is renamed only when all are complete.
    """
    written = {path: path for path in contents}
    staged: dict[Path, tuple[Path, Path]] = {}
    try:
        for path, data in contents.items():
            with _naming(path):
                if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
                    path.write_bytes(data)
                    continue
                target = Path(os.path.realpath(path))
                target.parent.mkdir(parents=True, exist_ok=True)
                staged[path] = target.with_name(f".{uuid.uuid4().hex}.partial"), target
                staged[path][0].write_bytes(data)
                if target.exists():
                    staged[path][0].chmod(stat.S_IMODE(target.stat().st_mode))
        for path, (partial, target) in staged.items():
            with _naming(path):
                if path.name == _NEW_WORKBOOK:
                    written[path] = path.with_name(_move_to_new_name(partial))
                else:
                    partial.replace(target)
    finally:
        for partial, _ in staged.values():
            if partial.exists():
                partial.unlink()
    return list(written.values())


def _move_to_new_name(partial: Path) -> str:
    """Give a workbook a name with the present time, and return that name.

    If another command has just taken the name, the next second's is tried.
    """
    moment = datetime.now(timezone.utc)
    while True:
        target = partial.with_name(_NEW_WORKBOOK.format(time=f"{moment:%Y%m%d%H%M%S}"))
        try:
            target.touch(exist_ok=False)
            break
        except FileExistsError:
            moment += timedelta(seconds=1)
    try:
        partial.replace(target)
    except BaseException:
        target.unlink()
        raise
    return target.name


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn an error of the file system into an `InputError` that names the path."""
    try:
        yield
    except OSError as error:
        hint = (
            "; is it open in another program?" if isinstance(error, PermissionError) and path.suffix == ".xlsx" else ""
        )
        raise InputError(f"{path}: cannot be written: {error.strerror or error}{hint}") from error
