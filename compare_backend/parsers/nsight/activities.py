"""Reads the CUDA tables of an Nsight export: the work that a GPU did, and the calls that asked for it."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Iterator

import numpy as np

from compare_backend.model.columns import Columns, Growing, Interner, column, find, text_column
from compare_backend.model.trace import Kind
from compare_backend.parsers.nsight.gpus import COPIES, GRAPHS, KERNELS, MEMSETS, THREAD_BITS, WORK_TABLES
from compare_backend.parsers.source import Gpu
from compare_backend.parsers.sqlite_file import LATEST_NS, Database

WHOLE_GRAPH = "CUDA graph"
PROCESS_SHIFT = 40
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
_API_SUFFIX = re.compile(r"(_v\d+|_pt(sz|ds))+$")
# Copies are named as PyTorch's profiler names them, so that they pair with its.
_DIRECTIONS = dict(
    enumerate(
        ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD"], 1
    )
)
_MEMORIES = dict(enumerate(["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"]))
_NAMED_BY = {
    KERNELS: ["demangledName", "shortName"],
    COPIES: ["copyKind", "srcKind", "dstKind"],
    MEMSETS: ["memKind"],
    GRAPHS: ["graphId"],
}


class Activities(Columns):
    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = text_column()
    lane: np.ndarray = text_column()  # a stream or a thread
    key: np.ndarray = column(np.int64)  # its process and its correlation id, which each process counts for itself
    kind: np.ndarray = column(np.int8)


class Cuda:
    """Reads the rows of the CUDA tables that concern one GPU."""

    def __init__(self, database: Database, gpu: Gpu, text: Interner[str]) -> None:
        self._database, self._text = database, text
        self.processes = np.unique([process for process, _ in gpu.contexts])
        self._own = " OR ".join(
            f"(IFNULL(globalPid, -1) = {process} AND deviceId = {device})" for process, device in gpu.contexts
        )
        self._strings: dict[int, str] = {}

    def work(self) -> Activities:
        work = Growing(Activities)
        for table in WORK_TABLES:
            columns = "start", "end", "globalPid", "correlationId", "streamId", *self._naming_columns(table)
            for start, end, process, correlation, stream, *naming in self._timed(table, columns, self._own):
                key = self._keys(process, correlation)
                names = self._named(naming, lambda *values, table=table: self._work_name(table, *values))
                lanes = self._named([key >> PROCESS_SHIFT, stream], "process {} stream {}".format)
                kind = Kind.COPY if table in (COPIES, MEMSETS) else Kind.COMPUTE
                work.add(Activities.of(len(key), start=start, end=end, name=names, lane=lanes, key=key, kind=kind))
        return work.finished()

    def keys_elsewhere(self) -> np.ndarray:
        """Return the keys of the work that this GPU's processes gave to other GPUs."""
        where = f"globalPid IN ({_listed(self.processes)}) AND NOT ({self._own})"
        chunks = (self._database.chunks(table, "globalPid", "correlationId", where=where) for table in WORK_TABLES)
        return np.concatenate([np.empty(0, np.int64), *(self._keys(*chunk) for table in chunks for chunk in table)])

    def calls(self) -> Activities:
        calls = Growing(Activities)
        columns = "start", "end", "globalTid", "correlationId", "nameId"
        for start, end, thread, correlation, name in self._timed(_CALLS, columns, on_threads_of(self.processes)):
            names = self._named([name], lambda number: _API_SUFFIX.sub("", self._string(number)))
            key = self._keys(thread >> THREAD_BITS << THREAD_BITS, correlation)
            calls.add(Activities.of(len(key), start=start, end=end, name=names, lane=self.threads(thread), key=key))
        return calls.finished()

    def threads(self, global_ids: np.ndarray) -> np.ndarray:
        return self._named([global_ids], "thread {}".format)

    def _timed(self, table: str, columns: tuple[str, ...], where: str) -> Iterator[np.ndarray]:
        self._database.require(table, *columns[:2])
        for chunk in self._database.chunks(table, *columns, where=where):
            if chunk[:2].min() <= -LATEST_NS or chunk[:2].max() >= LATEST_NS:
                raise sqlite3.DatabaseError(f"{table} holds a time that no clock gives")
            yield chunk

    def _naming_columns(self, table: str) -> list[str]:
        columns = _NAMED_BY[table]
        return columns[:1] if table == KERNELS and columns[0] in self._database.columns(table) else columns

    def _keys(self, process: np.ndarray, correlation: np.ndarray) -> np.ndarray:
        """Pack a process and a correlation id into one integer. Without a correlation id, the low bits are all set."""
        return find(self.processes, process) << PROCESS_SHIFT | correlation & (2**PROCESS_SHIFT - 1)

    def _named(self, columns: list[np.ndarray], name: Callable[..., str]) -> np.ndarray:
        """Return for each row the text id of `name(*values)`, calling `name` once for each distinct row."""
        code = np.zeros(len(columns[0]), np.int64)
        for values in columns:
            distinct, ranks = np.unique(values, return_inverse=True)
            code = code * len(distinct) + ranks
        _, first, rows = np.unique(code, return_index=True, return_inverse=True)
        return self._text.ids(map(name, *(values[first].tolist() for values in columns)))[rows]

    def _work_name(self, table: str, *values: int) -> str:
        if table == KERNELS:  # Nsight has its own spelling of a nameless namespace
            return self._string(values[-1]).replace("<unnamed>::", "(anonymous namespace)::")
        if table == GRAPHS:
            return WHOLE_GRAPH
        memories = " -> ".join(_MEMORIES.get(kind, "Unknown") for kind in values[table == COPIES :])
        return (
            f"Memcpy {_DIRECTIONS.get(values[0], 'Unknown')} ({memories})"
            if table == COPIES
            else f"Memset ({memories})"
        )

    def _string(self, number: int) -> str:
        """Look up one string. The table also holds every symbol of every sampled stack, so it is never read whole."""
        if number not in self._strings:
            rows = next(self._database.query(f"SELECT value FROM StringIds WHERE id = {number}"), [[None]])
            self._strings[number] = str(rows[0][0] or f"(name {number})")
        return self._strings[number]


def on_threads_of(processes: np.ndarray) -> str:
    """Return an SQL condition that selects the rows of these processes."""
    return f"globalTid >> {THREAD_BITS} IN ({_listed(processes >> THREAD_BITS)})"


def is_correlated(keys: np.ndarray) -> np.ndarray:
    return (keys + 1) & (2**PROCESS_SHIFT - 1) != 0


def _listed(numbers: np.ndarray) -> str:
    return ", ".join(map(str, numbers.tolist()))
