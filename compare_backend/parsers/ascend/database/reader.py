"""Builds a `Trace` from an Ascend SQLite export, as written by torch_npu, MindSpore, msprof or msmonitor."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from compare_backend.model.columns import find, pick
from compare_backend.model.errors import InputError
from compare_backend.model.trace import Allocations, HostSpans, Role, Steps, Trace
from compare_backend.parsers.ascend.database.device import read_device
from compare_backend.parsers.ascend.database.host import StringTable, read_framework, read_ranges, read_runtime
from compare_backend.parsers.ascend.device_tasks import id_or_none
from compare_backend.parsers.ascend.finish import finish
from compare_backend.parsers.ascend.graphs import graph_launches, with_replays
from compare_backend.parsers.ascend.side_files import CollectiveRecord, RunInfo, amount, group_roles, read_run_info
from compare_backend.parsers.ascend.task_queue import unanswered
from compare_backend.parsers.ascend.text.csv_files import with_totals
from compare_backend.parsers.finishing.assembly import Draft
from compare_backend.parsers.notices import UntimedRows
from compare_backend.parsers.sqlite_file import Database, open_database

_CAPTURE_TABLES = {"TASK", "COMMUNICATION_OP", "PYTORCH_API"}


def is_capture(database: Database) -> bool:
    return "STRING_IDS" in database.tables and bool(database.tables & _CAPTURE_TABLES)


def recorded_rank(database: Database) -> int | None:
    ranks = {rank for rank in id_or_none(database.integers("RANK_DEVICE_MAP", "rankId")[0]).tolist() if rank >= 0}
    return ranks.pop() if len(ranks) == 1 else None


def parse_database(path: Path) -> Trace:
    with open_database(path) as database:
        if not is_capture(database):
            raise InputError(f"{path}: not an Ascend capture: the database has no tasks or operators")
        strings = StringTable(database)
        framework, device = read_framework(database, strings), read_device(database, strings)
        runtime, listed_calls = read_runtime(database, strings)
        host = HostSpans.concat([framework.host, listed_calls, read_ranges(database, strings)])
        work = replace(device.work, launch=pick(framework.launchers, find(framework.launch_ids, device.connections)))
        queue, frames = framework.queue, framework.frames
        del framework  # its spans are copied, and sorting needs their room
        graphs = graph_launches(host, strings.text.values())
        work = with_replays(work, device.models, device.connections, host, graphs, host.sequence[graphs])
        host.sequence[host.role == Role.RUNTIME] = -1
        call = np.where(device.connections >= 0, find(runtime.connection, device.connections), -1)
        host, work = queue.add_launches(
            host, work, pick(runtime.start, call), pick(runtime.thread, call), strings.text.id("launch")
        )
        launches = runtime.take(runtime.launches & (runtime.start > 0))
        lost = launches.take(unanswered(launches.connection, device.every_connection))
        host = queue.add_unanswered(host, lost.start, lost.thread, strings.text.id("launch"))
        draft = Draft(strings.text, host, work, device.tasks, _allocations(database, strings), _steps(database))
        draft.messages, draft.warnings, draft.frames = device.messages, device.warnings, frames
        draft.warnings += [UntimedRows(rows, table) for table, rows in (+database.untimed).items()]
        component, time, reserved, allocated = database.integers(
            "MEMORY_RECORD", "component", "timestamp", "totalReserved", "totalAllocated"
        )
        draft.allocations, peaks = with_totals(
            draft.allocations,
            strings(component) == strings.text.id("PTA"),
            time,
            reserved=reserved,
            allocated=allocated,
        )
        return finish(
            draft,
            queue,
            device.counters,
            _collective_records(path.with_name("analysis.db")),
            _run_info(database, path),
            path=str(path),
            device=next((str(name) for (name,) in database.rows("NPU_INFO", "name") if name), "Ascend NPU"),
            **peaks,
        )


def _steps(database: Database) -> Steps:
    start, end, number = database.timed("STEP_TIME", "id")
    return Steps.of(len(number), number=number, start=start, end=end).take(start.argsort())


def _allocations(database: Database, strings: StringTable) -> Allocations:
    name, size, time, release = database.integers("OP_MEMORY", "name", "size", "allocationTime", "releaseTime")
    every = Allocations.of(len(name), name=strings(name), size=size, time=time, release=release)
    return every.take((time > 0) & (size > 0))


def _run_info(database: Database, path: Path) -> RunInfo:
    info = read_run_info(path.parent)
    roles = {}
    with suppress(KeyError, TypeError, ValueError):
        roles = group_roles(json.loads(dict(database.rows("META_DATA", "name", "value"))["parallel_group_info"]))
    rank = recorded_rank(database) if info.rank is None else info.rank
    return replace(info, rank=rank, group_roles=info.group_roles or roles)


def _collective_records(path: Path) -> list[CollectiveRecord]:
    """Read each collective's waiting and transit from analysis.db, in order of time."""
    if not path.is_file():
        return []
    which = ("hccl_op_name", "group_name", "type", "step")
    with open_database(path) as database:
        times = database.rows("CommAnalyzerTime", *which, "start_timestamp", "wait_time", "transit_time")
        links = database.rows("CommAnalyzerBandwidth", *which, "transport_type", "transit_size", "transit_time")
    traffic: dict[tuple[Any, ...], dict[str, tuple[float, float]]] = defaultdict(dict)
    for *key, transport, size, time in links:  # repeated once per packet size
        traffic[tuple(key)][str(transport)] = amount(size, path), amount(time, path)
    timed = {tuple(row[:4]): [amount(value, path) for value in row[4:]] for row in times}
    records = []
    for which_one in {**timed, **traffic}:
        (name, group, kind, _), (start, wait, transit) = which_one, timed.get(which_one, (0, 0, 0))
        records.append(CollectiveRecord(str(name), str(group), start, wait, transit, kind == "p2p", traffic[which_one]))
    return sorted(records, key=lambda record: record.start_us)
