"""Reads the host's side of an Ascend SQLite export: operators, modules, runtime calls and the task queue."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from operator import itemgetter

import numpy as np

from compare_backend.model.columns import Columns, Growing, Interner, column, count_by, find, group, pick, used_ids
from compare_backend.model.frozen import Frozen
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.trace import Frames, HostSpans, Role, map_text
from compare_backend.parsers.ascend.device_tasks import id_or_none
from compare_backend.parsers.ascend.task_queue import TaskQueue
from compare_backend.parsers.finishing.call_stacks import FrameStore
from compare_backend.parsers.names.host_activities import is_telling_ascend_call
from compare_backend.parsers.names.host_roles import annotation_role, role_by_name
from compare_backend.parsers.sqlite_file import Database

_OPERATOR, _QUEUE, _FRAME, _RANGE = 50001, 50002, 50003, 50004
_FRAME_NAME = re.compile(rf"<|{MODULE_PREFIX}|.*\(\d+\): ")
_COLUMNS = (
    *("globalTid", "connectionId", "name", "sequenceNumber", "fwdThreadId"),
    *("inputDtypes", "inputShapes", "callchainId", "type"),
)


class StringTable:
    """The database's STRING_IDS table. Calling it turns the database's keys into ids in `text`."""

    def __init__(self, database: Database) -> None:
        rows = [row for row in database.rows("STRING_IDS", "id", "value") if type(row[0]) is int]
        rows.sort(key=itemgetter(0))
        self.text = Interner("")
        self._keys = np.array([key for key, _ in rows], np.int64)
        self._ids = self.text.ids("" if v in (None, "N/A") else str(v).replace("\r\n", "\n") for _, v in rows)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        return pick(self._ids, find(self._keys, keys), 0).astype(np.int32)

    def threads(self, global_ids: np.ndarray) -> np.ndarray:
        distinct, ids = np.unique(global_ids & 0xFFFFFFFF, return_inverse=True)
        return self.text.ids(f"thread {number}" for number in distinct.tolist())[ids]


class Framework(Frozen):
    host: HostSpans
    queue: TaskQueue
    launch_ids: np.ndarray  # connection ids, and beside each the operator that launched it
    launchers: np.ndarray
    frames: Frames


class RuntimeCalls(Columns):
    start: np.ndarray = column(np.int64)
    thread: np.ndarray = column(np.int32)
    connection: np.ndarray = column(np.int64)
    launches: np.ndarray = column(np.bool_)  # a launch; if no task has its connection id, a kernel was lost


def read_framework(database: Database, strings: StringTable) -> Framework:
    """Read the operators, modules and task queue, and which operator launched each connection id.

    The queue's spans carry their connection id in the column `sequence`.
    """
    spans, kinds, keys, frames = _read_calls(database, strings)
    links = id_or_none(database.integers("CONNECTION_IDS", "id", "connectionId"))
    link_keys, link_ids = links[:, (links >= 0).all(axis=0)]
    queued = replace(spans, sequence=pick(link_ids, find(link_keys, keys)))
    taken = map_text(strings.text.values(), spans.name, lambda name: name.startswith("Dequeue"), bool)
    in_queue = (kinds == _QUEUE) & (queued.sequence >= 0)
    queue = TaskQueue(queued.take(in_queue & ~taken), queued.take(in_queue & taken))

    host = spans.take(kinds != _QUEUE)
    owners = find(keys[kinds != _QUEUE], link_keys)
    link_ids, owners = link_ids[owners >= 0], owners[owners >= 0]
    # An id that an operator shares with its backward node is no launch, though in old files it may equal one.
    sharing, first = group(link_ids, host.sequence[owners])
    launches = (host.sequence[owners] < 0) | (count_by(sharing, len(first))[sharing] == 1)
    return Framework(host, queue, link_ids[launches], owners[launches], frames)


def read_ranges(database: Database, strings: StringTable) -> HostSpans:
    """Read the user's mstx ranges. Markers, which have no end, are left out."""
    start, end, thread, name = database.integers("MSTX_EVENTS", "startNs", "endNs", "globalTid", "message")
    name = strings(name)
    role = map_text(strings.text.values(), name, annotation_role, np.int8)
    ranges = HostSpans.of(len(name), start=start, end=end, thread=strings.threads(thread), role=role, name=name)
    return ranges.take((start > 0) & (end > start))


def read_runtime(database: Database, strings: StringTable) -> tuple[RuntimeCalls, HostSpans]:
    """Return every call of the runtime, and host spans for those that can explain idle time or a replay.

    The spans carry their connection id in `sequence`.
    """
    every, spans, names = Growing(RuntimeCalls), [], strings.text.values()
    for start, end, thread, name, connection in database.chunks(
        "CANN_API", "startNs", "endNs", "globalTid", "name", "connectionId"
    ):
        name, thread, connection = strings(name), strings.threads(thread), id_or_none(connection)
        every.add(RuntimeCalls(start, thread, connection, name == strings.text.id("launch")))
        rows = np.flatnonzero(map_text(names, name, is_telling_ascend_call, bool) & (start > 0) & (end >= start))
        told = {"start": start[rows], "end": end[rows], "thread": thread[rows], "sequence": connection[rows]}
        as_in_text = map_text(names, name[rows], lambda api: strings.text.id(f"AscendCL@{api}"), np.int32)
        spans.append(HostSpans.of(len(rows), role=Role.RUNTIME, name=as_in_text, **told))
    return every.finished(), HostSpans.concat(spans)


def _read_calls(database: Database, strings: StringTable) -> tuple[HostSpans, np.ndarray, np.ndarray, Frames]:
    """Read the operators, module calls and queue events.

    Return them with their types, their keys into CONNECTION_IDS, and the Python frames worth keeping.
    """
    chain_ids, chains = _call_chains(database, strings)
    names = strings.text.values()
    parts, kinds, keys = [], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    with FrameStore() as frames:
        for start, end, thread, key, name, sequence, forward, dtypes, shapes, chain, kind in database.timed_chunks(
            "PYTORCH_API", *_COLUMNS
        ):
            name, thread = strings(name), strings.threads(thread)
            kind = np.where(kind < 0, map_text(names, name, _type_by_name, np.int64), kind)
            is_module = (kind == _FRAME) & map_text(names, name, lambda text: text.startswith(MODULE_PREFIX), bool)
            frames.add(*_with_own_text(Frames(start, end, name, thread).take(kind == _FRAME), strings.text.values()))
            spans = HostSpans.of(
                len(start),
                start=start,
                end=end,
                thread=thread,
                role=np.where(is_module, Role.MODULE, map_text(names, name, role_by_name, np.int8)),
                name=name,
                shapes=strings(shapes),
                dtypes=strings(dtypes),
                stack=pick(chains, find(chain_ids, chain), 0),
                sequence=id_or_none(sequence),
                forward_thread=np.maximum(id_or_none(forward), 0),
            )
            is_range = (kind == _RANGE) & (end > start) & ("MSTX_EVENTS" not in database.tables)
            spans.role[is_range] = map_text(names, name[is_range], annotation_role, np.int8)
            kept = is_module | is_range | (kind == _OPERATOR) | (kind == _QUEUE)
            parts.append(spans.take(kept))
            kinds.append(kind[kept])
            keys.append(key[kept])
        host = _with_shapes_in_place(HostSpans.concat(parts), names)
        calls = np.flatnonzero(np.isin(host.role, (Role.MODULE, Role.OPTIMIZER)))
        places = Frames(host.start, host.end, host.name, host.thread).take(calls)
        host.stack[calls] = frames.stacks_around(places, strings.text)
        return host, np.concatenate(kinds), np.concatenate(keys), frames.worth_keeping(strings.text)


def _with_shapes_in_place(host: HostSpans, names: list[str]) -> HostSpans:
    """Swap shapes and types back where a version stored each in the other's column. Shapes hold no letters."""
    shapes, dtypes = (
        map_text(names, ids, re.compile("[a-z]").search, bool).sum() for ids in (host.shapes, host.dtypes)
    )
    return replace(host, shapes=host.dtypes, dtypes=host.shapes) if shapes > dtypes else host


def _with_own_text(frames: Frames, names: list[str]) -> tuple[Frames, list[str]]:
    used = used_ids(frames.name, frames.track)
    renumbered = replace(frames, name=np.searchsorted(used, frames.name), track=np.searchsorted(used, frames.track))
    return renumbered, [names[name] for name in used.tolist()]


def _type_by_name(name: str) -> int:
    """Guess a call's type from its name, since early exports have no type column."""
    return _QUEUE if name.startswith(("Enqueue", "Dequeue")) else _FRAME if _FRAME_NAME.match(name) else _OPERATOR


def _call_chains(database: Database, strings: StringTable) -> tuple[np.ndarray, np.ndarray]:
    chain, frame, depth = database.integers("PYTORCH_CALLCHAINS", "id", "stack", "stackDepth")
    order, names = np.lexsort((depth, chain)), strings.text.values()
    lines = defaultdict(list)
    for number, name in zip(chain[order].tolist(), strings(frame[order]).tolist(), strict=True):
        lines[number].append(names[name])
    return np.array(list(lines), np.int64), strings.text.ids(";\n".join(stack) for stack in lines.values())
