"""Turns JSON events into columns. Only here is there a Python object per event.

Events come a few hundred at a time, and their objects are dropped before the next are made. They then stay in the
processor's cache, which saves about an eighth of the time. Their values wait in lists, which become arrays at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.trace import Frames, map_text
from compare_backend.parsers.chrome.events import (
    FRAME_CATEGORY,
    LAUNCH_CATEGORY,
    OPERATOR_CATEGORIES,
    RANGE_CATEGORY,
    RUNTIME_CATEGORY,
    EventBatch,
    FlowEnds,
    MemoryEvents,
    Spans,
    track_name,
)
from compare_backend.parsers.chrome.messages import stated_by_ascend, stated_by_kineto
from compare_backend.parsers.chrome.schema import CANN_EVENTS, COUNTERS, EVENTS, NO_ARGS, PYTHON_CALLS, STAMPS, Event
from compare_backend.parsers.chrome.values import exact_times, id_text, input_columns, integers, joined_inputs, texts
from compare_backend.parsers.names.host_activities import is_telling_ascend_call
from compare_backend.parsers.timestamps import EXACT_BELOW_US, nanoseconds

_INSTANT_CATEGORY = "cpu_instant_event"  # PyTorch's Python exporter writes these as spans
_LABEL_EVENTS = {"process_name", "process_labels", "thread_name", "thread_sort_index"}
_QUEUE_FLOWS = "async_task_queue"  # they repeat what the queue's events say
_OVERLAP_EVENTS = {"Computing", "Communication", "Communication(Not Overlapped)", "Free"}
_NO_DURATION = -1  # so that it is flagged with the negative ones
_ZERO_IF_NULL = ("forward_thread", "size", "reserved")


class _Lists(defaultdict[str, list[Any]]):
    """The columns of a table that is still being gathered."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, **columns: Iterable[Any]) -> None:
        for name, values in columns.items():
            self[name] += values

    def as_integers(self, *but: str) -> dict[str, np.ndarray]:
        return {
            name: integers(values, 0 if name in _ZERO_IF_NULL else -1)
            for name, values in self.items()
            if name not in but
        }


class Gatherer:
    """Collects the events of one piece of a trace. With `as_written`, times are read as text instead of as doubles."""

    def __init__(self, as_written: bool) -> None:
        self._as_written = as_written
        self._text, self._frame_text = Interner(""), Interner("")
        self._inputs: Interner[bytes] = Interner()
        self._spans: dict[str, _Lists] = defaultdict(_Lists)  # by category
        self._flows: dict[tuple[str, bool], _Lists] = defaultdict(_Lists)  # by category, and whether they open
        self._frames, self._memory = _Lists(), _Lists()
        self._labels: dict[tuple[str, str], str] = {}
        self._unread = 0

    def add(self, array: bytes) -> None:
        """Adds a JSON array of events. For bad JSON it raises msgspec's errors, and adds nothing."""
        events, by_kind = _decoded(array)
        # `finished` checks every time, but a look at the first spares most pieces with epoch times a second pass.
        if self._as_written or any(type(event.ts) is float and event.ts > EXACT_BELOW_US for event in events[:1]):
            for event, stamp in zip(events, STAMPS.decode(array), strict=False):  # counters are not in `events`
                if type(event.ts) is float:
                    event.ts = str(stamp.ts, "ascii")
        for phase, by_category in by_kind.items():
            for category, alike in by_category.items():
                self._add_alike(alike, phase, (category or "").lower())

    def finished(self) -> EventBatch:
        """Raises ValueError for a time that is unusable, or that a double has rounded."""
        frames, modules = self._finished_frames()
        inputs = input_columns(self._inputs.values(), self._text)
        spans = [self._finished_spans(category, lists, inputs) for category, lists in self._spans.items()]
        flows = [
            FlowEnds.of(len(lists["time"]), category=self._text.id(category), opens=opens, **_timed(lists))
            for (category, opens), lists in self._flows.items()
        ]
        memory = MemoryEvents.of(len(self._memory["time"]), **_timed(self._memory))
        tables = Spans.concat([modules, *spans]), FlowEnds.concat(flows), memory
        return EventBatch(self._text.values(), *tables, self._labels, self._frame_text.values(), frames, self._unread)

    def _add_alike(self, events: list[Event], phase: str, category: str) -> None:
        if phase == "X" and category == FRAME_CATEGORY:
            self._frames.add(**_span_columns(events, self._frame_text))
        elif phase in ("i", "I") or (phase == "X" and category == _INSTANT_CATEGORY):
            self._memory.add(**_memory_columns([event for event in events if event.name == "[memory]"], self._text))
        elif phase == "X":
            for own, alike in [(category, events)] if category else _by_ascend_category(events):
                self._spans[own].add(**_span_columns(alike, self._text), **self._details(alike, own))
        elif phase in ("s", "f") and category != _QUEUE_FLOWS:
            self._flows[category, phase == "s"].add(
                time=[event.ts for event in events],
                track=_tracks(events, self._text),
                id=[event.id for event in events],
            )
        elif phase == "M":
            self._labels.update(_labels(events))
        elif phase not in ("s", "t", "f", "C"):  # parts of flows, and counters
            self._unread += sum(bool(event.name) for event in events)

    def _details(self, events: list[Event], category: str) -> dict[str, Iterable[Any]]:
        """The columns that come from the arguments of spans of this category."""
        args, text = [event.args or NO_ARGS for event in events], self._text
        if category in ("enqueue", "dequeue"):
            return {"correlation": [arg.correlation_id for arg in args]}
        if category == RANGE_CATEGORY:
            return {}
        if category in (RUNTIME_CATEGORY, LAUNCH_CATEGORY):
            return {"correlation": [arg.connection_id for arg in args]}
        if not category:
            return {
                "task_type": map(text.id, [str(arg.task_type) for arg in args]),
                "task_id": [arg.task_id for arg in args],
                "correlation": [arg.connection_id for arg in args],
                "model": [arg.collective_model if arg.model is None else arg.model for arg in args],
                "message": texts([arg.data_type and stated_by_ascend(arg) for arg in args], text),
            }
        common = {
            "message": texts([arg.collective and stated_by_kineto(arg) for arg in args], text),
            "external_id": [arg.external_id for arg in args],
        }
        if category in (*OPERATOR_CATEGORIES, "user_annotation"):
            return common | {
                "sequence": [arg.sequence for arg in args],
                "forward_thread": [arg.forward_thread for arg in args],
                "inputs": map(self._inputs.id, joined_inputs(args)),
                "stack": texts([arg.stack for arg in args], text),
            }
        return common | {
            "correlation": [arg.correlation for arg in args],
            "kernel": texts([arg.kernel for arg in args], text),
        }

    def _finished_spans(self, category: str, lists: _Lists, inputs: dict[str, np.ndarray]) -> Spans:
        columns = _span_arrays(lists)
        if "inputs" in columns:
            rows = columns.pop("inputs")
            columns |= {name: ids.take(rows) for name, ids in inputs.items()}
        return Spans.of(len(lists["start"]), category=self._text.id(category), **columns)

    def _finished_frames(self) -> tuple[Frames, Spans]:
        """All frames, and as spans those that are module calls."""
        columns, names = _span_arrays(self._frames), self._frame_text.values()
        duration = columns.pop("duration")
        frames = Frames.of(len(duration), end=columns["start"] + duration, **columns)
        calls = frames.take(map_text(names, frames.name, lambda name: name.startswith(MODULE_PREFIX), bool))
        name, track = (map_text(names, ids, self._text.id, np.int32) for ids in (calls.name, calls.track))
        category = self._text.id(FRAME_CATEGORY)
        timing = {"start": calls.start, "duration": calls.end - calls.start}
        return frames, Spans.of(len(calls), category=category, name=name, track=track, **timing)


def _decoded(array: bytes) -> tuple[list[Event], dict[str, dict[str | None, list[Event]]]]:
    """The events in order, and the same events by phase and category."""
    # Most events come in long runs of one kind, and the narrow type of that kind is quicker to decode.
    with suppress(msgspec.ValidationError):
        COUNTERS.decode(array)
        return [], {}
    with suppress(msgspec.ValidationError):
        frames: list[Any] = PYTHON_CALLS.decode(array)
        return frames, {"X": {FRAME_CATEGORY: frames}}
    try:
        events: list[Any] = CANN_EVENTS.decode(array)
    except msgspec.ValidationError:
        events = EVENTS.decode(array)
    by_phase: dict[str, dict[str | None, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        by_phase[event.ph][event.cat].append(event)
    return events, by_phase


def _by_ascend_category(events: list[Event]) -> list[tuple[str, list[Event]]]:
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
    return [(category, alike) for category, alike in sorted_out.items() if alike]


def _span_columns(events: list[Event], text: Interner[str]) -> dict[str, Iterable[Any]]:
    return {
        "start": [event.ts for event in events],
        "duration": [_NO_DURATION if event.dur is None else event.dur for event in events],
        "name": map(text.id, [event.name or "" for event in events]),
        "track": _tracks(events, text),
    }


def _span_arrays(lists: _Lists) -> dict[str, np.ndarray]:
    times = {"start": exact_times(lists["start"]), "duration": nanoseconds(lists["duration"])}
    return times | lists.as_integers(*times)


def _timed(lists: _Lists) -> dict[str, np.ndarray]:
    return {"time": exact_times(lists["time"])} | lists.as_integers("time")


def _memory_columns(events: list[Event], text: Interner[str]) -> dict[str, Iterable[Any]]:
    args = [event.args or NO_ARGS for event in events]
    return {
        "time": [event.ts for event in events],
        "track": _tracks(events, text),
        "size": [arg.size for arg in args],
        "address": [arg.address for arg in args],
        "device": [arg.device for arg in args],
        "reserved": [arg.reserved for arg in args],
        "allocated": [arg.allocated for arg in args],
    }


def _labels(events: list[Event]) -> Iterator[tuple[tuple[str, str], str]]:
    for event in events:
        if event.name in _LABEL_EVENTS and event.args:
            place = track_name(event.pid, event.tid) if event.name.startswith("thread") else id_text(event.pid)
            yield (event.name, place), id_text(event.args.name or event.args.labels or event.args.sort_index)


def _tracks(events: list[Event], text: Interner[str]) -> Iterable[int]:
    pids, tids = [event.pid for event in events], [event.tid for event in events]
    if events and pids.count(pids[0]) == tids.count(tids[0]) == len(events):
        return [text.id(track_name(pids[0], tids[0]))] * len(events)
    return map(text.id, map(track_name, pids, tids))
