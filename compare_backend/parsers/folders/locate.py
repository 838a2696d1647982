"""Finds the captures at a path by asking the reader of each format."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.ascend.layouts import PART_OF_EXPORT, UNPARSED, is_raw, output_folders
from compare_backend.parsers.folders.capture_names import rank_in_name, says_merged
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.source import Listing, Source
from compare_backend.parsers.sqlite_file import is_database, open_database
from compare_backend.parsers.stand_ins import made_from, may_stand_in, stand_in

_DEEPEST_FOLDER = 4


def find_sources(path: Path) -> list[Source]:
    """Return every capture at `path`. An archive or other stand-in in a folder is a source without files."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return _in_folder(path, _DEEPEST_FOLDER)
    if not path.is_file():
        raise InputError(f"{path}: not a regular file; save the trace to one first")
    if problem := stand_in(path):
        raise InputError(f"{path}: the file {problem}")
    for name, reader in READERS.items():
        if sources := reader.in_file(path):
            return [_with_reader(source, name) for source in sources]
    if is_database(path):
        with open_database(path):  # which says so if it is damaged
            raise InputError(f"{path}: not an Ascend capture or an Nsight Systems export: it has none of their tables")
    return [Source(path, (path,))]  # reading it will say what is wrong


def _with_reader(source: Source, reader: str) -> Source:
    """Record in the source which reader will read it, how long that will take, and why it cannot if so."""
    parts = tuple(_with_reader(part, reader) for part in source.parts)
    weight = sum(part.weight for part in parts) if parts else READERS[reader].weight(source)
    stand_ins = (f"{file.name} {what}" for file in source.files if (what := stand_in(file)))
    return replace(source, reader=reader, parts=parts, weight=weight, problem=next(stand_ins, source.problem))


def _in_folder(folder: Path, depth: int) -> list[Source]:
    """Return a folder's own captures or, if it has none, those of its subfolders."""
    entries = _visible(folder)
    listings = [_listing(output, _visible(output), folder) for output in output_folders(folder)]
    listings.append(_listing(folder, entries, folder))
    found = [
        [_with_reader(source, name) for source in sources]
        for name, reader in READERS.items()
        for listing in listings
        if (sources := reader.in_folder(listing))
    ]
    subfolders = [entry for entry in entries if entry.is_dir() and depth and not _is_eager_step(entry)]
    stand_ins = _stand_ins(entries, [source for sources in found for source in sources])
    if found and all(says_merged(source.file.name) for source in found[0]):  # its parts may lie below it
        parts = [source for inner in subfolders for source in _in_folder(inner, depth - 1)]
        if len(found) == 1 and sum(rank_in_name(source, folder) is not None for source in parts) > 1:
            return found[0] + parts + stand_ins
    if found:
        first, *rest = found[0]
        others = [source for sources in found[1:] for source in sources if not _same_export(first, source)]
        for inner in subfolders:
            if not (first.is_export and PART_OF_EXPORT.fullmatch(inner.name)):
                with suppress(OSError, InputError):  # nothing in it is needed
                    others += [source for source in _in_folder(inner, depth - 1) if source.files or is_raw(source.path)]
        passed_over = (*first.passed_over, *_other_gzips(entries, found[0]), *_files_of(others))
        return [replace(first, passed_over=passed_over), *rest, *stand_ins]
    sources = [source for inner in subfolders for source in _in_folder(inner, depth - 1)]
    if is_raw(folder):  # the raw data of one capture lies in folders of its own, which are not further captures
        parsed = [source for source in sources if source.problem != UNPARSED]
        return parsed + stand_ins or [Source(folder, problem=UNPARSED)]
    return sources + stand_ins


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _is_eager_step(folder: Path) -> bool:
    """Whether this is the folder that `record()` adds to a compiled run, with one eager step for its modules."""
    return folder.name == "eager" and any(folder.with_name(mark).exists() for mark in (".recorded", "modules.json"))


def _listing(folder: Path, entries: list[Path], known_as: Path) -> Listing:
    present = {entry for entry in entries if entry.is_file()}
    files = sorted(file for file in present if not (file.suffix == ".gz" and file.with_suffix("") in present))
    return Listing(folder, files, known_as)


def _same_export(one: Source, other: Source) -> bool:
    return one.is_export and other.is_export and one.path == other.path


def _files_of(sources: list[Source]) -> Iterable[Path]:
    for source in sources:
        yield from (part.file for part in source.parts or [source])
        yield from source.passed_over


def _other_gzips(entries: list[Path], sources: list[Source]) -> Iterable[Path]:
    """Yield each `x.json.gz` that is no copy of the `x.json` beside it, going by the size in its trailer."""
    present = set(entries)
    for plain in dict.fromkeys(source.file for source in sources):
        if (packed := plain.with_name(f"{plain.name}.gz")) in present and packed.is_file():
            with packed.open("rb") as file:
                file.seek(max(packed.stat().st_size - 4, 0))
                if int.from_bytes(file.read(), "little") != plain.stat().st_size % 2**32:
                    yield packed


def _stand_ins(entries: list[Path], sources: list[Source]) -> list[Source]:
    """Return the folder's archives and the like, unless their contents have been unpacked or exported beside them."""
    captured = {file for source in sources for part in source.parts or [source] for file in part.files}
    made = {entry.name for entry in entries if entry.is_dir()} | {file.name for file in captured}
    made |= {file.name.rpartition(".sqlite")[0] for file in captured}
    files = (entry for entry in entries if may_stand_in(entry) and entry not in captured and entry.is_file())
    return [
        Source(file, problem=f"the file {what}")
        for file in files
        if made_from(file) not in made and (what := stand_in(file))
    ]
