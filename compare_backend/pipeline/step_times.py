"""Finds the files of step times that belong to a run, or that make up a repeat on their own."""

from __future__ import annotations

from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.side_files.step_times import STEP_TIMES
from compare_backend.pipeline.runs import Run


def step_times_beside(run: Run, given: Path) -> Path | None:
    """Finds the nearest file of step times above the run's trace, within the folder that was given.

    A trace that was given as a lone file has none, since one beside it may be another run's.
    """
    if run.source is None:
        return None
    folders = (folder for folder in (run.source.path, *run.source.path.parents) if folder.is_relative_to(given))
    return next((folder / STEP_TIMES for folder in folders if (folder / STEP_TIMES).is_file()), None)


def holds_only_step_times(path: Path) -> bool:
    """Whether a repeat is a process that ran without the profiler."""
    if path.is_file():
        return path.name == STEP_TIMES
    if not any(path.glob(STEP_TIMES)) and not any(path.glob(f"rank*/{STEP_TIMES}")):
        return False
    return not any(file.name != STEP_TIMES and _could_be_trace(file) for file in path.rglob("*") if file.is_file())


def _could_be_trace(file: Path) -> bool:
    return "trace" in file.name or file.suffix in (".gz", ".db", ".sqlite", ".csv")


def of_rank(repeat: Path, rank: int) -> Path:
    """The step times of one rank in such a repeat."""
    for file in (repeat / f"rank{rank}" / STEP_TIMES, repeat / STEP_TIMES, repeat):
        if file.is_file():
            return file
    raise InputError(f"{repeat}: it holds no step times of rank {rank}")
