"""The readers for the Ascend exports that have no timeline: SQLite databases, and CSVs alone.

The parsers are imported where they are used, so that other formats need not wait for them.
"""

import re
from pathlib import Path

from compare_backend.model.trace import Trace
from compare_backend.parsers.ascend.layouts import table_export
from compare_backend.parsers.ascend.side_files import read_run_info
from compare_backend.parsers.source import Listing, Reader, Source
from compare_backend.parsers.sqlite_file import holds, is_database, open_database, weight_of
from compare_backend.parsers.workers import Reading

_NAMED_LIKE_DATABASE = re.compile(r"(ascend_\w+_profiler|msprof_\d|msmonitor_).*")


def _database_file(path: Path) -> list[Source]:
    if not is_database(path):
        return []
    from compare_backend.parsers.ascend.database.reader import is_capture

    found = _NAMED_LIKE_DATABASE.match(path.name) or holds(path, is_capture)
    return [Source(path, database=path, folder=path.parent)] if found else []


def _databases(listing: Listing) -> list[Source]:
    """List the folder's databases.

    A damaged one that is named like a capture counts, so that its damage is reported.
    """
    candidates = (file for file in listing.files if file.name.lower().endswith((".db", ".db.gz")))
    files = [file for file in candidates if _NAMED_LIKE_DATABASE.match(file.name) or _database_file(file)]
    return [
        Source(listing.known_as if len(files) == 1 else file, database=file, folder=listing.folder, is_export=True)
        for file in files
    ]


def _database_rank(source: Source) -> int | None:
    if (rank := read_run_info(source.folder).rank) is not None:
        return rank
    from compare_backend.parsers.ascend.database.reader import recorded_rank

    with open_database(source.file) as database:
        return recorded_rank(database)


def _read_database(source: Source, reading: Reading) -> Trace:
    from compare_backend.parsers.ascend.database.reader import parse_database

    reading.progress(f"Reading {source.file}", 0)
    trace = reading.executor.submit(parse_database, source.file).result()
    reading.progress(f"Reading {source.file}", 1)
    return trace


def _table_file(path: Path) -> list[Source]:
    return [Source(path, kernel_tables=(path,), folder=path.parent)] if path.suffix.lower() == ".csv" else []


def _read_tables(source: Source, reading: Reading) -> Trace:
    from compare_backend.parsers.ascend.text.reader import parse_text

    return parse_text(source, None)


ASCEND_DATABASE = Reader(
    in_file=_database_file,
    in_folder=_databases,
    weight=lambda source: weight_of(source.file),
    rank=_database_rank,
    read=_read_database,
)
ASCEND_TABLES = Reader(
    in_file=_table_file,
    in_folder=table_export,
    weight=lambda source: 0,  # no worker helps with them
    rank=lambda source: read_run_info(source.folder).rank,
    read=_read_tables,
)
