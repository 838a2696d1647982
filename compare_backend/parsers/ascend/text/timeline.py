"""Reads an Ascend timeline (trace_view.json or msprof_*.json): what ran on the device, and which call launched it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find, find_rows, members, pick
from compare_backend.model.trace import CollectiveTasks, DeviceWork, HostSpans, Kind, Role, map_text
from compare_backend.parsers.ascend.device_tasks import (
    TaskKind,
    is_collective,
    task_kinds,
    with_fused_communication,
    with_waits,
)
from compare_backend.parsers.ascend.graphs import graph_launches, with_replays
from compare_backend.parsers.ascend.task_queue import TaskQueue, unanswered
from compare_backend.parsers.ascend.text.lanes import Lanes, framework_threads, split_lanes
from compare_backend.parsers.chrome.events import LAUNCH_CATEGORY, RUNTIME_CATEGORY, Spans, process_of
from compare_backend.parsers.chrome.flows import pair_flows
from compare_backend.parsers.chrome.host_spans import host_spans, outermost_first
from compare_backend.parsers.chrome.messages import read_stated
from compare_backend.parsers.chrome.reader import ChromeTrace
from compare_backend.parsers.collectives import numbered
from compare_backend.parsers.finishing.assembly import Draft, left_out
from compare_backend.parsers.notices import UnknownTasks


def read_timeline(trace: ChromeTrace, listed: np.ndarray) -> tuple[Draft, TaskQueue]:
    """Return a draft trace and its task queue.

    `listed` has the names of the kernels in the CSV. The draft's work still includes the copies that are pieces of
    collectives.
    """
    text, lanes = trace.text, split_lanes(trace)
    calls, hardware, operations = lanes.calls, lanes.hardware, lanes.operations
    host = host_spans(trace, calls, trace.among(calls.category, RUNTIME_CATEGORY))
    queue = TaskQueue(*(_queue_side(trace, category) for category in ("enqueue", "dequeue")))

    strings = text.values()
    task = task_kinds(hardware.name, hardware.task_type, strings)
    task[(task == TaskKind.UNKNOWN) & np.isin(hardware.name, listed)] = TaskKind.KERNEL
    kind = np.where(task == TaskKind.COPY, Kind.COPY, Kind.COMPUTE)
    kind[map_text(strings, hardware.name, is_collective, bool)] = Kind.COMMUNICATION
    is_work = np.isin(task, (TaskKind.KERNEL, TaskKind.COPY)) & ((kind != Kind.COMMUNICATION) | (len(operations) == 0))
    device = Spans.concat([operations, hardware.take(is_work)])
    unknown = hardware.take(task == TaskKind.UNKNOWN)
    types = np.where(trace.among(unknown.task_type, "", "Other", "other"), unknown.name, unknown.task_type)

    operators = outermost_first(calls, (host.role >= Role.ANNOTATION) & (host.role < Role.RUNTIME))
    places = calls.track[operators], calls.start[operators]
    work = DeviceWork.of(
        len(device),
        end=device.start + device.duration,
        kind=np.concatenate([np.full(len(operations), Kind.COMMUNICATION), kind[is_work]]),
        stream=device.track,
        launch=pick(operators, pair_flows(trace, "async_npu").sources_of(device.track, device.start, places)),
        message=numbered(device.message > 0),
        **{name: getattr(device, name) for name in ("start", "duration", "name", "task_id", "task_type")},
    )
    work.group[: len(operations)] = map_text(strings, operations.track, lambda track: _group(trace, track), np.int32)
    flows = pair_flows(trace, "hosttodevice")
    flow = flows.reaching(device.track, device.start)
    times, threads = pick(flows.source.time, flow), pick(framework_threads(trace, flows.source.track), flow)
    work.launch[_flow_is_ambiguous(work) & (times >= 0)] = -1
    graphs = graph_launches(host, strings)
    work = with_replays(work, device.model, device.correlation, host, graphs, calls.correlation[graphs])
    host, work = queue.add_launches(host, work, times, threads, text.id("launch"))
    host = queue.add_unanswered(host, *_unanswered_launches(trace, lanes), text.id("launch"))
    signals = trace.among(hardware.name, "C_CORE_SQE") | trace.among(hardware.task_type, "C_CORE_SQE")
    work = with_fused_communication(work, hardware.end[signals])
    draft = Draft(text, host, work, _collective_tasks(trace, lanes.pieces, operations), frames=trace.frames)
    draft.messages = read_stated(device.message[device.message > 0], text)[0]
    draft.warnings = trace.warnings + left_out(UnknownTasks, types, unknown.duration, strings) + lanes.warnings
    return draft, queue


def _unanswered_launches(trace: ChromeTrace, lanes: Lanes) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and threads of the launches that have no task.

    Level0 records no runtime calls, so there they are the flows that lead nowhere.
    """
    calls, tasks = trace.among(trace.spans.category, LAUNCH_CATEGORY), (lanes.hardware, lanes.operations, lanes.pieces)
    connection, track, start = (
        np.concatenate([getattr(some, name) for some in tasks]) for name in ("correlation", "track", "start")
    )
    if calls.any() and (connection >= 0).any():
        lost = np.flatnonzero(calls)[unanswered(trace.spans.correlation[calls], connection)]
        return trace.spans.start[lost], framework_threads(trace, trace.spans.track[lost])
    flows = pair_flows(trace, "async_npu")
    lost = find_rows((track, start), (flows.target.track, flows.target.time)) < 0
    return flows.source.time[lost], flows.source.track[lost]


def _flow_is_ambiguous(work: DeviceWork) -> np.ndarray:
    """Flag kernels that start in the same nanosecond. A flow's id is that start, so their operators may be swapped."""
    linked = work.launch >= 0
    starts = np.sort(work.start[linked])
    return linked & (work.kind != Kind.COPY) & np.isin(work.start, starts[1:][starts[1:] == starts[:-1]])


def _queue_side(trace: ChromeTrace, category: str) -> HostSpans:
    spans = trace.spans.take(trace.among(trace.spans.category, category))
    return HostSpans.of(len(spans), start=spans.start, end=spans.end, thread=spans.track, sequence=spans.correlation)


def _group(trace: ChromeTrace, track: str) -> int:
    label = trace.labels.get(("thread_name", track), "")
    return trace.text.id(re.sub(r"^Group | ?Communication( Kernel)?$", "", label))


def _collective_tasks(trace: ChromeTrace, pieces: Spans, operations: Spans) -> CollectiveTasks:
    """Tie each task of a collective to that collective.

    Tasks lie on threads called planes. A plane belongs to the process group whose thread precedes it in sort order, and
    a task to the collective that this group is running.
    """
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
