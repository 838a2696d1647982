"""Reads from a capture's file name its rank, its process, its age and its serving stage."""

import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from compare_backend.model.trace import Phase
from compare_backend.parsers.source import Source

_RANK = re.compile(r"rank[-_]?(?:id[-_]?)?(\d{1,6})(?!\d)", re.IGNORECASE)
_HINTS = (
    re.compile(r"(?:_profiler|msmonitor_\d+_\d+)_(\d{1,6})\.db$"),
    re.compile(r"-TP-(\d{1,6})(?!\d)"),  # SGLang
    # Not before a process id or a date: there it is part of a host's name, as in `worker-3_1234.<time>`.
    re.compile(r"(?:worker|device)[-_]?(\d{1,6})(?!\d|_\d+[._]\d{13}|_\d{17})", re.IGNORECASE),
)
_COORDINATE = re.compile(r"(?<![a-z])(dp|pp|tp)[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)
_PROCESS_AND_TIME = re.compile(r"(.+_\d+)[._](\d{13,})")
_TIME = re.compile(r"\d{10,}(?:\.\d+)?")
# A number counts cycles only where a word says so: `bs16` and `bs32`, or `v1` and `v2`, are different runs.
_COUNTER = re.compile(
    r"((?:steps?|iter|iteration|cycle|trace|epoch)[-_]?)\d+(?:-\d+)?|\.\d+(?=\.sqlite)|\d{4}-\d\d-\d\d[-_T\d:]*",
    re.IGNORECASE,
)
_STEPS_DONE = re.compile(r"(?:steps?|iter|iteration|cycle|epoch)[-_]?(\d{1,9})(?!\d)", re.IGNORECASE)
_STAGE = re.compile(r"(?<![a-z])(decode|extend|prefill)(?![a-z])", re.IGNORECASE)
_ENGINE_STAGE = re.compile(r"-TP-\d+.*-(DECODE|EXTEND)\.")
_MERGED = re.compile(r"(?<![a-z])(merged?|combined)(?![a-z])", re.IGNORECASE)


def relative_name(source: Source, root: Path) -> str:
    """Return the name that messages use: an Ascend export's folder, or a lone trace's file."""
    path = source.path if source.is_export and source.path != root else source.file
    return name_below(root, path)


def name_below(root: Path, path: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix() if path != root else path.name


def says_rank(name: str) -> bool:
    return bool(_RANK.search(name))


def rank_in_name(source: Source, root: Path) -> int | None:
    """Return the rank in the outermost name below `root` that has one: `rank3/rank0.json` is rank 3."""
    file = source.database or (source.timelines[0] if source.timelines else source.path)
    names = file.relative_to(root).parts or (file.name,)
    matches = (pattern.findall(name) for pattern in (_RANK, *_HINTS) for name in names)
    return next((int(numbers[-1]) for numbers in matches if numbers), None)  # the last: `tp_rank1_rank5`


def coordinates(name: str) -> tuple[int, ...]:
    """Return a worker's place in data, pipeline and tensor parallelism, if a serving engine put it in the name."""
    places = {axis.lower(): int(number) for axis, number in _COORDINATE.findall(name)}
    return tuple(places.get(axis, 0) for axis in ("dp", "pp", "tp")) if places else ()


def process_and_time(name: str) -> tuple[str, float] | None:
    """Split a name like `<host>_<pid>.<time>` into the process and the time in seconds."""
    found = next(filter(None, map(_PROCESS_AND_TIME.match, reversed(name.split("/")))), None)
    return (found[1], _seconds(found[2])) if found else None


def written(name: str) -> float | None:
    """Return the time in the name, in seconds since 1970."""
    return next(map(_seconds, _TIME.findall(name)[-1:]), None)


def _seconds(stamp: str) -> float:
    """Read a time stamp. torch_npu writes the date to the millisecond, and PyTorch the time since 1970."""
    with suppress(ValueError):
        if re.fullmatch(r"20\d{15}", stamp):
            return datetime.strptime(stamp, "%Y%m%d%H%M%S%f").timestamp()
    return int(stamp[:10])


def counter(name: str) -> int | None:
    """Return how far the run had come, if the name says so, as `step_20` does and `trace_2` does not."""
    return next(map(int, _STEPS_DONE.findall(name)[-1:]), None)


def series(name: str) -> str:
    """Return the name without the times and counters that differ between the cycles of one process."""
    return _COUNTER.sub(r"\1", _TIME.sub("", name)).removesuffix(".gz")


def age(name: str) -> tuple[list[float], str]:
    """Return a key that sorts by the time in the name, then by the name.

    A file's own time changes when it is copied.
    """
    return [float(stamp) for stamp in _TIME.findall(name)[-1:]], natural(name)


def natural(name: str) -> str:
    """Return a key that sorts `rank2` before `rank10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def stages(names: list[str]) -> list[Phase]:
    """Tell from each name whether the capture is of prefill or of decode steps.

    SGLang's spelling always counts. Any other counts only where both stages occur, since it may be a run's title.
    """
    words = ["".join(_STAGE.findall(name)[-1:]).lower() for name in names]
    phases = [Phase.DECODE if word == "decode" else Phase.PREFILL if word else Phase.NONE for word in words]
    if {Phase.DECODE, Phase.PREFILL} <= set(phases):
        return phases
    return [phase if _ENGINE_STAGE.search(name) else Phase.NONE for name, phase in zip(names, phases, strict=True)]


def says_merged(name: str) -> bool:
    return bool(_MERGED.search(name))
