"""kernel_details.csv (msprof: op_summary_*.csv) and the memory files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compare_backend.model.columns import Interner, column, group
from compare_backend.model.errors import InputError
from compare_backend.model.trace import Allocations, DeviceWork, Kind, map_text
from compare_backend.parsers.ascend.csv_table import Converter, Field, identifiers, numbers, read_csv, timestamps
from compare_backend.parsers.ascend.device_tasks import fused_parts, is_collective
from compare_backend.parsers.chrome.events import track_name
from compare_backend.parsers.timestamps import nanoseconds


@dataclass(frozen=True)
class KernelRows(DeviceWork):
    mac_time: np.ndarray = column(np.float64)


def read_kernels(paths: Sequence[Path], text: Interner[str]) -> KernelRows:
    return KernelRows.concat([_kernels(path, text) for path in paths])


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
            "mac": Field(("mac_time(us)", "aic_mac_time(us)"), numbers),
            "load": Field(("aic_mte2_time(us)",), numbers),
            "vector": Field(("aiv_time(us)",), numbers),
        },
    )
    size = len(found["name"])
    if (found["start"] < 0).any():
        raise InputError(f"{path}: kernel number {int(np.argmax(found['start'] < 0)) + 1} has no start time")
    if size and not found["name"].any():
        raise InputError(f"{path}: the Name column is empty")
    found["stream"] = _streams(found.pop("device", np.zeros(size, int)), found.get("stream", np.full(size, -1)), text)
    counters: dict[str, np.ndarray] = {key: found.pop(key) * 1000 for key in ("mac", "load", "vector") if key in found}
    collective = np.isin(found.get("core", 0), text.ids(["HCCL", "COMMUNICATION"]))
    collective = collective | map_text(text.values(), found["name"], is_collective, bool)
    return KernelRows.of(
        size,
        end=found["start"] + found["duration"],
        kind=np.where(collective, Kind.COMMUNICATION, Kind.COMPUTE),
        task_type=found.get("core", 0),
        mac_time=counters.get("mac", np.nan),
        fused_compute=fused_parts(counters, size),
        **found,
    )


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


def read_peaks(path: Path) -> dict[str, int]:
    text = Interner("")
    fields = {
        "component": Field(("Component",), _interned(text), required=True),
        "reserved": Field(("Total Reserved(MB)",), numbers, required=True),
        "allocated": Field(("Total Allocated(MB)",), numbers),
    }
    found = read_csv(path, fields)
    by_allocator = found.pop("component") == text.id("PTA")
    return peaks(by_allocator, **{name: np.nan_to_num(total) * 2**20 for name, total in found.items()})


def peaks(by_allocator: np.ndarray, **totals: np.ndarray) -> dict[str, int]:
    """Fields of `Capture`. Components overlap; PyTorch's allocator is the one that compares with a GPU's figure."""
    chosen = by_allocator | ~by_allocator.any()
    highest = {f"peak_{name}_bytes": round(total[chosen].max(initial=0).item()) for name, total in totals.items()}
    return {name: peak for name, peak in highest.items() if peak}


def _interned(text: Interner[str]) -> Converter:
    return lambda cells: text.ids(["" if cell == "N/A" else cell for cell in cells])
