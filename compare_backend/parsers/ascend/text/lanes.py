"""Sorts the spans of an Ascend timeline into host calls, device tasks and collectives, by the lane that each is in."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import used_ids
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.trace import map_text
from compare_backend.parsers.chrome.events import (
    FRAME_CATEGORY,
    HARDWARE_LANE,
    RANGE_CATEGORY,
    RUNTIME_CATEGORY,
    Spans,
    process_of,
)
from compare_backend.parsers.chrome.reader import ChromeTrace
from compare_backend.parsers.finishing.assembly import left_out
from compare_backend.parsers.notices import UnreadLanes

_COMMUNICATION = ("HCCL", "Communication")
_WITHOUT_WORK = ("Python", "Python GC", "CANN", "MindSpore", "CPU OP", "Scope Layer", "Overlap Analysis")


class Lanes(Frozen):
    calls: Spans  # of the framework and the runtime, and the user's ranges
    hardware: Spans
    operations: Spans  # collectives
    pieces: Spans  # their tasks
    warnings: list[Notice]


def split_lanes(trace: ChromeTrace) -> Lanes:
    """Sort the spans by their lanes' labels. Where a cut file has lost its labels, the spans' own fields decide."""
    spans, text = trace.spans, trace.text
    lane = _labels(trace, "process_name")
    threads = _labels(trace, "thread_name")
    strings = text.values()
    on_host_lane = trace.among(_labels(trace, "process_labels"), "CPU") | trace.among(lane, *_WITHOUT_WORK)
    in_hardware = map_text(strings, lane, lambda name: name.startswith(HARDWARE_LANE), bool)
    ranges = trace.among(spans.category, RANGE_CATEGORY)
    hardware = in_hardware | ((spans.task_type > 0) & ((lane == 0) | ~in_hardware.any()))
    stray = (lane == 0) & (spans.category == 0) & (spans.task_type == 0)
    stray &= map_text(strings, spans.name, lambda name: name.startswith("hcom_"), bool)
    communication = trace.among(lane, *_COMMUNICATION) | stray
    unread = (lane > 0) & (spans.category == 0) & ~(hardware | communication | on_host_lane)
    on_plane = map_text(strings, threads, lambda name: name.startswith("Plane"), bool)
    iterations = map_text(strings, threads, lambda name: name.startswith("Step Trace"), bool)
    # The device mirrors a range on the stream that it was given; only the host's tells what lies in it.
    is_call = trace.among(spans.category, "cpu_op", FRAME_CATEGORY, RUNTIME_CATEGORY) | trace.among(lane, "MindSpore")
    calls = spans.take(is_call | (ranges & ~hardware & (spans.duration > 0)))
    elsewhere = trace.among(calls.category, RUNTIME_CATEGORY, RANGE_CATEGORY)
    return Lanes(
        replace(calls, track=np.where(elsewhere, framework_threads(trace, calls.track), calls.track)),
        spans.take(hardware & ~iterations & ~ranges),
        spans.take(communication & ~on_plane),
        spans.take(communication & on_plane),
        left_out(UnreadLanes, lane[unread], spans.duration[unread], strings),
    )


def framework_threads(trace: ChromeTrace, tracks: np.ndarray) -> np.ndarray:
    """Map tracks to the framework's threads. The runtime's lane repeats their ids under another process id."""
    strings, spans = trace.text.values(), trace.spans
    framework = trace.among(spans.category, "cpu_op", FRAME_CATEGORY, "dequeue")
    framework |= trace.among(_labels(trace, "process_name"), "MindSpore")
    by_id = {strings[track].partition("\n")[2]: track for track in used_ids(spans.track[framework]).tolist()}
    return map_text(strings, tracks, lambda track: by_id.get(track.partition("\n")[2], trace.text.id(track)), np.int32)


def _labels(trace: ChromeTrace, kind: str) -> np.ndarray:
    def label(track: str) -> int:
        return trace.text.id(trace.labels.get((kind, track if kind == "thread_name" else process_of(track)), ""))

    return map_text(trace.text.values(), trace.spans.track, label, np.int32)
