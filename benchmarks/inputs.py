"""Makes long captures from short ones. Each copy follows the last in time, with ids and step numbers of its own."""

from __future__ import annotations

import gzip
import json
import re
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

_ID_STRIDE = 10**7
_ID_KEYS = "id|correlation|correlation_id|connection_id|External id|Sequence number|Python id|Python parent id"
_SHIFTED = re.compile(rf'("ts": ?"?|ProfilerStep#|"(?:{_ID_KEYS})": ?"?)(\d+(?:\.\d+)?)')
_TIME_COLUMNS = {"startNs", "endNs", "allocationTime", "releaseTime", "timestamp"}
_ID_COLUMNS = {"connectionId", "globalTaskId", "opId", "sequenceNumber"}
_TILED_TABLES = (
    *("PYTORCH_API", "CONNECTION_IDS", "CANN_API", "TASK", "COMPUTE_TASK_INFO", "TASK_PMU_INFO"),
    *("COMMUNICATION_OP", "COMMUNICATION_TASK_INFO", "OP_MEMORY", "MEMORY_RECORD", "STEP_TIME"),
)


def tile_trace(source: Path, copies: int, target: Path) -> Path:
    """A Kineto or Ascend trace as plain JSON, in its original layout."""
    text = (gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()).decode()
    opening = text.index("[", max(text.find('"traceEvents"'), 0))
    events, closing_at = json.JSONDecoder().raw_decode(text, opening)
    starts = [float(event["ts"]) for event in events if event.get("ph") == "X"]
    ends = [float(event["ts"]) + float(event["dur"]) for event in events if event.get("ph") == "X"]
    steps = [int(number) for number in re.findall(r"ProfilerStep#(\d+)", text)] or [0]
    stride_by_start = {'"ts"': int(max(ends) - min(starts)) + 1000, "Prof": max(steps) - min(steps) + 1}
    pieces = _SHIFTED.split(text[opening + 1 : closing_at - 1].rstrip())
    numbers = [Decimal(number) if "." in number else int(number) for number in pieces[2::3]]
    strides = [stride_by_start.get(key[:4], _ID_STRIDE) for key in pieces[1::3]]
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w", encoding="utf-8") as file:
        file.write(text[: opening + 1])
        for copy in range(copies):
            pieces[2::3] = [str(number + copy * stride) for number, stride in zip(numbers, strides, strict=True)]
            file.write("," * bool(copy) + "".join(pieces))
        file.write(text[closing_at - 1 :])
    return target


def tile_database(source: Path, copies: int, target: Path) -> Path:
    """An Ascend SQLite export of one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as database, database:
        (period,) = database.execute("SELECT 2 * (MAX(endNs) - MIN(startNs)) FROM TASK").fetchone()
        for table in _TILED_TABLES:
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            strides = dict.fromkeys(_TIME_COLUMNS, period) | dict.fromkeys(_ID_COLUMNS, _ID_STRIDE)
            strides |= {"id": 1 if table == "STEP_TIME" else _ID_STRIDE}
            shifted = [
                f"CASE WHEN {name} + 0 >= 0 THEN {name} + :copy * {strides[name]} ELSE {name} END"
                if name in strides
                else name
                for name in columns
            ]
            if columns:
                database.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table}")
                insert = f"INSERT INTO {table} SELECT {', '.join(shifted)} FROM original"
                database.executemany(insert, [{"copy": copy} for copy in range(1, copies)])
                database.execute("DROP TABLE original")
    return target


def with_extra_frames(source: Path, count: int, target: Path) -> Path:
    """A plain Kineto trace with `count` more Python frames, each of its own name and around no module."""
    text = source.read_text(encoding="utf-8")
    opening = text.index("[", text.index('"traceEvents"')) + 1
    first = json.JSONDecoder().raw_decode(text, text.index("{", opening))[0]
    frame = '{{"ph": "X", "cat": "python_function", "name": "<built-in method at {:#x}>", '
    frame += '"pid": {}, "tid": {}, "ts": {}, "dur": 0.001}},\n'
    with target.open("w", encoding="utf-8") as file:
        file.write(text[:opening])
        file.writelines(frame.format(n, first["pid"], first["tid"], int(first["ts"]) + n // 100) for n in range(count))
        file.write(text[opening:])
    return target
