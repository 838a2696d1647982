"""An Ascend SQLite export, by torch_npu, MindSpore, msprof or msmonitor."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from compare_backend.model.columns import find, group, pick
from compare_backend.model.errors import InputError
from compare_backend.model.trace import Allocations, CollectiveTasks, DeviceWork, Kind, Steps, Trace, map_text
from compare_backend.parsers.ascend.csv_files import peaks
from compare_backend.parsers.ascend.database_host import StringTable, optional, read_framework
from compare_backend.parsers.ascend.device_tasks import (
    Task,
    fused_parts,
    is_collective,
    task_by_name,
    with_fused_communication,
    with_waits,
)
from compare_backend.parsers.ascend.finish import finish
from compare_backend.parsers.ascend.side_files import RunInfo, amount, bandwidths, group_roles, read_run_info
from compare_backend.parsers.assembly import Draft
from compare_backend.parsers.chrome.events import track_name
from compare_backend.parsers.notices import UntimedRows
from compare_backend.parsers.sqlite_file import Database, open_database

_CAPTURE_TABLES = {"TASK", "COMMUNICATION_OP", "PYTORCH_API"}
_COUNTERS = {"mac": ("aic_mac_time", "mac_time"), "load": ("aic_mte2_time",), "vector": ("aiv_total_time", "aiv_time")}


def is_capture(database: Database) -> bool:
    return "STRING_IDS" in database.tables and bool(database.tables & _CAPTURE_TABLES)


def recorded_rank(database: Database) -> int | None:
    ranks = {rank for rank in optional(database.integers("RANK_DEVICE_MAP", "rankId")[0]).tolist() if rank >= 0}
    return ranks.pop() if len(ranks) == 1 else None


def parse_database(path: Path) -> Trace:
    with open_database(path) as database:
        if not is_capture(database):
            raise InputError(f"{path}: not an Ascend capture: the database has no tasks or operators")
        strings = StringTable(database)
        framework = read_framework(database, strings)
        work, connections, tasks, mac_time = _device(database, strings)
        work = replace(work, launch=pick(framework.launchers, find(framework.launch_ids, connections)))
        start, thread, connection = database.integers("CANN_API", "startNs", "globalTid", "connectionId")
        call = np.where(connections >= 0, find(connection, connections), -1)
        host, work = framework.queue.add_launches(
            framework.host, work, pick(start, call), pick(strings.threads(thread), call), strings.text.id("launch")
        )
        draft = Draft(strings.text, host, work, tasks, _allocations(database, strings), _steps(database))
        draft.warnings += [UntimedRows(rows, table) for table, rows in (+database.untimed).items()]
        component, reserved, allocated = database.integers(
            "MEMORY_RECORD", "component", "totalReserved", "totalAllocated"
        )
        return finish(
            draft,
            framework.queue,
            mac_time,
            _run_info(database, path),
            path=str(path),
            device=next((str(name) for (name,) in database.rows("NPU_INFO", "name") if name), "Ascend NPU"),
            **peaks(strings(component) == strings.text.id("PTA"), reserved=reserved, allocated=allocated),
            bandwidths=_bandwidths(path.with_name("analysis.db")),
        )


def _device(database: Database, strings: StringTable) -> tuple[DeviceWork, np.ndarray, CollectiveTasks, np.ndarray]:
    """The work with each one's connection id, the collectives' tasks, and the cube counters."""
    start, end, device, connection, key, task_type, stream, task_id = database.timed(
        "TASK", "deviceId", "connectionId", "globalTaskId", "taskType", "streamId", "taskId"
    )
    task_type = strings(task_type)
    info_key, name, core, op_type, shapes = database.integers(
        "COMPUTE_TASK_INFO", "globalTaskId", "name", "taskType", "opType", "inputShapes"
    )
    # msmonitor fills the columns that it does not record with one number. No type is also a shape.
    op_type, shapes = (np.where(op_type == shapes, -1, keys) for keys in (op_type, shapes))
    operations, op_connection, op_id = _collectives(database, strings)
    tasks, is_piece = _collective_tasks(database, strings, (key, start, end), op_id, operations.group)

    # Mixed kernels and collectives have extra rows with kernel-like types, so the type cannot select kernels.
    info = find(info_key, key)
    is_copy = (map_text(strings.text.values(), task_type, task_by_name, np.int8) == Task.COPY) & ~is_piece
    name = pick(strings(name), info, task_type)
    kind = np.where(info >= 0, Kind.COMPUTE, Kind.COPY)
    kind[map_text(strings.text.values(), name, is_collective, bool)] = Kind.COMMUNICATION
    repeats_operation = (kind == Kind.COMMUNICATION) & (len(operations) > 0)
    rows = np.flatnonzero(((info >= 0) | is_copy) & ~repeats_operation)
    info, (streams, first) = info[rows], group(device[rows], stream[rows])
    counters = _counters(database, strings, key[rows])
    kernels = DeviceWork.of(
        len(rows),
        start=start[rows],
        end=end[rows],
        duration=(end - start)[rows],
        kind=kind[rows],
        name=name[rows],
        stream=strings.text.ids(track_name(device[row], stream[row]) for row in rows[first])[streams],
        type=pick(strings(op_type), info, 0),
        core=pick(strings(core), info, 0),
        shapes=pick(strings(shapes), info, 0),
        task_id=task_id[rows],
        task_type=task_type[rows],
        fused_compute=fused_parts(counters, len(rows)),
    )
    kernels = with_fused_communication(kernels, end[task_type == strings.text.id("C_CORE_SQE")])
    connections = np.concatenate([op_connection, connection[rows]])
    mac_time = np.concatenate([np.full(len(operations), np.nan), counters["mac"]])
    return DeviceWork.concat([operations, kernels]), optional(connections), tasks, mac_time


def _collectives(database: Database, strings: StringTable) -> tuple[DeviceWork, np.ndarray, np.ndarray]:
    start, end, name, op_type, group_name, connection, op_id = database.timed(
        "COMMUNICATION_OP", "opName", "opType", "groupName", "connectionId", "opId"
    )
    texts = {"name": name, "type": op_type, "group": group_name, "stream": group_name}
    work = DeviceWork.of(
        len(start),
        start=start,
        end=end,
        duration=end - start,
        kind=Kind.COMMUNICATION,
        **{field: strings(keys) for field, keys in texts.items()},
    )
    return work, connection, op_id


def _collective_tasks(
    database: Database, strings: StringTable, timed: tuple[np.ndarray, ...], op_ids: np.ndarray, groups: np.ndarray
) -> tuple[CollectiveTasks, np.ndarray]:
    """The tasks, and which rows of TASK (`timed`: its keys, starts and ends) they are."""
    key, name, plane, op_id = database.integers(
        "COMMUNICATION_TASK_INFO", "globalTaskId", "taskType", "planeId", "opId"
    )
    info = find(key, timed[0])
    is_piece = info >= 0
    work = find(op_ids, op_id)
    planes = group(pick(groups, work), plane)[0]
    details = {"name": strings(name), "work": work, "plane": planes}
    tasks = CollectiveTasks.of(
        int(is_piece.sum()),
        start=timed[1][is_piece],
        end=timed[2][is_piece],
        **{field: values[info[is_piece]] for field, values in details.items()},
    )
    return with_waits(tasks.take(tasks.name > 0), strings.text), is_piece  # Level0 does not say what a task is


def _counters(database: Database, strings: StringTable, keys: np.ndarray) -> dict[str, np.ndarray]:
    counters = {counter: np.full(len(keys), np.nan) for counter in _COUNTERS}
    distinct, of_task = np.unique(keys, return_inverse=True)
    for key, name, value in database.chunks("TASK_PMU_INFO", "globalTaskId", "name", "value"):
        name = strings(name)
        for counter, spellings in _COUNTERS.items():
            rows = np.isin(name, strings.text.ids(spellings))
            counters[counter] = pick(value[rows], find(key[rows], distinct)[of_task], counters[counter])
    return counters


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


def _bandwidths(path: Path) -> dict[str, float]:
    if not path.is_file():
        return {}
    with open_database(path) as database:
        columns = ("transport_type", "transit_size", "transit_time", "type", "hccl_op_name", "group_name", "step")
        links = dict.fromkeys(database.rows("CommAnalyzerBandwidth", *columns))  # repeated once per packet size
    return bandwidths(
        (transport, amount(size, path), amount(time, path))
        for transport, size, time, kind, *_ in links
        if kind != "p2p"
    )
