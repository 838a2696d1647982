"""Decides which captures are profiler cycles of one process, and which processes are the ranks of one job."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from compare_backend.parsers.folders.capture_names import age, counter, process_and_time, relative_name, series, written
from compare_backend.parsers.folders.rank_numbers import DAMAGE
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.source import Source
from compare_backend.parsers.timelines import clock, first_step, is_damaged, window

_ONE_JOB_SECONDS = 60
_LONGEST_STEP_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 3600  # between two cycles; a pause is an evaluation or a checkpoint

Cycles = list[Source]
"""What one process recorded of one rank and stage, oldest first."""


def processes_of(root: Path, sources: list[Source]) -> list[Cycles]:
    """Group the captures into runs of one process.

    Its cycles share a process id, and their names differ only in a time or a counter. A damaged file goes with the
    cycles that it is named like, so that its damage is reported.
    """
    if len(sources) == 1:
        return [sources]
    names = {source: relative_name(source, root) for source in sources}
    known = {source: _process(source, name) for source, name in names.items() if not is_damaged(source)}
    of_series = {series(names[source]): process for source, process in known.items()}
    processes = defaultdict(list)
    for source in sorted(sources, key=lambda source: age(names[source])):
        named_like = series(names[source])
        processes[named_like, known.get(source) or of_series.get(named_like, source)].append(source)
    return [run for cycles in processes.values() for run in _runs(cycles, names)]


def are_one_job(root: Path, processes: list[Cycles]) -> bool:
    """Whether all are named `<host>_<pid>.<time>`, by different processes that ran at about the same time."""
    times = dict(filter(None, (process_and_time(relative_name(cycles[0], root)) for cycles in processes)))
    if len(times) < len(processes) or max(times.values()) - min(times.values()) > _ONE_JOB_SECONDS:
        return False
    if len({process.rpartition("_")[0] for process in times}) > 1:  # two hosts have two clocks
        return True
    windows = sorted(filter(None, (window(cycles[0]) for cycles in processes)))
    return len(windows) < 2 or any(start <= end for (_, end), (start, _) in pairwise(windows))


def _process(source: Source, name: str) -> object:
    """Identify the process by the file's content, else by its name. Failing both, the capture stands alone."""
    with suppress(*DAMAGE):
        if process := READERS[source.reader].process(source):
            return process
    named = process_and_time(name)
    return named[0] if named else source


def _runs(cycles: Cycles, names: dict[Source, str]) -> list[Cycles]:
    """Split captures of one process id where their clocks or steps do not go on.

    In a container or a notebook, every run has the same id.
    """
    runs = [cycles[:1]]
    for earlier, later in pairwise(cycles):
        if not _goes_on(earlier, later, names):
            runs.append([])
        runs[-1].append(later)
    return runs


def _goes_on(earlier: Source, later: Source, names: dict[Source, str]) -> bool:
    """Whether `later` is a further cycle of the run that wrote `earlier`."""
    if is_damaged(earlier) or is_damaged(later):
        return True
    gaps = _difference(clock(earlier), clock(later)), _difference(written(names[earlier]), written(names[later]))
    seconds = max(abs(gap or 0) for gap in gaps)
    steps = _difference(counter(names[earlier]), counter(names[later])) or _difference(
        first_step(earlier), first_step(later)
    )
    if steps is None:
        return seconds <= _ONE_JOB_SECONDS
    in_order = (gaps[0] or 0) >= -_ONE_JOB_SECONDS
    return steps > 0 and in_order and seconds <= _LONGEST_PAUSE_SECONDS + steps * _LONGEST_STEP_SECONDS


def _difference(earlier: float | None, later: float | None) -> float | None:
    return None if earlier is None or later is None else later - earlier
