"""The lanes of trace_view.json or msprof_*.json."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find, members, pick
from compare_backend.model.trace import CollectiveTasks, DeviceWork, HostSpans, Kind, Role, map_text
from compare_backend.parsers.ascend.device_tasks import (
    Task,
    is_collective,
    task_by_name,
    with_fused_communication,
    with_waits,
)
from compare_backend.parsers.ascend.task_queue import TaskQueue
from compare_backend.parsers.assembly import Draft
from compare_backend.parsers.chrome.events import FRAME_CATEGORY, Spans, process_of
from compare_backend.parsers.chrome.flows import pair_flows
from compare_backend.parsers.chrome.host_spans import host_spans, outermost_first
from compare_backend.parsers.chrome.reader import ChromeTrace

_HARDWARE = "Ascend Hardware"
_COMMUNICATION = ("HCCL", "Communication")


def is_ascend(trace: ChromeTrace) -> bool:
    """By the device's lane or, should the labels be lost or the device idle, by what only Ascend writes."""
    lanes = {label for (kind, _), label in trace.labels.items() if kind == "process_name"}
    return bool(
        lanes & {_HARDWARE, "MindSpore"}
        or trace.spans.task_type.any()
        or trace.among(trace.flows.category, "async_npu").any()
        or trace.among(trace.spans.category, "enqueue").any()
    )


def read_timeline(trace: ChromeTrace) -> tuple[Draft, TaskQueue]:
    """Its work still includes the copies that are pieces of collectives."""
    spans, text = trace.spans, trace.text
    calls = spans.take(trace.among(spans.category, "cpu_op", FRAME_CATEGORY) | _in_lane(trace, "MindSpore"))
    host = host_spans(trace, calls)
    queue = TaskQueue(*(_queue_side(trace, category) for category in ("enqueue", "dequeue")))

    hardware, communication = _device_spans(trace)
    on_plane = _thread_named(trace, communication, "Plane")
    operations, pieces = communication.take(~on_plane), communication.take(on_plane)
    strings = text.values()
    task = map_text(strings, hardware.name, task_by_name, np.int8)
    kind = np.where(task == Task.COPY, Kind.COPY, Kind.COMPUTE)
    kind[map_text(strings, hardware.name, is_collective, bool)] = Kind.COMMUNICATION
    is_work = (task != Task.CONTROL) & ((kind != Kind.COMMUNICATION) | (len(operations) == 0))
    device = Spans.concat([operations, hardware.take(is_work)])

    operators = outermost_first(calls, host.role >= Role.ANNOTATION)
    places = calls.track[operators], calls.start[operators]
    work = DeviceWork.of(
        len(device),
        end=device.start + device.duration,
        kind=np.concatenate([np.full(len(operations), Kind.COMMUNICATION), kind[is_work]]),
        stream=device.track,
        launch=pick(operators, pair_flows(trace, "async_npu").sources_of(device.track, device.start, places)),
        **{name: getattr(device, name) for name in ("start", "duration", "name", "task_id", "task_type")},
    )
    work.group[: len(operations)] = map_text(strings, operations.track, lambda track: _group(trace, track), np.int32)
    times, threads = _runtime_calls(trace, device, calls)
    work.launch[_flow_is_ambiguous(work) & (times >= 0)] = -1
    host, work = queue.add_launches(host, work, times, threads, text.id("launch"))
    signals = trace.among(hardware.name, "C_CORE_SQE") | trace.among(hardware.task_type, "C_CORE_SQE")
    work = with_fused_communication(work, hardware.end[signals])
    tasks = _collective_tasks(trace, pieces, operations)
    return Draft(text, host, work, tasks, warnings=list(trace.warnings)), queue


def _flow_is_ambiguous(work: DeviceWork) -> np.ndarray:
    """A flow's id is its task's start, so kernels that start in the same nanosecond may get each other's operator."""
    linked = work.launch >= 0
    starts = np.sort(work.start[linked])
    return linked & (work.kind != Kind.COPY) & np.isin(work.start, starts[1:][starts[1:] == starts[:-1]])


def _in_lane(trace: ChromeTrace, *lanes: str) -> np.ndarray:
    def wanted(track: str) -> bool:
        return trace.labels.get(("process_name", process_of(track))) in lanes

    return map_text(trace.text.values(), trace.spans.track, wanted, bool)


def _device_spans(trace: ChromeTrace) -> tuple[Spans, Spans]:
    """The hardware and communication lanes. Labels come last in some files, so a cut one has lost them."""
    spans = trace.spans
    hardware = spans.take(_in_lane(trace, _HARDWARE) | (spans.task_type > 0))
    unlabelled = map_text(
        trace.text.values(), spans.track, lambda track: ("process_name", process_of(track)) not in trace.labels, bool
    )
    stray = unlabelled & (spans.category == 0) & (spans.task_type == 0)
    stray &= map_text(trace.text.values(), spans.name, lambda name: name.startswith("hcom_"), bool)
    return hardware.take(~_thread_named(trace, hardware, "Step Trace")), spans.take(
        _in_lane(trace, *_COMMUNICATION) | stray
    )


def _thread_named(trace: ChromeTrace, spans: Spans, prefix: str) -> np.ndarray:
    def wanted(track: str) -> bool:
        return trace.labels.get(("thread_name", track), "").startswith(prefix)

    return map_text(trace.text.values(), spans.track, wanted, bool)


def _queue_side(trace: ChromeTrace, category: str) -> HostSpans:
    spans = trace.spans.take(trace.among(trace.spans.category, category))
    return HostSpans.of(len(spans), start=spans.start, end=spans.end, thread=spans.track, sequence=spans.correlation)


def _group(trace: ChromeTrace, track: str) -> int:
    label = trace.labels.get(("thread_name", track), "")
    return trace.text.id(re.sub(r"^Group | ?Communication( Kernel)?$", "", label))


def _runtime_calls(trace: ChromeTrace, device: Spans, calls: Spans) -> tuple[np.ndarray, np.ndarray]:
    """When and on which thread the runtime launched each task. Its lane repeats the framework's thread ids."""
    strings = trace.text.values()
    framework = np.union1d(calls.track, trace.spans.track[trace.among(trace.spans.category, "dequeue")])
    by_thread_id = {strings[track].partition("\n")[2]: track for track in framework.tolist()}

    def framework_thread(track: str) -> int:
        return by_thread_id.get(track.partition("\n")[2], trace.text.id(track))

    flows = pair_flows(trace, "hosttodevice")
    flow = flows.reaching(device.track, device.start)
    return pick(flows.source.time, flow), pick(map_text(strings, flows.source.track, framework_thread, np.int32), flow)


def _collective_tasks(trace: ChromeTrace, pieces: Spans, operations: Spans) -> CollectiveTasks:
    """A plane belongs to the group's thread before it in sort order, and a task to that group's running operation."""
    owners, group_track = {}, ""
    for track in sorted((track for kind, track in trace.labels if kind == "thread_name"), key=_sort_key(trace)):
        if not trace.labels["thread_name", track].startswith("Plane"):
            group_track = track
        owners[track] = group_track
    owner = map_text(trace.text.values(), pieces.track, lambda track: trace.text.id(owners[track]), np.int32)
    work = np.full(len(pieces), -1)
    for group, rows in members(owner):
        own = outermost_first(operations, operations.track == group)
        running = pick(own, np.searchsorted(operations.start[own], pieces.start[rows], "right") - 1)
        work[rows] = np.where(pieces.start[rows] <= pick(operations.end, running), running, -1)
    strings = trace.text.values()
    planes = np.array(sorted(np.unique(pieces.track).tolist(), key=strings.__getitem__))
    tasks = CollectiveTasks.of(len(pieces), start=pieces.start, end=pieces.end, name=pieces.name, work=work)
    return with_waits(replace(tasks, plane=find(planes, pieces.track)), trace.text)


def _sort_key(trace: ChromeTrace) -> Callable[[str], tuple[str, int]]:
    def key(track: str) -> tuple[str, int]:
        index = trace.labels.get(("thread_sort_index", track), track.partition("\n")[2])
        return process_of(track), int(index) if index.isdecimal() else 0

    return key
