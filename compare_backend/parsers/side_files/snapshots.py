"""Reads the allocator snapshots that `torch.cuda.memory._dump_snapshot` and torch_npu's twin write.

A snapshot is a pickle of plain data: `segments`, the device memory that the allocator held at the end, each divided
into `blocks`; and `device_traces`, a list of events for each device. Blocks and events carry `frames`, innermost first.
The history may begin late or be capped, so what was there at its start is worked back from the segments.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.inert_pickle import load_inert
from compare_backend.model.text import printable
from compare_backend.model.trace import NEVER
from compare_backend.parsers.gzipped import GZIP_DAMAGE, open_unpacked
from compare_backend.parsers.sqlite_file import first_bytes
from compare_backend.parsers.stand_ins import stand_in

BEFORE_HISTORY = -1  # the time of a block that was there before the first event
_HEAD_BYTES = 512
_IF_TENSORS = "; if it holds tensors, save them as .safetensors, .npy, .npz or .pt"
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_UNREADABLE = (pickle.UnpicklingError, *GZIP_DAMAGE, MemoryError, RecursionError)
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, OverflowError)

StackFrame = tuple[str, int, str]  # file, line, function


class OomEvent(Frozen):
    time: int
    requested: int
    device_free: int | None


class DeviceSnapshot(Frozen):
    """One device's blocks, in order of allocation. A time is the number of an event."""

    time: np.ndarray
    release: np.ndarray
    size: np.ndarray
    stack: np.ndarray  # an index into `stacks`
    stacks: list[tuple[StackFrame, ...]]
    reserved: np.ndarray  # before the first event, then after each
    oom: OomEvent | None  # the last


def is_snapshot(path: Path) -> bool:
    """Whether the file is a pickle whose first keys are those of a snapshot."""
    head = first_bytes(path, _HEAD_BYTES) if path.is_file() else b""
    return head.startswith(b"\x80") and (b"segments" in head or b"device_traces" in head)


def read_snapshot(path: Path) -> list[DeviceSnapshot]:
    """Return the history of each device that was used. Nothing that the pickle names is imported or called."""
    try:
        with open_unpacked(path) as stream:
            content = load_inert(stream, {}, _refuse_reference, only_known=True)
    except (*_UNREADABLE, *_MISSHAPEN) as error:
        cause = stand_in(path) or (str(error) if str(error).startswith("it ") else "it is cut short or damaged")
        advice = "" if is_snapshot(path) else _IF_TENSORS
        raise InputError(f"{path}: not read as an allocator snapshot: {printable(cause)[:200]}{advice}") from error
    try:
        devices = _devices(content)
    except _MISSHAPEN as error:
        cause = (
            "its segments or events are not as PyTorch's" if is_snapshot(path) else f"it has no segments{_IF_TENSORS}"
        )
        raise InputError(f"{path}: not an allocator snapshot: {cause}") from error
    if not devices:
        raise InputError(f"{path}: the snapshot holds no allocations; call _record_memory_history() before the run")
    return devices


def _refuse_reference(identity: object) -> None:
    raise ValueError("it refers to an object outside the file")


def _devices(content: dict[str, Any]) -> list[DeviceSnapshot]:
    segments = defaultdict(list)
    for segment in content["segments"]:
        segments[segment.get("device", 0)].append(segment)
    events = {number: own for number, own in enumerate(content.get("device_traces", ())) if own}
    devices = (_device(segments[number], events.get(number, [])) for number in sorted({*segments, *events}))
    return [device for device in devices if len(device.size) or device.oom]


def _device(segments: list[dict[str, Any]], events: list[dict[str, Any]]) -> DeviceSnapshot:
    """Replay one device's events to find when each block was allocated and released."""
    stacks, oom = _Stacks(), None
    blocks: list[list[int]] = []  # time, release, size, stack
    live: dict[int, list[int]] = {}
    reserving = np.zeros(len(events) + 1, np.int64)
    for time, event in enumerate(events):
        action = event["action"]
        if action == "alloc":
            if unreleased := live.get(event["addr"]):
                unreleased[1] = time
            blocks.append([time, NEVER, event["size"], stacks.id(event)])
            live[event["addr"]] = blocks[-1]
        elif action in ("free_completed", "free"):  # until then, nothing else can use the block
            if block := live.pop(event["addr"], None):
                block[1] = time
            else:
                blocks.append([BEFORE_HISTORY, time, event["size"], 0])
        elif action in _RESERVING:
            reserving[time + 1] = _RESERVING[action] * event["size"]
        elif action == "oom":
            free = event.get("device_free")
            oom = OomEvent(time, int(event["size"]), None if free is None else int(free))
    for segment in segments:
        address = segment["address"]
        for final in segment["blocks"]:
            if final["state"] != "inactive" and final.get("address", address) not in live:
                # Events give the size that was asked for, not the rounded one.
                blocks.append([BEFORE_HISTORY, NEVER, final.get("requested_size", final["size"]), stacks.id(final)])
            address += final["size"]
    table = np.array(blocks, np.int64).reshape(-1, 4)
    if (table[:, 2] < 0).any() or table[:, 2].sum(dtype=float) > 2**62:
        raise ValueError("impossible sizes")
    reserved = np.cumsum(reserving) + (sum(int(segment["total_size"]) for segment in segments) - reserving.sum())
    times, release, size, stack = table[np.argsort(table[:, 0], kind="stable")].T
    return DeviceSnapshot(times, release, size, stack, stacks.distinct.values(), reserved, oom)


class _Stacks:
    """Numbers call stacks. PyTorch shares one object among equal frames, so most are known by identity alone."""

    def __init__(self) -> None:
        self.distinct = Interner[tuple[StackFrame, ...]](())
        self._by_identity: dict[tuple[int, ...], int] = {}

    def id(self, entry: dict[str, Any]) -> int:
        frames = entry.get("frames") or ()
        if (identity := tuple(map(id, frames))) not in self._by_identity:
            stack = tuple((str(one["filename"]), int(one["line"]) % 2**31, str(one["name"])) for one in frames)
            self._by_identity[identity] = self.distinct.id(stack)
        return self._by_identity[identity]
