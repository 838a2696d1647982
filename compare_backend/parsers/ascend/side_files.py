"""profiler_info.json, profiler_metadata.json and communication.json."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare_backend.model.errors import InputError
from compare_backend.parsers.json_files import read_json

OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
TRANSPORTS = ("RDMA", "SDMA")


@dataclass(frozen=True)
class RunInfo:
    rank: int | None
    world_size: int | None
    options: dict[str, Any]
    group_roles: dict[str, str]


@dataclass(frozen=True)
class CollectiveRecord:
    name: str
    group: str
    wait_ms: float
    traffic: dict[str, tuple[float, float]]  # transport -> MB and ms; empty for point-to-point operations


def read_run_info(output_folder: Path | None) -> RunInfo:
    """The two files lie beside the output folder, or in it if someone flattened the capture."""
    root = output_folder.parent if output_folder and output_folder.name in OUTPUT_FOLDERS else output_folder
    info, metadata = (
        next(map(read_json, sorted(root.glob(pattern))), None) if root else None
        for pattern in ("profiler_info*.json", "profiler_metadata.json")
    )
    level = _inside(info, "config", "experimental_config", "_profiler_level")
    return RunInfo(
        _whole_number(_inside(info, "rank_id")),
        _whole_number(_inside(metadata, "distributed_args", "world_size")),
        {"profiler_level": str(level)} if level else {},
        group_roles(_inside(metadata, "parallel_group_info")),
    )


def group_roles(groups: Any) -> dict[str, str]:
    roles = {group: _inside(entry, "group_name") for group, entry in _items(groups)}
    return {group: str(role) for group, role in roles.items() if role}


def read_collectives(path: Path) -> list[CollectiveRecord]:
    try:
        return list(_collectives(read_json(path)))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: a time or size is not a number ({error})") from error


def bandwidths(traffic: Iterable[tuple[str, float, float]]) -> dict[str, float]:
    """GB/s from (transport, MB, ms)."""
    megabytes: Counter[str] = Counter()
    milliseconds: Counter[str] = Counter()
    for transport, size, time in traffic:
        megabytes.update({transport: size})
        milliseconds.update({transport: time})
    return {name: megabytes[name] / milliseconds[name] for name in TRANSPORTS if milliseconds[name] > 0}


def _collectives(steps: Any) -> Iterator[CollectiveRecord]:
    for _, kinds in _items(steps):
        for kind, operations in _items(kinds):
            for key, entry in _items(operations):
                if key.startswith("Total Op Info"):
                    continue
                links = _items(_inside(entry, "Communication Bandwidth Info")) if kind == "collective" else ()
                traffic = {
                    transport: (_number(link, "Transit Size(MB)"), _number(link, "Transit Time(ms)"))
                    for transport, link in links
                }
                name, _, group = key.partition("@")
                yield CollectiveRecord(name, group, _number(entry, "Communication Time Info", "Wait Time(ms)"), traffic)


def _items(value: Any) -> Iterable[tuple[str, Any]]:
    return value.items() if isinstance(value, dict) else ()


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(value: Any, *keys: str) -> float:
    return float(_inside(value, *keys) or 0)


def _whole_number(value: Any) -> int | None:
    digits = str(value).strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() else None
