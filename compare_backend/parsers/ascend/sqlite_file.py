"""Read-only access to an Ascend SQLite export, as numpy columns."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.text import printable

MAGIC = b"SQLite format 3\0"
_ROWS_AT_ONCE = 50_000
_LATEST_NS = 2**62


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        self.untimed: Counter[str] = Counter()  # by table, the rows that `timed_chunks` left out

    def rows(self, table: str, *columns: str) -> list[tuple[Any, ...]]:
        return list(self._select(table, columns, "{}", "NULL"))

    def chunks(self, table: str, *columns: str) -> Iterator[np.ndarray]:
        """Integer columns, a bounded number of rows at a time. NULL and a column that this version lacks are -1."""
        cursor = self._select(table, columns, "IFNULL(CAST({} AS INTEGER), -1)", "-1")
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, len(columns)).T

    def timed_chunks(self, table: str, *columns: str) -> Iterator[np.ndarray]:
        """The start, the end and then `columns`, of the rows that have both times."""
        for chunk in self.chunks(table, "startNs", "endNs", *columns):
            timed = ((chunk[:2] > 0) & (chunk[:2] < _LATEST_NS)).all(axis=0)
            self.untimed[table] += int((~timed).sum())
            yield chunk if timed.all() else chunk[:, timed]

    def integers(self, table: str, *columns: str) -> np.ndarray:
        return _joined(self.chunks(table, *columns), len(columns))

    def timed(self, table: str, *columns: str) -> np.ndarray:
        return _joined(self.timed_chunks(table, *columns), len(columns) + 2)

    def _select(self, table: str, columns: tuple[str, ...], present: str, absent: str) -> sqlite3.Cursor:
        if table not in self.tables:
            return self._connection.execute("SELECT 0 WHERE 0")
        # One release spelt its columns in snake_case.
        spelt = {_folded(row[1]): row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        selected = (
            present.format(f'"{spelt[_folded(name)]}"') if _folded(name) in spelt else absent for name in columns
        )
        return self._connection.execute(f"SELECT {', '.join(selected)} FROM {table}")


def _joined(chunks: Iterator[np.ndarray], width: int) -> np.ndarray:
    return np.concatenate([np.empty((width, 0), np.int64), *chunks], axis=1)


def _folded(name: str) -> str:
    return name.lower().replace("_", "")


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Even a read-only open puts files beside a database in WAL mode, so it is opened as immutable.

    That would miss rows still in a write-ahead log, so a database with such a log is read from a copy.
    """
    try:
        with ExitStack() as stack:
            log, uri = Path(f"{path.resolve()}-wal"), f"{path.resolve().as_uri()}?mode=ro&immutable=1"
            if log.is_file() and log.stat().st_size:
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "capture.db"
                shutil.copyfile(path, copy)
                shutil.copyfile(log, f"{copy}-wal")
                uri = copy.as_uri()
            connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield Database(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter when SQLite's message quotes damaged bytes
        raise InputError(f"{path}: the database cannot be read ({printable(str(error)[:200])})") from error
