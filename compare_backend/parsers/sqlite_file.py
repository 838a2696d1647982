"""Opens an SQLite export, plain or gzipped, without writing to its folder, and reads its tables as numpy columns."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.text import printable
from compare_backend.parsers.chrome.pieces import EXPANSION_CHECKED_FROM, MAX_EXPANSION
from compare_backend.parsers.gzipped import GZIP_DAMAGE, is_gzipped, open_unpacked

_MAGIC = b"SQLite format 3\0"
_JOURNAL_MODE_AT, _NOT_WAL = 18, b"\1\1"  # in the header; in WAL mode SQLite would look for files beside it
_ROWS_AT_ONCE = 50_000
LATEST_NS = 2**62
_NO_ROW = 2**63 - 1
_SLOWER_THAN_JSON = 4  # byte for byte
_TYPICAL_COMPRESSION = 4


class Database:
    """An open export. A missing table reads as empty, since each version of a profiler writes different ones."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        self.untimed: Counter[str] = Counter()  # by table, the rows that `timed_chunks` left out

    def rows(self, table: str, *columns: str) -> list[tuple[Any, ...]]:
        selected = ", ".join(self._spelt(table, columns))
        return self._connection.execute(f"SELECT {selected} FROM {table}").fetchall() if table in self.tables else []

    def columns(self, table: str) -> list[str]:
        return [row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")]

    def require(self, table: str, *columns: str) -> None:
        """Refuse the database if it has this table without these columns."""
        if table in self.tables and (missing := set(columns) - set(self.columns(table))):
            raise sqlite3.DatabaseError(f"{table} has no column {min(missing)}")

    def distinct(self, table: str, *columns: str) -> np.ndarray:
        """Return the distinct rows of these integer columns."""
        self.require(table, *columns)
        selected = ", ".join(f"IFNULL(CAST({name} AS INTEGER), -1)" for name in columns)
        rows = self._connection.execute(f"SELECT DISTINCT {selected} FROM {table}") if table in self.tables else []
        return np.array(list(rows), np.int64).reshape(-1, len(columns)).T

    def query(self, statement: str) -> Iterator[list[tuple[Any, ...]]]:
        """Yield the rows of a statement in batches of bounded size."""
        cursor = self._connection.execute(statement)
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows

    def chunks(self, table: str, *columns: str, where: str = "1") -> Iterator[np.ndarray]:
        """Yield integer columns in batches of bounded size. NULL, and a column that the table lacks, read as -1."""
        if table not in self.tables:
            return
        # A column comes as one string, which takes half the time of a Python object for each value.
        lists = (f"group_concat(IFNULL(CAST({name} AS INTEGER), -1))" for name in self._spelt(table, columns))
        statement = f"SELECT {', '.join(lists)} FROM {table} WHERE rowid BETWEEN ? AND ? AND ({where})"
        following = f"SELECT rowid FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1 OFFSET {_ROWS_AT_ONCE}"
        first, end = -_NO_ROW, 0
        while end != _NO_ROW:
            (end,) = self._connection.execute(following, [first]).fetchone() or [_NO_ROW]
            if end <= first:
                raise sqlite3.DatabaseError(f"the rows of {table} are out of order")
            if all(texts := self._connection.execute(statement, [first, end - 1]).fetchone()):
                yield np.array([np.fromstring(text, np.int64, sep=",") for text in texts])
            first = end

    def timed_chunks(self, table: str, *columns: str) -> Iterator[np.ndarray]:
        """Yield the start, the end and then `columns`, for the rows that have both times."""
        for chunk in self.chunks(table, "startNs", "endNs", *columns):
            timed = ((chunk[:2] > 0) & (chunk[:2] < LATEST_NS)).all(axis=0)
            self.untimed[table] += int((~timed).sum())
            yield chunk if timed.all() else chunk[:, timed]

    def integers(self, table: str, *columns: str) -> np.ndarray:
        return _joined(self.chunks(table, *columns), len(columns))

    def timed(self, table: str, *columns: str) -> np.ndarray:
        return _joined(self.timed_chunks(table, *columns), len(columns) + 2)

    def _spelt(self, table: str, columns: tuple[str, ...]) -> list[str]:
        """Return each column as this table spells it, since one Ascend release used snake_case."""
        spelt = {_folded(name): f'"{name}"' for name in self.columns(table)}
        return [spelt.get(_folded(name), "NULL") for name in columns]


def _joined(chunks: Iterator[np.ndarray], width: int) -> np.ndarray:
    return np.concatenate([np.empty((width, 0), np.int64), *chunks], axis=1)


def _folded(name: str) -> str:
    return name.lower().replace("_", "")


def first_bytes(path: Path, size: int) -> bytes:
    """Return the start of a file, unpacked if it is gzipped. A damaged gzip file gives no bytes."""
    try:
        with open_unpacked(path) as file:
            return file.read(size)
    except GZIP_DAMAGE:
        return b""


def is_database(path: Path) -> bool:
    return first_bytes(path, len(_MAGIC)) == _MAGIC


def _unpack(path: Path, plain: IO[bytes]) -> None:
    limit = max(EXPANSION_CHECKED_FROM, MAX_EXPANSION * path.stat().st_size)
    try:
        with open_unpacked(path) as packed:
            while plain.write(packed.read(1 << 20)):
                if plain.tell() > limit:
                    raise InputError(f"{path}: expands more than {MAX_EXPANSION} times, the limit; unpack it first")
    except GZIP_DAMAGE as error:
        raise InputError(f"{path}: the gzip data is cut short or corrupt ({error})") from error


def _connect_to_copy(path: Path, log: Path | None, stack: ExitStack) -> tuple[sqlite3.Connection, int]:
    """Open a temporary, unpacked copy, and return it with its size.

    The copy loses its name as soon as SQLite has it open, so the system frees it however this process ends.
    """
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    file = folder / "capture.db"
    with file.open("w+b") as plain:
        uri = file.as_uri() + "?mode=ro" * (not log)
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        if not log:
            shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that is open
        if is_gzipped(path):
            _unpack(path, plain)
        else:
            with path.open("rb") as original:
                shutil.copyfileobj(original, plain)
        size = plain.tell()
        if not log:
            plain.seek(_JOURNAL_MODE_AT)
            plain.write(_NOT_WAL)
    if log:  # SQLite looks for it by name, at the first read
        shutil.copyfile(log, f"{file}-wal")
        connection.execute("PRAGMA schema_version")
        shutil.rmtree(folder, ignore_errors=True)
    return connection, size


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Open the database as immutable, since even a read-only open puts files beside one that is in WAL mode.

    That would miss rows still in a write-ahead log, so a database with such a log is read from a copy, as a gzipped one
    is.
    """
    try:
        with ExitStack() as stack:
            log = Path(f"{path.resolve()}-wal")
            logged = log.is_file() and log.stat().st_size > 0
            if logged or is_gzipped(path):
                connection, size = _connect_to_copy(path, log if logged else None, stack)
            else:
                uri, size = path.resolve().as_uri() + "?mode=ro&immutable=1", path.stat().st_size
                connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            connection.text_factory = lambda data: data.decode(errors="replace")
            database = Database(connection)
            (page,) = connection.execute("PRAGMA page_size").fetchone()
            if is_database(path) and size % page:  # SQLite would fill up the last page with zeros
                raise sqlite3.DatabaseError("it is cut short")
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter when SQLite's message quotes damaged bytes
        raise InputError(f"{path}: the database cannot be read ({printable(str(error)[:200])})") from error


def holds(path: Path, is_wanted: Callable[[Database], bool]) -> bool:
    """Whether the database opens and passes the test `is_wanted`."""
    with suppress(InputError), open_database(path) as database:
        return is_wanted(database)
    return False


def weight_of(path: Path) -> int:
    """Estimate how many bytes of JSON would take as long to read as this database."""
    return path.stat().st_size * _SLOWER_THAN_JSON * (_TYPICAL_COMPRESSION if is_gzipped(path) else 1)
