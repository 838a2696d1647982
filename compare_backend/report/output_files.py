"""Where outputs may go, and writing them so that a failure leaves earlier files whole."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

from compare_backend.model.errors import InputError


def workbook_path(output: Path) -> Path:
    """`output` itself if it names a workbook, else a new file in that folder."""
    if output.suffix.lower() == ".xlsx":
        return output
    moment = datetime.now(timezone.utc)
    while os.path.lexists(path := output / f"performance_comparison_result_{moment:%Y%m%d%H%M%S}.xlsx"):
        moment += timedelta(seconds=1)
    return path


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse early what would fail, or do harm, after a long comparison."""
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


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Each file is written beside its target, and none takes its place until all are complete."""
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
                partial.replace(target)
    finally:
        for partial, _ in staged.values():
            if partial.exists():
                partial.unlink()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = (
            "; is it open in another program?" if isinstance(error, PermissionError) and path.suffix == ".xlsx" else ""
        )
        raise InputError(f"{path}: cannot be written: {error.strerror or error}{hint}") from error
