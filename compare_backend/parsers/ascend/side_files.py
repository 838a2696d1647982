"""Reads the JSON files of an Ascend export: profiler_info.json, profiler_metadata.json and communication.json."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.side_files.json_files import read_json

OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
TRANSPORTS = ("RDMA", "SDMA")


class RunInfo(Frozen):
    rank: int | None
    world_size: int | None
    options: dict[str, Any]
    group_roles: dict[str, str]


class CollectiveRecord(Frozen):
    name: str
    group: str
    start_us: float
    wait_ms: float
    transit_ms: float
    point_to_point: bool
    traffic: dict[str, tuple[float, float]]  # transport -> MB and ms


def read_run_info(output_folder: Path | None) -> RunInfo:
    """Read the rank, world size and options. Their files lie beside the output folder, or in it if it was flattened."""
    if output_folder is None:
        return RunInfo(None, None, {}, {})
    root = output_folder.absolute().parent if output_folder.absolute().name in OUTPUT_FOLDERS else output_folder
    infos = sorted(root.glob("profiler_info*.json"))
    info = read_json(infos[0]) if infos else None
    metadata = next(map(read_json, root.glob("profiler_metadata.json")), None)
    rank = None
    if len(infos) == 1:  # of several ranks in one folder, none speaks for this capture
        rank = _whole_number(_inside(info, "rank_id"))
        rank = _whole_number(infos[0].stem.removeprefix("profiler_info_")) if rank is None else rank
    level = _inside(info, "config", "experimental_config", "_profiler_level")
    return RunInfo(
        rank,
        _whole_number(_inside(metadata, "distributed_args", "world_size")),
        {"profiler_level": str(level)} if level else {},
        group_roles(_inside(metadata, "parallel_group_info")),
    )


def group_roles(groups: Any) -> dict[str, str]:
    roles = {group: _inside(entry, "group_name") for group, entry in _items(groups)}
    return {group: str(role) for group, role in roles.items() if role}


def read_collectives(path: Path) -> list[CollectiveRecord]:
    """Read the collectives of communication.json, in order of time."""
    return sorted(_collectives(path), key=lambda record: record.start_us)


def amount(value: Any, path: Path) -> float:
    """Read a time or a size from the file at `path`. An absent one is 0, and one that is no number is refused."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value or 0)):
            return number
    raise InputError(f"{path}: the time or size {str(value)[:40]!r} is not a number")


def bandwidths(records: list[CollectiveRecord]) -> dict[str, float]:
    """Return the mean GB/s of each transport, leaving out point-to-point messages."""
    megabytes: Counter[str] = Counter()
    milliseconds: Counter[str] = Counter()
    for record in records:
        for transport, (size, time) in () if record.point_to_point else record.traffic.items():
            megabytes.update({transport: size})
            milliseconds.update({transport: time})
    return {name: megabytes[name] / milliseconds[name] for name in TRANSPORTS if milliseconds[name] > 0}


def _collectives(path: Path) -> Iterator[CollectiveRecord]:
    def amounts(entry: Any, first: str, second: str) -> tuple[float, float]:
        return amount(_inside(entry, first), path), amount(_inside(entry, second), path)

    for _, kinds in _items(read_json(path)):
        for kind, operations in _items(kinds):
            for key, entry in _items(operations):
                if key.startswith("Total Op Info"):
                    continue
                links = _items(_inside(entry, "Communication Bandwidth Info"))
                traffic = {name: amounts(link, "Transit Size(MB)", "Transit Time(ms)") for name, link in links}
                times = _inside(entry, "Communication Time Info")
                wait, transit = amounts(times, "Wait Time(ms)", "Transit Time(ms)")
                start = amount(_inside(times, "Start Timestamp(us)"), path)
                name, _, group = key.partition("@")
                yield CollectiveRecord(name, group, start, wait, transit, kind != "collective", traffic)


def _items(value: Any) -> Iterable[tuple[str, Any]]:
    return value.items() if isinstance(value, dict) else ()


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _whole_number(value: Any) -> int | None:
    digits = str(value).strip().removesuffix(".0")
    return int(digits) if re.fullmatch("[0-9]{1,9}", digits) else None
