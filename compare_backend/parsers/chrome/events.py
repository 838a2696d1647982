"""The tables that hold a Chrome trace's events, before it is known which profiler wrote them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from compare_backend.model.columns import Columns, column, text_column
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Frames
from compare_backend.parsers.chrome.values import id_text

FRAME_CATEGORY = "python_function"
RANGE_CATEGORY = "mstx"
RUNTIME_CATEGORY = "cann"
LAUNCH_CATEGORY = "cann launch"
OPERATOR_CATEGORIES = ("cpu_op", "operator", "hpu_op")
HARDWARE_LANE = "Ascend Hardware"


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
    message: np.ndarray = text_column()  # see `Stated`
    task_type: np.ndarray = text_column()
    task_id: np.ndarray = column(np.int32, -1)
    model: np.ndarray = column(np.int32, -1)  # the Ascend graph of a task; "none" is 2**32 - 1, which wraps to -1

    @property
    def end(self) -> np.ndarray:
        return self.start + np.maximum(self.duration, 0)


class FlowEnds(Columns):
    time: np.ndarray = column(np.int64)
    category: np.ndarray = text_column()
    track: np.ndarray = text_column()
    id: np.ndarray = column(np.int64)
    opens: np.ndarray = column(np.bool_)


class MemoryEvents(Columns):
    time: np.ndarray = column(np.int64)
    track: np.ndarray = text_column()
    size: np.ndarray = column(np.int64)
    address: np.ndarray = column(np.int64)
    device: np.ndarray = column(np.int64)
    reserved: np.ndarray = column(np.int64)
    allocated: np.ndarray = column(np.int64, -1)


class EventBatch(Frozen):
    """The events of one piece. Frames have strings of their own, because most are never needed."""

    text: list[str]
    spans: Spans
    flows: FlowEnds
    memory: MemoryEvents
    labels: dict[tuple[str, str], str]  # (kind of label, track) -> label
    frame_text: list[str]
    frames: Frames
    unread: int  # events of a phase that neither profiler writes, such as begin and end pairs


@lru_cache(maxsize=4096)
def track_name(pid: Any, tid: Any) -> str:
    return f"{id_text(pid)}\n{id_text(tid)}"


def process_of(track: str) -> str:
    return track.partition("\n")[0]
