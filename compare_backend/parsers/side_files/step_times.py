"""Reads a run folder's `step_times.json`, which holds the times of steps that ran without the profiler."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec

from compare_backend.model.errors import InputError
from compare_backend.model.unprofiled import UnprofiledSteps
from compare_backend.parsers.side_files.json_files import read_json

STEP_TIMES = "step_times.json"
_FORMAT_VERSION = 2
_Nanoseconds = Annotated[float, msgspec.Meta(ge=0, lt=2.0**62)]


class _Version(msgspec.Struct):
    format_version: int


class _File(_Version):
    step_ns: list[_Nanoseconds]
    warm_up_ns: _Nanoseconds = 0
    round: str | None = None
    settings: dict[str, str | int | float | bool | None] = {}


def read_step_times(path: Path) -> UnprofiledSteps:
    document = read_json(path)
    try:
        if (version := msgspec.convert(document, _Version).format_version) > _FORMAT_VERSION:
            raise InputError(f"{path}: it is of the newer format {version}; upgrade msprof-compare")
        file = msgspec.convert(document, _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a list of step times ({error})") from error
    settings = {name: str(value) for name, value in file.settings.items()}
    return UnprofiledSteps(tuple(map(round, file.step_ns)), round(file.warm_up_ns), file.round, settings)
