"""Reads the device's side of an Ascend SQLite export: kernels, copies and collectives."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import find, find_rows, group, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.trace import CollectiveTasks, DeviceWork, Kind, Messages, map_text
from compare_backend.parsers.ascend.database.host import StringTable
from compare_backend.parsers.ascend.device_tasks import (
    TaskKind,
    fused_parts,
    id_or_none,
    is_collective,
    task_kinds,
    with_fused_communication,
    with_waits,
)
from compare_backend.parsers.chrome.events import track_name
from compare_backend.parsers.collectives import message_size
from compare_backend.parsers.finishing.assembly import left_out
from compare_backend.parsers.notices import UnknownTasks
from compare_backend.parsers.sqlite_file import Database

_COUNTERS = {
    "mac": ("aic_mac_time", "mac_time"),
    "load": ("aic_mte2_time",),
    "vector": ("aiv_total_time", "aiv_time"),
    "core_time": ("aic_total_time", "aicore_time", "total_time"),
    "cycles": ("aic_total_cycles", "total_cycles"),
}
_DESCRIBED = {
    "type": "opType",
    "core": "taskType",
    "shapes": "inputShapes",
    "dtypes": "inputDataTypes",
    "formats": "inputFormats",
    "output_shapes": "outputShapes",
}


class Device(Frozen):
    work: DeviceWork
    connections: np.ndarray  # per piece of work, like the next two
    models: np.ndarray
    counters: dict[str, np.ndarray]
    tasks: CollectiveTasks
    messages: Messages
    warnings: list[Notice]
    every_connection: np.ndarray  # also of the tasks that are not work


def read_device(database: Database, strings: StringTable) -> Device:
    start, end, device, connection, key, task_type, stream, task_id, model = database.timed(
        "TASK", "deviceId", "connectionId", "globalTaskId", "taskType", "streamId", "taskId", "modelId"
    )
    task_type, connection, model = strings(task_type), id_or_none(connection), id_or_none(model)
    info_key, name, hf32, block_dim, block_num, *keys = database.integers(
        "COMPUTE_TASK_INFO", "globalTaskId", "name", "hf32Eligible", "blockDim", "blockNum", *_DESCRIBED.values()
    )
    described = dict(zip(_DESCRIBED, keys, strict=True))
    # msmonitor fills the columns that it does not record with one number. No type is also a shape.
    filled = described["type"] == described["shapes"]
    described = {field: np.where(filled & (field != "core"), -1, ids) for field, ids in described.items()}
    operations, op_connection, op_id, messages = _collectives(database, strings)
    tasks, is_piece = _collective_tasks(database, strings, (key, start, end), op_id, operations.group)

    info = find(info_key, key)
    task = np.where(is_piece, TaskKind.CONTROL, task_kinds(task_type, task_type, strings.text.values()))
    # Mixed kernels and collectives have extra rows with kernel-like types, which must not count twice.
    doubtful = np.flatnonzero((info < 0) & np.isin(task, (TaskKind.KERNEL, TaskKind.UNKNOWN)))
    known = np.concatenate([op_connection, connection[info >= 0]])
    places = ([ids[rows] for ids in (device, stream, task_id)] for rows in (info >= 0, doubtful))
    task[doubtful[np.isin(connection[doubtful], known[known >= 0]) | (find_rows(*places) >= 0)]] = TaskKind.CONTROL
    task[info >= 0] = TaskKind.KERNEL
    name = pick(strings(name), info, task_type)
    kind = np.where(task == TaskKind.COPY, Kind.COPY, Kind.COMPUTE)
    kind[map_text(strings.text.values(), name, is_collective, bool)] = Kind.COMMUNICATION
    repeats_operation = (kind == Kind.COMMUNICATION) & (len(operations) > 0)
    rows = np.flatnonzero(np.isin(task, (TaskKind.KERNEL, TaskKind.COPY)) & ~repeats_operation)
    info, (streams, first) = info[rows], group(device[rows], stream[rows])
    counters = _counters(database, strings, key[rows]) | {"blocks": pick(np.maximum(block_dim, block_num), info)}
    kernels = DeviceWork.of(
        len(rows),
        start=start[rows],
        end=end[rows],
        duration=(end - start)[rows],
        kind=kind[rows],
        name=name[rows],
        stream=strings.text.ids(track_name(device[row], stream[row]) for row in rows[first])[streams],
        task_id=task_id[rows],
        task_type=task_type[rows],
        fused_compute=fused_parts(counters, len(rows)),
        reduced_float32=pick(strings(hf32), info, 0) == strings.text.id("YES"),
        **{field: pick(strings(ids), info, 0) for field, ids in described.items()},
    )
    kernels = with_fused_communication(kernels, end[task_type == strings.text.id("C_CORE_SQE")])
    # A collective is part of the graph that its tasks are part of.
    op_model = np.where(op_connection >= 0, pick(model, find(connection, op_connection)), -1)
    unknown = task == TaskKind.UNKNOWN
    return Device(
        DeviceWork.concat([operations, kernels]),
        np.concatenate([op_connection, connection[rows]]),
        np.concatenate([op_model, model[rows]]),
        {name: np.concatenate([np.full(len(operations), np.nan), values]) for name, values in counters.items()},
        tasks,
        messages,
        left_out(UnknownTasks, task_type[unknown], (end - start)[unknown], strings.text.values()),
        np.union1d(op_connection, connection),
    )


def _collectives(database: Database, strings: StringTable) -> tuple[DeviceWork, np.ndarray, np.ndarray, Messages]:
    """Return the collectives as device work, with their connection ids, their own ids and their messages."""
    start, end, name, op_type, group_name, connection, op_id, count, dtype, ranks = database.timed(
        "COMMUNICATION_OP", "opName", "opType", "groupName", "connectionId", "opId", "count", "dataType", "rankSize"
    )
    texts = {"name": name, "type": op_type, "group": group_name, "stream": group_name}
    work = DeviceWork.of(
        len(start),
        start=start,
        end=end,
        duration=end - start,
        kind=Kind.COMMUNICATION,
        message=np.arange(len(start)),
        **{field: strings(keys) for field, keys in texts.items()},
    )
    dtypes = dict(database.rows("ENUM_HCCL_DATA_TYPE", "id", "name"))
    sizes = [
        message_size(elements, str(dtypes.get(key)))
        for elements, key in zip(count.tolist(), dtype.tolist(), strict=True)
    ]
    return work, id_or_none(connection), op_id, Messages.of(len(work), size=sizes, group_size=id_or_none(ranks))


def _collective_tasks(
    database: Database, strings: StringTable, timed: tuple[np.ndarray, ...], op_ids: np.ndarray, groups: np.ndarray
) -> tuple[CollectiveTasks, np.ndarray]:
    """Return the tasks that make up the collectives, and flag their rows in TASK.

    `timed` holds that table's keys, starts and ends.
    """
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
