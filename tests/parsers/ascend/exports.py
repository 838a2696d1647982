"""One synthetic `Recording` as each of the other Ascend exports. torch_npu's text export is in the generator."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing

from sample_traces.make_ascend_synthetic import (
    CANN,
    GROUP,
    HARDWARE,
    HCCL,
    OUTPUT,
    PYTHON,
    as_csv,
    kernel_rows,
    text_export,
    trace_events,
)

TRACE, KERNELS = f"{OUTPUT}/trace_view.json", f"{OUTPUT}/kernel_details.csv"
DATABASE = f"{OUTPUT}/ascend_pytorch_profiler_0.db"
PROF = "PROF_000001_20260101000000000_ABCDEFGH"
MSPROF_OUTPUT = f"{PROF}/mindstudio_profiler_output"
FRAMEWORK_TABLES = ("PYTORCH_API", "CONNECTION_IDS", "STEP_TIME", "OP_MEMORY", "MEMORY_RECORD")

_API_TYPES = {"cpu_op": 50001, "enqueue": 50002, "dequeue": 50002, "python_function": 50003}
_TASK_TYPES = {"AI_CORE": "KERNEL_AICORE", "AI_VECTOR_CORE": "KERNEL_AIVEC"}
_SUMMARY_HEADERS = {
    "Name": "Op Name",
    "Type": "OP Type",
    "Accelerator Core": "Task Type",
    "Start Time(us)": "Task Start Time(us)",
    "Duration(us)": "Task Duration(us)",
}


def without(entries, *keys):
    return {key: value for key, value in entries.items() if key not in keys}


def with_events(run, keep):
    """The text export with only some of its events."""
    return text_export(run) | {TRACE: json.dumps(list(filter(keep, trace_events(run))))}


def device_events(run):
    return [event for event in trace_events(run) if event["pid"] != PYTHON and event.get("cat") != "async_npu"]


def summary_rows(run):
    rows = (without(row, "Step Id") for row in kernel_rows(run))
    return [{_SUMMARY_HEADERS.get(header, header): cell for header, cell in row.items()} for row in rows]


def msprof_export(run, time="20260101000000"):
    return {
        f"{MSPROF_OUTPUT}/msprof_{time}.json": json.dumps(device_events(run)),
        f"{MSPROF_OUTPUT}/op_summary_{time}.csv": as_csv(summary_rows(run)),
    }


def sliced_export(run, pattern, count=3):
    """`pattern` has places for the kind of file and the slice's number."""
    events, rows, files = device_events(run), summary_rows(run), {}
    for number in range(count):
        files[f"{MSPROF_OUTPUT}/{pattern.format('msprof', number)}.json"] = json.dumps(events[number::count])
        files[f"{MSPROF_OUTPUT}/{pattern.format('op_summary', number)}.csv"] = as_csv(rows[number::count])
    return files


def export_of_2023(run):
    """Times are plain numbers, the lanes have older names, and iterations lie among the tasks."""
    events = [event | {"ts": float(event["ts"])} if "ts" in event else event for event in device_events(run)]
    first = min(event["ts"] for event in events if "ts" in event)
    events += [
        {"ph": "M", "name": "thread_name", "pid": HCCL, "tid": 0, "args": {"name": "Communication Kernel"}},
        {"ph": "M", "name": "thread_name", "pid": HARDWARE, "tid": 70, "args": {"name": "Step Trace(Model ID:1)"}},
        {"ph": "X", "name": "Iteration 1", "pid": HARDWARE, "tid": 70, "ts": first, "dur": 9000},
    ]
    rows = [row | {"Task Start Time(us)": float(row["Task Start Time(us)"])} for row in summary_rows(run)]
    return {
        f"{PROF}/device_0/timeline/msprof_0_1_1.json": json.dumps(events),
        f"{PROF}/device_0/summary/op_summary_0_1_1.csv": as_csv(rows),
    }


def mindspore_export(run):
    """The host lane holds steps and launches, with no category and with text for durations and flow ids."""
    events = []
    for event in trace_events(run):
        if event["pid"] == PYTHON and event["ph"] == "X":
            if event["cat"] != "cpu_op" or not event["name"].startswith(("ProfilerStep", "aclnn", "Hccl")):
                continue
            prefix = "" if event["name"].startswith("ProfilerStep") else "Kernel::KernelLaunch::"
            event = event | {"cat": "", "name": prefix + event["name"], "dur": str(event["dur"]), "args": {}}
        elif event.get("cat") == "async_npu":
            event = event | {"name": "mindspore_to_npu", "id": f"{event['id'] // 1000}.{event['id'] % 1000:03}"}
        elif event["name"] == "process_name" and event["pid"] == PYTHON:
            event = event | {"args": {"name": "MindSpore"}}
        events.append(event | {"pid": 1} if event["pid"] == PYTHON else event)
    events += [
        {"ph": "M", "name": "process_name", "pid": 2, "tid": 0, "args": {"name": "Scope Layer"}},
        {"ph": "X", "name": "Default", "pid": 2, "tid": 0, "ts": events[0]["ts"], "dur": "9000.0"},
    ]
    rows = [
        {"Step ID": row["Step Id"]} | without(row, "Step Id", "Device_id") | {"Name": f"Default/Op-op1/{row['Name']}"}
        for row in kernel_rows(run)
    ]
    info = {"profiler_parameters": {}, "ms_version": "2.10", "jit_level": "O0"}
    return {"profiler_info_3.json": json.dumps(info), TRACE: json.dumps(events), KERNELS: as_csv(rows)}


def database_tables(run, offset=5 << 28):
    """Rows by table. Old versions number queue and backward pairs without an `offset`, like launches."""
    tables, strings = defaultdict(list), {}

    def text(value):
        return strings.setdefault(value, len(strings))

    def add(table, **row):
        tables[table].append(row)

    _add_host(run, add, text, offset)
    for task in run.tasks:
        _add_task(task, add, text)
    for name, size, time, release in run.allocations:
        add("OP_MEMORY", name=text(name), size=size * 1024, allocationTime=time, releaseTime=release)
    add("MEMORY_RECORD", component=text("PTA"), totalReserved=512 << 20)
    add("MEMORY_RECORD", component=text("PTA+GE"), totalReserved=600 << 20)
    add("NPU_INFO", id=0, name="Ascend910B")
    add("RANK_DEVICE_MAP", rankId=run.rank, deviceId=0)
    add("META_DATA", name="parallel_group_info", value=json.dumps({GROUP: {"group_name": "dp"}}))
    return {**tables, "STRING_IDS": [{"id": number, "value": value} for value, number in strings.items()]}


def _add_host(run, add, text, offset):
    launched = defaultdict(list)
    for task in run.tasks:
        if task.kind != "other":
            launched[id(task.operator)].append(task.id)
    for key, span in enumerate(run.spans):
        sequence = span.args.get("Sequence number", -1)
        paired = span.args.get("correlation_id", sequence)
        links = launched[id(span)] + [paired + offset] * (paired >= 0)
        add(
            "PYTORCH_API",
            startNs=str(span.start),
            endNs=str(span.end),
            globalTid=(PYTHON << 32) + span.thread,
            connectionId=key if links else None,
            name=text(span.name),
            sequenceNumber=sequence,
            fwdThreadId=span.args.get("Fwd thread id"),
            inputShapes=text(span.args["Input Dims"]) if "Input Dims" in span.args else None,
            type=_API_TYPES[span.category],
        )
        for link in links:
            add("CONNECTION_IDS", id=key, connectionId=link)
        if span.name.startswith("ProfilerStep#"):
            add("STEP_TIME", id=int(span.name.partition("#")[2]), startNs=span.start, endNs=span.end)


def _add_task(task, add, text):
    def timed(key, task_type, start=task.start, end=task.end):
        place = {"deviceId": task.device, "streamId": task.stream, "taskId": task.id}
        add("TASK", startNs=start, endNs=end, connectionId=task.id, globalTaskId=key, taskType=text(task_type), **place)

    key = task.id * 100
    if task.call:
        thread = (CANN << 32) + task.call.thread
        add("CANN_API", startNs=task.call.start, endNs=task.call.end, globalTid=thread, connectionId=task.id)
    if task.kind == "other":
        timed(key, task.name)
        return
    timed(key + 99, "KERNEL_MIX_AIC")  # a wrapper row, which must not count
    if task.kind == "kernel":
        timed(key, _TASK_TYPES.get(task.core, task.core))
        texts = {"name": task.name, "taskType": task.core, "opType": task.type, "inputShapes": task.shapes}
        add("COMPUTE_TASK_INFO", globalTaskId=key, **{column: text(value) for column, value in texts.items()})
        for counter, value in task.counters.items():
            name = text(counter.replace("aiv_time", "aiv_total_time"))
            add("TASK_PMU_INFO", globalTaskId=key, name=name, value=value * 1000.0)
        return
    texts = {"opName": text(task.name), "groupName": text(GROUP), "opType": text(task.type)}
    add("COMMUNICATION_OP", startNs=task.start, endNs=task.end, connectionId=task.id, opId=task.id, **texts)
    for piece_key, (name, start, end) in enumerate(task.pieces, key):
        timed(piece_key, "MEMCPY_ASYNC" if name == "Memcpy" else "NOTIFY_WAIT", start, end)
        add("COMMUNICATION_TASK_INFO", globalTaskId=piece_key, taskType=text(name), planeId=0, opId=task.id)


def fill(connection, tables):
    for table, rows in tables.items():
        connection.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
        places = ", ".join("?" * len(rows[0]))
        connection.executemany(f"INSERT INTO {table} VALUES ({places})", [list(row.values()) for row in rows])
    connection.commit()


def write_database(path, tables, journal="OFF"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute(f"PRAGMA journal_mode = {journal}")
        fill(connection, tables)
    return path
