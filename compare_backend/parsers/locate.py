"""Finds the captures at a path. People rename files and folders, so it goes by content wherever it can."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.ascend.database import is_capture
from compare_backend.parsers.ascend.side_files import OUTPUT_FOLDERS
from compare_backend.parsers.ascend.sqlite_file import MAGIC, open_database
from compare_backend.parsers.chrome.pieces import peek

_DEEPEST_FOLDER = 4
_TIMELINE = re.compile(r"(trace_view|msprof_\d[\d_]*?)(_slice_\d+(_\d+)?)?\.json(\.gz)?")
_NAMED_LIKE_TRACE = re.compile(r"(rank[-_]?\d+|trace)\.json(\.gz)?$")
_PARSE_ADVICE = (
    "the Ascend capture is still unparsed; on a machine with CANN, run "
    "torch_npu.profiler.profiler.analyse(folder) or msprof --export=on --output=folder"
)


@dataclass(frozen=True)
class Source:
    """One capture: of one rank, in one window."""

    path: Path  # the file or folder that people know it by
    timelines: tuple[Path, ...] = ()  # more than one only if the exporter sliced it
    database: Path | None = None
    kernel_tables: tuple[Path, ...] = ()
    folder: Path | None = None  # where an Ascend export's other files lie
    problem: str = ""  # why it cannot be read; kept for later, since other ranks still can be


def find_sources(path: Path) -> list[Source]:
    """Every capture at `path`; none if it is a folder without any."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return _in_folder(path, _DEEPEST_FOLDER)
    if not path.is_file():
        raise InputError(f"{path}: not a regular file; save the trace to one first")
    if _is_database(path):
        return [Source(path, database=path, folder=path.parent)]
    if path.suffix.lower() == ".csv":
        return [Source(path, kernel_tables=(path,), folder=path.parent)]
    if _TIMELINE.fullmatch(path.name):
        return [Source(path, (path,), kernel_tables=_kernel_tables(path.parent), folder=path.parent)]
    return [Source(path, (path,))]


def _in_folder(folder: Path, depth: int) -> list[Source]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    for output in [*(folder / name for name in OUTPUT_FOLDERS), folder]:
        if output.is_dir() and (sources := _own_captures(output, folder)):
            return sources
    inner = [entry for entry in entries if entry.is_dir() and depth]
    if sources := [source for entry in inner for source in _in_folder(entry, depth - 1)]:
        if len(sources) == 1 and sources[0].problem:
            return [Source(folder if _is_raw(folder) else sources[0].path, problem=_PARSE_ADVICE)]
        return sources
    return [Source(folder, problem=_PARSE_ADVICE)] if _is_raw(folder) else []


def _is_raw(folder: Path) -> bool:
    marks = ("FRAMEWORK", "profiler_info*.json", "device_[0-9]*/data", "host/data")
    return folder.name.startswith("PROF_") or any(any(folder.glob(mark)) for mark in marks)


def _own_captures(folder: Path, known_as: Path) -> list[Source]:
    """A timeline is preferred to a database: only it ties copies to their operators."""
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    files = [file for file in files if not (file.suffix == ".gz" and file.with_suffix("") in files)]
    tables = _kernel_tables(folder)
    if exported := [file for file in files if _TIMELINE.fullmatch(file.name)]:
        return [Source(known_as, _newest(exported), kernel_tables=tables, folder=folder)]
    traces = [file for file in files if file.name.lower().endswith((".json", ".gz")) and _is_trace(file)]
    if len(traces) == 1:
        return [Source(known_as, (traces[0],), kernel_tables=tables, folder=folder)]
    if traces:
        return [Source(file, (file,)) for file in traces]
    databases = [file for file in files if file.suffix.lower() == ".db" and _holds_capture(file)]
    if databases:
        return [Source(known_as if len(databases) == 1 else file, database=file, folder=folder) for file in databases]
    return [Source(known_as, kernel_tables=tables, folder=folder)] if tables and folder.name != "summary" else []


def _kernel_tables(folder: Path) -> tuple[Path, ...]:
    if (folder / "kernel_details.csv").is_file():
        return (folder / "kernel_details.csv",)
    # In 2023, msprof put timeline/ and summary/ side by side.
    summaries = folder.with_name("summary") if folder.name == "timeline" else folder
    return _newest(sorted(summaries.glob("op_summary*.csv")))


def _newest(exports: list[Path]) -> tuple[Path, ...]:
    """Exporting again adds files with a later time in their names; a large export is cut into numbered slices."""
    slices: dict[str, Path] = {}
    for file in exports:
        found = re.search(r"_slice_(\d+)", file.name)
        slices[found[1] if found else ""] = file
    return (slices[""],) if "" in slices else tuple(slices.values())


def _is_trace(file: Path) -> bool:
    """A damaged file that is named like a trace counts as one, so that its damage is reported."""
    return bool(_NAMED_LIKE_TRACE.search(file.name)) or peek(file) is not None


def _is_database(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(MAGIC)) == MAGIC


def _holds_capture(file: Path) -> bool:
    if file.name.startswith(("ascend_", "msprof_", "msmonitor")):
        return True
    if not _is_database(file):
        return False
    with open_database(file) as database:
        return is_capture(database)
