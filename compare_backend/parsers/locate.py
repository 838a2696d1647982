"""Finds the captures at a path. People rename files and folders, so it goes by content wherever it can."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.ascend.database import is_capture
from compare_backend.parsers.ascend.side_files import OUTPUT_FOLDERS
from compare_backend.parsers.ascend.sqlite_file import MAGIC, open_database
from compare_backend.parsers.chrome.pieces import peek

_DEEPEST_FOLDER = 4
_TIMELINE = re.compile(r"(trace_view|msprof(_\d+)+|msprof(?=_slice))(_slice_\d+(_\d+)?)?\.json(\.gz)?")
_SLICE = re.compile(r"_slice_(\d+)")
_EXPORT_TIME = re.compile(r"\d{14,}")
_NAMED_LIKE_DATABASE = re.compile(r"ascend_\w+_profiler|msprof_\d|msmonitor_")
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

    @property
    def richness(self) -> int:
        """A timeline is preferred to a database, since only it ties copies to their operators; CSVs come last."""
        return 2 if self.timelines else 1 if self.database else 0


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
        return [_export(path, (path,), path.parent)]
    return [Source(path, (path,))]


def _in_folder(folder: Path, depth: int) -> list[Source]:
    outputs = [folder / name for name in OUTPUT_FOLDERS]
    if any(folder.glob("summary/op_summary*.csv")):  # msprof's layout in 2023
        outputs += [folder / "timeline", folder / "summary"]
    if own := [found for output in [*outputs, folder] if output.is_dir() and (found := _own_captures(output, folder))]:
        return max(own, key=lambda sources: sources[0].richness)
    inner = [entry for entry in _visible(folder) if entry.is_dir() and depth]
    sources = [source for entry in inner for source in _in_folder(entry, depth - 1)]
    if not _is_raw(folder):
        return sources
    # The raw data of one capture lies in folders of its own, which are not further captures.
    return [source for source in sources if source.problem != _PARSE_ADVICE] or [Source(folder, problem=_PARSE_ADVICE)]


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _is_raw(folder: Path) -> bool:
    marks = ("FRAMEWORK", "profiler_info*.json", "device_[0-9]*/data", "host/data")
    return bool(re.match(r"PROF_\d+_", folder.name)) or any(any(folder.glob(mark)) for mark in marks)


def _own_captures(folder: Path, known_as: Path) -> list[Source]:
    present = {file for file in _visible(folder) if file.is_file()}
    files = sorted(file for file in present if not (file.suffix == ".gz" and file.with_suffix("") in present))
    if exported := [file for file in files if _TIMELINE.fullmatch(file.name)]:
        framework = [file for file in exported if file.name.startswith("trace_view")]
        return [_export(known_as, _newest(framework or exported), folder)]
    traces = [file for file in files if file.name.lower().endswith((".json", ".gz")) and _is_trace(file)]
    if len(traces) == 1:
        return [_export(known_as, (traces[0],), folder)]
    if traces:
        return [Source(file, (file,)) for file in traces]
    databases = [file for file in files if file.suffix.lower() == ".db" and _holds_capture(file)]
    if databases:
        return [Source(known_as if len(databases) == 1 else file, database=file, folder=folder) for file in databases]
    source = _export(known_as, (), folder)
    return [source] if source.kernel_tables else []


def _export(known_as: Path, timelines: tuple[Path, ...], folder: Path) -> Source:
    """Timelines, if any, with the kernel CSVs that lie beside them."""
    if (folder / "kernel_details.csv").is_file():
        tables: tuple[Path, ...] = (folder / "kernel_details.csv",)
    else:
        summaries = folder.with_name("summary") if folder.name == "timeline" else folder
        tables = _newest(sorted(summaries.glob("op_summary*.csv")))
    problem = _missing_slice(timelines) or _missing_slice(tables)
    return Source(known_as, timelines, kernel_tables=tables, folder=folder, problem=problem)


def _newest(exports: list[Path]) -> tuple[Path, ...]:
    """Exporting again adds files with a later time in their names; a large export is cut into numbered slices."""
    exports = sorted(exports, key=lambda file: (_EXPORT_TIME.findall(file.name), _slice_number(file)))
    slices: list[Path] = []
    for file in exports:
        continues = slices and 0 <= _slice_number(slices[-1]) < _slice_number(file)
        slices = [*slices, file] if continues else [file]
    return tuple(slices)


def _slice_number(file: Path) -> int:
    found = _SLICE.search(file.name)
    return int(found[1]) if found else -1


def _missing_slice(slices: tuple[Path, ...]) -> str:
    for before, after in pairwise(slices):
        if _slice_number(after) > _slice_number(before) + 1:
            return f"the slice after {before.name} is missing; its lost kernels would look like a speed-up"
    return ""


def _is_trace(file: Path) -> bool:
    """A damaged file that is named like a trace counts as one, so that its damage is reported."""
    return bool(_NAMED_LIKE_TRACE.search(file.name)) or peek(file) is not None


def _is_database(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(MAGIC)) == MAGIC


def _holds_capture(file: Path) -> bool:
    if _NAMED_LIKE_DATABASE.match(file.name):
        return True
    if not _is_database(file):
        return False
    with open_database(file) as database:
        return is_capture(database)
