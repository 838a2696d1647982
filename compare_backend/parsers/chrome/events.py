"""Turns the JSON events of one piece of a trace into columns. Only here is there a Python object per event."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from compare_backend.model.columns import Columns, Interner, column, text_column
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.trace import Frames, map_text
from compare_backend.parsers.chrome.messages import stated_text
from compare_backend.parsers.chrome.schema import EVENTS, NO_ARGS, PYTHON_CALLS, STAMPS, Args, Event
from compare_backend.parsers.chrome.values import id_text, inputs, integers, texts
from compare_backend.parsers.names.host_activities import is_telling_ascend_call
from compare_backend.parsers.timestamps import EXACT_BELOW_US, nanoseconds

FRAME_CATEGORY = "python_function"
RANGE_CATEGORY = "mstx"
RUNTIME_CATEGORY = "cann"
LAUNCH_CATEGORY = "cann launch"
OPERATOR_CATEGORIES = ("cpu_op", "operator", "hpu_op")
_INSTANT_CATEGORY = "cpu_instant_event"  # PyTorch's Python exporter writes these as spans
_LABEL_EVENTS = {"process_name", "process_labels", "thread_name", "thread_sort_index"}
_QUEUE_FLOWS = "async_task_queue"  # they repeat what the queue's events say
_OVERLAP_EVENTS = {"Computing", "Communication", "Communication(Not Overlapped)", "Free"}
_NO_DURATION = -1  # so that it is flagged with the negative ones
_ByKind = dict[tuple[str, str | None], list[Event]]


@dataclass(frozen=True)
class Spans(Columns):
    start: np.ndarray = column(np.int64)
    duration: np.ndarray = column(np.int64)
    category: np.ndarray = text_column()  # lower case
    name: np.ndarray = text_column()
    track: np.ndarray = text_column()  # see `track_name`
    correlation: np.ndarray = column(np.int64, -1)
    external_id: np.ndarray = column(np.int64, -1)
    sequence: np.ndarray = column(np.int64, -1)
    forward_thread: np.ndarray = column(np.int32)
    shapes: np.ndarray = text_column()
    dtypes: np.ndarray = text_column()
    strides: np.ndarray = text_column()
    scalars: np.ndarray = text_column()
    stack: np.ndarray = text_column()
    kernel: np.ndarray = text_column()
    message: np.ndarray = text_column()  # see `stated_text`
    task_type: np.ndarray = text_column()
    task_id: np.ndarray = column(np.int32, -1)
    model: np.ndarray = column(np.int32, -1)  # the Ascend graph of a task; "none" is 2**32 - 1, which wraps to -1

    @property
    def end(self) -> np.ndarray:
        return self.start + np.maximum(self.duration, 0)


@dataclass(frozen=True)
class FlowEnds(Columns):
    time: np.ndarray = column(np.int64)
    category: np.ndarray = text_column()
    track: np.ndarray = text_column()
    id: np.ndarray = column(np.int64)
    opens: np.ndarray = column(np.bool_)


@dataclass(frozen=True)
class MemoryEvents(Columns):
    time: np.ndarray = column(np.int64)
    track: np.ndarray = text_column()
    size: np.ndarray = column(np.int64)
    address: np.ndarray = column(np.int64)
    device: np.ndarray = column(np.int64)
    reserved: np.ndarray = column(np.int64)
    allocated: np.ndarray = column(np.int64, -1)


@dataclass(frozen=True)
class EventBatch:
    """The events of one piece. Frames have strings of their own, because most are never needed."""

    text: list[str]
    spans: Spans
    flows: FlowEnds
    memory: MemoryEvents
    labels: dict[tuple[str, str], str]  # (kind of label, track) -> label
    frame_text: list[str]
    frames: Frames
    unread: int  # events of a phase that neither profiler writes, such as begin and end pairs


def track_name(pid: Any, tid: Any) -> str:
    return f"{id_text(pid)}\n{id_text(tid)}"


def process_of(track: str) -> str:
    return track.partition("\n")[0]


def decode_events(array: bytes) -> EventBatch:
    """Decodes a JSON array of events. Raises msgspec's errors for bad JSON, and ValueError for an unusable time."""
    events, by_kind = _decoded(array)
    try:
        return _batch(by_kind)
    except ValueError:  # once more with the times as they were written, which are exact and can be quoted
        for event, stamp in zip(events, STAMPS.decode(array), strict=True):
            if type(event.ts) is float:
                event.ts = str(stamp.ts, "ascii")
        return _batch(by_kind)


def _decoded(array: bytes) -> tuple[list[Event], _ByKind]:
    """The events in order, and the same events by phase and category."""
    with suppress(msgspec.ValidationError):  # Kineto writes all frames together, so many pieces hold nothing else
        frames: list[Any] = PYTHON_CALLS.decode(array)
        return frames, {("X", FRAME_CATEGORY): frames} if frames else {}
    events = EVENTS.decode(array)
    by_phase: dict[str, dict[str | None, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        by_phase[event.ph][event.cat].append(event)
    by_phase.pop("C", None)
    return events, {
        (phase, cat): alike for phase, own in by_phase.items() for cat, alike in own.items() if cat != _QUEUE_FLOWS
    }


def _times(events: list[Event]) -> np.ndarray:
    stamps = [event.ts for event in events]
    times = nanoseconds(stamps)
    if times.max(initial=0) > EXACT_BELOW_US * 1000 and float in set(map(type, stamps)):
        raise ValueError("a double rounds these epoch times to 0.25 us")
    return times


def _batch(by_kind: _ByKind) -> EventBatch:
    text, frame_text = Interner(""), Interner("")
    spans, flows, memory, frames = [], [], [], []
    labels: dict[tuple[str, str], str] = {}
    unread = 0
    for (phase, category), alike in by_kind.items():
        category = (category or "").lower()
        if phase == "X" and category == FRAME_CATEGORY:
            calls = _frames(alike, frame_text)
            frames.append(calls)
            is_module = map_text(frame_text.values(), calls.name, lambda name: name.startswith(MODULE_PREFIX), bool)
            spans.append(_spans([alike[row] for row in np.flatnonzero(is_module).tolist()], category, text))
        elif phase in ("i", "I") or (phase == "X" and category == _INSTANT_CATEGORY):
            memory.append(_memory([event for event in alike if event.name == "[memory]"], text))
        elif phase == "X" and not category:
            spans += _uncategorised(alike, text)
        elif phase == "X":
            spans.append(_spans(alike, category, text))
        elif phase in ("s", "f"):
            flows.append(_flows(alike, category, phase == "s", text))
        elif phase == "M":
            labels.update(_labels(alike))
        elif phase != "t":  # a step on a flow's way
            unread += sum(bool(event.name) for event in alike)
    tables = Spans.concat(spans), FlowEnds.concat(flows), MemoryEvents.concat(memory)
    return EventBatch(text.values(), *tables, labels, frame_text.values(), Frames.concat(frames), unread)


def _uncategorised(events: list[Event], text: Interner[str]) -> list[Spans]:
    """Sorts Ascend's events, which have no category. Half of them are never needed, and are dropped here."""
    tasks, calls, launches, ranges = [], [], [], []
    for event in events:
        args = event.args or NO_ARGS
        if args.level is not None:
            if event.name == "Node@launch":
                launches.append(event)
            elif is_telling_ascend_call(event.name or ""):
                calls.append(event)
        elif args.event_type is not None:
            ranges.append(event)
        elif event.name not in _OVERLAP_EVENTS:
            tasks.append(event)
    sorted_out = {"": tasks, RUNTIME_CATEGORY: calls, LAUNCH_CATEGORY: launches, RANGE_CATEGORY: ranges}
    return [_spans(alike, category, text) for category, alike in sorted_out.items() if alike]


def _spans(events: list[Event], category: str, text: Interner[str]) -> Spans:
    args = [event.args or NO_ARGS for event in events]
    details: dict[str, Any] = {}
    if category in (*OPERATOR_CATEGORIES, "user_annotation"):
        details = {
            "sequence": integers([arg.sequence for arg in args]),
            "forward_thread": integers([arg.forward_thread for arg in args], 0),
            **inputs(args, text),
            "stack": texts([arg.stack for arg in args], text),
        }
    elif category in ("enqueue", "dequeue"):
        details = {"correlation": integers([arg.correlation_id for arg in args])}
    elif not category:
        details = {
            "task_type": text.ids([str(arg.task_type) for arg in args]),
            "task_id": integers([arg.task_id for arg in args]),
            "correlation": integers([arg.connection_id for arg in args]),
            "model": integers([arg.collective_model if arg.model is None else arg.model for arg in args]),
        }
    elif category in (RUNTIME_CATEGORY, LAUNCH_CATEGORY):
        details = {"correlation": integers([arg.connection_id for arg in args])}
    elif category != FRAME_CATEGORY:
        details = {
            "correlation": integers([arg.correlation for arg in args]),
            "kernel": texts([arg.kernel for arg in args], text),
        }
    if category not in ("enqueue", "dequeue", RUNTIME_CATEGORY, LAUNCH_CATEGORY, FRAME_CATEGORY):
        details["message"] = texts([(arg.collective or arg.data_type) and _message(arg) for arg in args], text)
        details["external_id"] = integers([arg.external_id for arg in args])
    return Spans.of(
        len(events),
        start=_times(events),
        duration=nanoseconds([_NO_DURATION if event.dur is None else event.dur for event in events]),
        category=text.id(category),
        name=text.ids([event.name or "" for event in events]),
        track=_tracks(events, text),
        **details,
    )


def _message(arg: Args) -> str:
    counts, size = (arg.elements_in, arg.elements_out, arg.count), arg.group_size or arg.rank_size
    return stated_text(arg.collective, counts, arg.dtype or arg.data_type, id_text(arg.group), size, arg.serial)


def _frames(events: list[Event], text: Interner[str]) -> Frames:
    start = _times(events)
    return Frames(
        start,
        start + nanoseconds([event.dur or 0 for event in events]),
        text.ids([event.name or "" for event in events]),
        _tracks(events, text),
    )


def _flows(events: list[Event], category: str, opens: bool, text: Interner[str]) -> FlowEnds:
    return FlowEnds.of(
        len(events),
        time=_times(events),
        category=text.id(category),
        track=_tracks(events, text),
        id=integers([event.id for event in events]),
        opens=opens,
    )


def _memory(events: list[Event], text: Interner[str]) -> MemoryEvents:
    args = [event.args or NO_ARGS for event in events]
    return MemoryEvents(
        _times(events),
        _tracks(events, text),
        integers([arg.size for arg in args], 0),
        integers([arg.address for arg in args]),
        integers([arg.device for arg in args]),
        integers([arg.reserved for arg in args], 0),
        integers([arg.allocated for arg in args]),
    )


def _labels(events: list[Event]) -> Iterator[tuple[tuple[str, str], str]]:
    for event in events:
        if event.name in _LABEL_EVENTS and event.args:
            place = track_name(event.pid, event.tid) if event.name.startswith("thread") else id_text(event.pid)
            yield (event.name, place), id_text(event.args.name or event.args.labels or event.args.sort_index)


def _tracks(events: list[Event], text: Interner[str]) -> np.ndarray:
    pids, tids = [event.pid for event in events], [event.tid for event in events]
    if events and pids.count(pids[0]) == tids.count(tids[0]) == len(events):
        return np.full(len(events), text.id(track_name(pids[0], tids[0])), np.int32)
    tracks: Interner[tuple[Any, Any]] = Interner()
    ids = tracks.ids(zip(pids, tids, strict=True))
    return text.ids(track_name(*track) for track in tracks.values())[ids]
