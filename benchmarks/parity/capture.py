"""A plain, slow reading of the few facts in a capture that explain differences."""

import csv
import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

_LABELS = ("Optimizer.", "DistributedDataParallel.forward", "enumerate(DataLoader)")
_ROLES = {"cpu_op": "operator", "user_annotation": "label", "cuda_runtime": "runtime", "cuda_driver": "driver"}


@dataclass
class Span:
    """Times are microseconds."""

    name: str
    start: Decimal
    end: Decimal
    thread: int
    role: str
    launches: int = 0
    parent: "Span | None" = None


@dataclass(frozen=True)
class Kernel:
    name: str
    start: Decimal
    duration: float
    core: str = ""


@dataclass
class Capture:
    kind: str  # gpu, text or db
    spans: list[Span] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)  # those that compute
    memset_us: float = 0
    by_driver: set[tuple[str, float]] = field(default_factory=set)  # (name, duration)
    not_last_launch: set[tuple[str, float]] = field(default_factory=set)
    span_of_all_tasks_us: float = 0
    span_of_kernels_and_collectives_us: float = 0
    allocated_bytes: int = 0
    runtime_allocations: list[tuple[float, float]] = field(default_factory=list)  # kilobytes, microseconds held
    plane_waits_us: list[float] = field(default_factory=list)  # each plane's Notify_Wait tasks, summed
    has_op_statistic: bool = True


def read_capture(path: Path) -> Capture:
    if path.is_file():
        capture = _kineto(path)
    else:
        database = next(path.rglob("ascend_pytorch_profiler*.db"), None)
        capture = _database(database) if database else _text(path / "ASCEND_PROFILER_OUTPUT")
    capture.spans = [span for span in capture.spans if not span.name.startswith("ProfilerStep#")]
    capture.spans.sort(key=lambda span: (span.start, -span.end))
    open_spans: dict[int, list[Span]] = defaultdict(list)
    for span in capture.spans:
        stack = open_spans[span.thread]
        while stack and stack[-1].end <= span.start:
            stack.pop()
        span.parent = stack[-1] if stack else None
        span.role = "label" if span.name.startswith(_LABELS) else span.role
        stack.append(span)
    return capture


def _spans(events: list[dict]) -> list[Span]:
    return [
        Span(
            event["name"], Decimal(event["ts"]), Decimal(event["ts"]) + event["dur"], event["tid"], _ROLES[event["cat"]]
        )
        for event in events
        if event.get("cat") in _ROLES
    ]


def _kineto(path: Path) -> Capture:
    events = json.loads(path.read_bytes(), parse_float=Decimal)["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    driven = {event["args"]["correlation"] for event in events if event.get("cat") == "cuda_driver"}
    return Capture(
        "gpu",
        _spans(events),
        [Kernel(event["name"], event["ts"], float(event["dur"])) for event in kernels],
        memset_us=float(sum(event["dur"] for event in events if event.get("cat") == "gpu_memset")),
        by_driver={(event["name"], float(event["dur"])) for event in kernels if event["args"]["correlation"] in driven},
    )


def _text(folder: Path) -> Capture:
    events = json.loads((folder / "trace_view.json").read_bytes(), parse_float=Decimal)
    with open(folder / "kernel_details.csv", newline="", encoding="utf-8") as file:
        kernels = [
            Kernel(row["Name"], Decimal(row["Start Time(us)"]), float(row["Duration(us)"]), row["Accelerator Core"])
            for row in csv.DictReader(file)
            if not row["Name"].startswith("hcom_")
        ]
    threads = [event for event in events if event["name"] == "thread_name"]
    planes = {(event["pid"], event["tid"]) for event in threads if event["args"]["name"].startswith("Plane")}
    waits = [event for event in events if event["name"] == "Notify_Wait"]
    return Capture(
        "text",
        _spans(events),
        kernels,
        plane_waits_us=[sum(float(e["dur"]) for e in waits if (e["pid"], e["tid"]) == plane) for plane in planes],
        has_op_statistic=(folder / "op_statistic.csv").exists(),
    )


def _database(path: Path) -> Capture:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        ask = database.execute
        text = dict(ask("SELECT id, value FROM STRING_IDS").fetchall())
        launched, kernels = defaultdict(list), []
        for name, core, start, end, launch in ask(
            "SELECT name, info.taskType, startNs, endNs, connectionId "
            "FROM TASK JOIN COMPUTE_TASK_INFO info USING (globalTaskId)"
        ):
            kernels.append(Kernel(text[name], Decimal(start) / 1000, (end - start) / 1000, text[core]))
            launched[launch].append(kernels[-1])
        connections = defaultdict(list)
        for key, connection in ask("SELECT id, connectionId FROM CONNECTION_IDS"):
            connections[key].append(connection)
        capture = Capture("db", kernels=kernels, allocated_bytes=ask("SELECT sum(size) FROM OP_MEMORY").fetchone()[0])
        for name, start, end, thread, key in ask(
            "SELECT name, startNs, endNs, globalTid, connectionId FROM PYTORCH_API WHERE type = 50001"
        ):
            times = Decimal(start) / 1000, Decimal(end) / 1000
            capture.spans.append(Span(text[name], *times, thread, "operator", len(connections[key])))
            earlier = (kernel for launch in connections[key][:-1] for kernel in launched[launch])
            capture.not_last_launch.update((kernel.name, kernel.duration) for kernel in earlier)
        operators = {span.name for span in capture.spans}
        capture.runtime_allocations = [
            (size / 1024, (held or 0) / 1000)
            for name, size, held in ask("SELECT name, size, releaseTime - allocationTime FROM OP_MEMORY")
            if text[name] not in operators
        ]
        waits = defaultdict(float)
        for plane, kind, length in ask(
            "SELECT planeId, info.taskType, endNs - startNs "
            "FROM TASK JOIN COMMUNICATION_TASK_INFO info USING (globalTaskId)"
        ):
            waits[plane] += length / 1000 * (text[kind] == "Notify_Wait")
        capture.plane_waits_us = [time for time in waits.values() if time]  # only text counts planes without any
        collectives = ask("SELECT startNs, endNs FROM COMMUNICATION_OP").fetchall()
        tasks = ask("SELECT startNs, endNs, taskType FROM TASK").fetchall()
        computing = ask("SELECT startNs, endNs FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)").fetchall()
    work = [task for task in tasks if not text[task[2]].startswith("PROFILING_")]
    capture.span_of_all_tasks_us = _span_us(collectives + work)
    capture.span_of_kernels_and_collectives_us = _span_us(collectives + computing)
    return capture


def _span_us(rows: list[tuple]) -> float:
    return (max(row[1] for row in rows) - min(row[0] for row in rows)) / 1000
