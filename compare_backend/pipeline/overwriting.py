"""Keeps an output from replacing a run. A recording may have taken hours, and cannot be made again."""

from __future__ import annotations

from pathlib import Path

from compare_backend.accuracy.discovery import holds_tensors
from compare_backend.model.errors import InputError
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.side_files.snapshots import is_snapshot
from compare_backend.parsers.sqlite_file import is_database
from compare_backend.parsers.stand_ins import is_merged_timeline, is_nsight_report
from compare_backend.pipeline.saved.file import is_saved_profile

# Files that are no run alone, but are read with one: of a run folder, an Ascend capture, and an msprobe dump.
_PARTS_OF_RUN = (
    *("modules.json", "model_memory.json", "step_times.json", "curves.jsonl", ".recorded"),
    *("communication.json", "profiler_info*.json", "profiler_metadata.json"),
    *("memory_record.csv", "operator_memory.csv", "step_trace_time.csv"),
    *("construct.json", "stack.json"),
)


def check_replaceable(path: Path, by_profile: bool) -> None:
    """Refuse an output `path` that holds a run or a part of one. A saved profile may be replaced by another."""
    if not path.is_file() or not path.stat().st_size or is_merged_timeline(path):
        return
    if _is_capture(path) or _is_capture(path.resolve()) or (is_saved_profile(path) and not by_profile):
        raise InputError(f"{path}: holds a run, which an output would replace; choose another name for the output")


def _is_capture(path: Path) -> bool:
    if any(map(path.match, _PARTS_OF_RUN)) or holds_tensors(path) or is_database(path) or is_nsight_report(path):
        return True
    if is_snapshot(path):
        return True
    try:
        return any(reader.in_file(path) for reader in READERS.values())
    except InputError:  # a reader knew it for its own, and found fault with it
        return True
