"""Works out which files of a folder make up an Ascend export, in each layout that the exporters have used."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from compare_backend.parsers.ascend.side_files import OUTPUT_FOLDERS
from compare_backend.parsers.source import Listing, Source

TIMELINE = re.compile(r"(trace_view|msprof(_\d+)+|msprof(?=_slice))(_slice_\d+(_\d+)?)?\.json(\.gz)?")
PART_OF_EXPORT = re.compile(rf"PROF_.*|device_\d+|host|FRAMEWORK|timeline|summary|{'|'.join(OUTPUT_FOLDERS)}")
UNPARSED = (
    "the Ascend capture is still unparsed; on a machine with CANN, run "
    "torch_npu.profiler.profiler.analyse(folder) or msprof --export=on --output=folder"
)
_SLICE = re.compile(r"_slice_(\d+)")
_EXPORT_TIME = re.compile(r"\d{14,}")
_ITERATION = re.compile(r"(?:msprof|op_summary)_(\d{1,4}_\d{1,10})_(\d{1,9})(?!\d)")  # device, model; iteration


def output_folders(folder: Path) -> list[Path]:
    names = list(OUTPUT_FOLDERS)
    if any(folder.glob("summary/op_summary*.csv")) or any(folder.glob("timeline/msprof_*.json*")):  # as in 2023
        names += ["timeline", "summary"]
    return [folder / name for name in names if (folder / name).is_dir()]


def is_raw(folder: Path) -> bool:
    """Whether the folder holds the profiler's raw data, which only CANN can decode."""
    marks = ("FRAMEWORK", "profiler_info*.json", "device_[0-9]*/data", "host/data")
    return bool(re.match(r"PROF_\d+_", folder.name)) or any(any(folder.glob(mark)) for mark in marks)


def timeline_export(listing: Listing) -> list[Source]:
    exported = [file for file in listing.files if TIMELINE.fullmatch(file.name)]
    framework = [file for file in exported if file.name.startswith("trace_view")]
    if not exported:
        return []
    source = _in_iterations(listing, framework or exported, of_timelines=True)
    return [replace(source, is_export=True)]


def table_export(listing: Listing) -> list[Source]:
    if not (tables := _kernel_tables(listing.folder)):
        return []
    return [replace(_in_iterations(listing, tables, of_timelines=False), is_export=True)]


def with_tables(known_as: Path, timelines: tuple[Path, ...]) -> Source:
    """Make a source of these timelines and the kernel CSVs that lie beside them."""
    folder, tables = timelines[0].parent, _kernel_tables(timelines[0].parent)
    if iteration := _iteration(timelines[0]):
        tables = [table for table in tables if _iteration(table) in (iteration, None)]
    newest = _newest(tables)
    problem = _missing_slice(timelines) or _missing_slice(newest)
    return Source(known_as, timelines, kernel_tables=newest, folder=folder, problem=problem)


def _in_iterations(listing: Listing, files: list[Path], of_timelines: bool) -> Source:
    """Make one source of an export's files.

    In 2023 msprof wrote a file for each iteration of each model; of those, the model that ran most often is read.
    """
    models: dict[str, dict[int | None, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        model, number = _iteration(file) or ("", None)
        models[model][number].append(file)
    iterations = models[max(models, key=lambda model: (len(models[model]), -len(model), model))]
    parts = []
    for number in sorted(iterations, key=lambda number: number or 0):
        newest = _newest(iterations[number])
        tables = Source(listing.known_as, kernel_tables=newest, folder=listing.folder, problem=_missing_slice(newest))
        parts.append(replace(with_tables(listing.known_as, newest) if of_timelines else tables, step_number=number))
    used = {file for part in parts for file in part.files}
    passed_over = tuple(file for file in files if file not in used)
    return replace(parts[0], parts=tuple(parts) if len(parts) > 1 else (), passed_over=passed_over)


def _iteration(file: Path) -> tuple[str, int] | None:
    found = _ITERATION.match(file.name)
    return (found[1], int(found[2])) if found else None


def _kernel_tables(folder: Path) -> list[Path]:
    if (folder / "kernel_details.csv").is_file():
        return [folder / "kernel_details.csv"]
    return sorted((folder.with_name("summary") if folder.name == "timeline" else folder).glob("op_summary*.csv"))


def _newest(exports: list[Path]) -> tuple[Path, ...]:
    """Choose the latest export with all its numbered slices.

    Exporting again adds files with a later time in their names.
    """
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
