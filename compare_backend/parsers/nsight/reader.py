"""The reader for Nsight Systems exports: finds them, and gives one source for each GPU in them."""

import re
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.model.trace import Trace
from compare_backend.parsers.nsight.gpus import is_export, list_gpus
from compare_backend.parsers.source import Listing, Reader, Source
from compare_backend.parsers.sqlite_file import is_database, open_database, weight_of
from compare_backend.parsers.workers import Reading

_NAMED_LIKE_EXPORT = re.compile(r"\.sqlite3?(\.gz)?$", re.IGNORECASE)
_NO_WORK = "the export holds no CUDA kernels or copies; record with `nsys profile --trace=cuda,nvtx`"


def _in_file(path: Path) -> list[Source]:
    if not is_database(path):
        return []
    with open_database(path) as database:
        if not is_export(database):
            return []
        gpus = list_gpus(database)
    return [Source(path, database=path, gpu=gpu) for gpu in gpus] or [Source(path, database=path, problem=_NO_WORK)]


def _in_folder(listing: Listing) -> list[Source]:
    """List the folder's exports. A damaged file that is named like one counts too, so that its damage is reported."""
    sources = []
    for file in listing.files:
        named = _NAMED_LIKE_EXPORT.search(file.name)
        try:
            sources += _in_file(file) if named or file.name.lower().endswith((".db", ".db.gz")) else []
        except InputError as error:
            sources += [Source(file, database=file, problem=str(error).removeprefix(f"{file}: "))] if named else []
    return sources


def _rank(source: Source) -> int | None:
    return source.gpu.rank if source.gpu else None


def _read(source: Source, reading: Reading) -> Trace:
    from compare_backend.parsers.nsight.export import as_trace, read_export  # other formats need not wait for it

    reading.progress(f"Reading {source.file}", 0)
    export = reading.executor.submit(read_export, source.file, source.gpu).result()  # type: ignore[arg-type]
    reading.progress(f"Reading {source.file}", 1)
    rank = _rank(source)
    if rank is None and source.gpu and not source.gpu.alone:
        rank = source.gpu.number
    return as_trace(export, source.path, rank)


NSIGHT = Reader(
    in_file=_in_file,
    in_folder=_in_folder,
    weight=lambda source: weight_of(source.file),
    rank=_rank,
    read=_read,
    process=lambda source: source.gpu and source.gpu.contexts,
)
