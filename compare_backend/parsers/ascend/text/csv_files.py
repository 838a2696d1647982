"""Reads Ascend's CSV tables: kernel_details.csv (op_summary_*.csv from msprof) and the two memory files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from compare_backend.model.columns import Interner, find, group, pick
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Allocations, DeviceWork, Kind, map_text
from compare_backend.parsers.ascend.device_tasks import fused_parts, is_collective
from compare_backend.parsers.ascend.text.csv_table import (
    Converter,
    Field,
    extras,
    identifiers,
    numbers,
    read_csv,
    timestamps,
)
from compare_backend.parsers.chrome.events import track_name
from compare_backend.parsers.timestamps import nanoseconds

_COUNTERS = {  # each with the factor that makes nanoseconds of a time
    "mac": (Field(("mac_time(us)", "aic_mac_time(us)"), numbers), 1000),
    "load": (Field(("aic_mte2_time(us)",), numbers), 1000),
    "vector": (Field(("aiv_time(us)",), numbers), 1000),
    "core_time": (Field(("aicore_time(us)",), extras), 1000),
    "cycles": (Field(("total_cycles", "aic_total_cycles"), extras), 1),
    "blocks": (Field(("Block Dim", "Block Num"), extras), 1),
    "utilisation": (Field(("cube_utilization(%)",), extras), 1),
}


class KernelRows(Frozen):
    work: DeviceWork
    counters: dict[str, np.ndarray]  # NaN where there is none


def read_kernels(paths: Sequence[Path], text: Interner[str]) -> KernelRows:
    parts = [_kernels(path, text) for path in paths]
    counters = {name: np.concatenate([[], *(part.counters[name] for part in parts)]) for name in _COUNTERS}
    return KernelRows(DeviceWork.concat([part.work for part in parts]), counters)


def _kernels(path: Path, text: Interner[str]) -> KernelRows:
    names = _interned(text)
    found = read_csv(
        path,
        {
            "name": Field(("Name", "Op Name"), names, required=True),
            "start": Field(("Start Time(us)", "Task Start Time(us)"), timestamps, required=True),
            "duration": Field(("Duration(us)", "Task Duration(us)"), nanoseconds, required=True),
            "type": Field(("Type", "OP Type"), names),
            "core": Field(("Task Type", "Accelerator Core"), names),
            "shapes": Field(("Input Shapes",), names),
            "device": Field(("Device_id",), identifiers),
            "stream": Field(("Stream ID",), identifiers),
            "task_id": Field(("Task ID",), identifiers),
            "step_number": Field(("Step Id",), identifiers),
            "dtypes": Field(("Input Data Types",), names),
            "formats": Field(("Input Formats",), names),
            "output_shapes": Field(("Output Shapes",), names),
            "reduced_float32": Field(
                ("HF32 Eligible",), lambda cells: np.array([cell == "YES" for cell in cells], bool)
            ),
            "model": Field(("Model ID",), extras),
            **{name: field for name, (field, _) in _COUNTERS.items()},
        },
    )
    size = len(found["name"])
    if (found["start"] < 0).any():
        raise InputError(f"{path}: kernel number {int(np.argmax(found['start'] < 0)) + 1} has no start time")
    if size and not found["name"].any():
        raise InputError(f"{path}: the Name column is empty")
    found["stream"] = _streams(found.pop("device", np.zeros(size, int)), found.get("stream", np.full(size, -1)), text)
    counters = {name: found.pop(name, np.full(size, np.nan)) * factor for name, (_, factor) in _COUNTERS.items()}
    model = found.pop("model", np.full(size, -1))  # none is 2**32 - 1, which a spreadsheet may round
    collective = np.isin(found.get("core", 0), text.ids(["HCCL", "COMMUNICATION"]))
    collective = collective | map_text(text.values(), found["name"], is_collective, bool)
    work = DeviceWork.of(
        size,
        end=found["start"] + found["duration"],
        kind=np.where(collective, Kind.COMMUNICATION, Kind.COMPUTE),
        task_type=found.get("core", 0),
        replayed=(model >= 0) & (model < 2**31),
        fused_compute=fused_parts(counters, size),
        **found,
    )
    return KernelRows(work, counters)


def _streams(device: np.ndarray, stream: np.ndarray, text: Interner[str]) -> np.ndarray:
    groups, first = group(device, stream)
    return text.ids(track_name(device[row], stream[row]) if stream[row] >= 0 else "" for row in first)[groups]


def read_allocations(path: Path, text: Interner[str]) -> Allocations:
    found = read_csv(
        path,
        {
            "name": Field(("Name",), _interned(text), required=True),
            "size": Field(("Size(KB)",), numbers, required=True),
            "time": Field(("Allocation Time(us)",), timestamps, required=True),
            "release": Field(("Release Time(us)",), timestamps, required=True),
        },
    )
    found["size"] = np.rint(np.maximum(np.nan_to_num(found["size"]), 0) * 1024)
    return Allocations.of(len(found["name"]), **found).take(found["time"] >= 0)


def read_memory_record(path: Path, allocations: Allocations) -> tuple[Allocations, dict[str, int]]:
    text = Interner("")
    fields = {
        "component": Field(("Component",), _interned(text), required=True),
        "time": Field(("Timestamp(us)",), timestamps),
        "reserved": Field(("Total Reserved(MB)",), numbers, required=True),
        "allocated": Field(("Total Allocated(MB)",), numbers),
    }
    found = read_csv(path, fields)
    by_allocator = found.pop("component") == text.id("PTA")
    time = found.pop("time", np.full(len(by_allocator), -1))
    totals = {name: np.nan_to_num(total) * 2**20 for name, total in found.items()}
    return with_totals(allocations, by_allocator, time, **totals)


def with_totals(
    allocations: Allocations, by_allocator: np.ndarray, time: np.ndarray, **totals: np.ndarray
) -> tuple[Allocations, dict[str, int]]:
    """Give each allocation the totals recorded at its time, and return the peaks as fields of `Capture`.

    The file's components overlap. PyTorch's allocator is the one that compares with a GPU's figure.
    """
    chosen = by_allocator | ~by_allocator.any()
    if "allocated" in totals:
        rows = np.flatnonzero(chosen)[np.argsort(-totals["allocated"][chosen], kind="stable")]
        row = pick(rows, find(time[rows], allocations.time))
        allocated, reserved = (np.rint(totals[name].clip(0, 2**62)).astype(int) for name in ("allocated", "reserved"))
        allocations = replace(allocations, total=pick(allocated, row), reserved=pick(reserved, row, 0))
    highest = {f"peak_{name}_bytes": round(total[chosen].max(initial=0).item()) for name, total in totals.items()}
    return allocations, {name: peak for name, peak in highest.items() if peak}


def _interned(text: Interner[str]) -> Converter:
    return lambda cells: text.ids(["" if cell == "N/A" else cell for cell in cells])
