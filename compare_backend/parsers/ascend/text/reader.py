"""Builds a `Trace` from an Ascend timeline, CSVs, or both. The timeline says what ran, and the CSVs describe it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from compare_backend.model.columns import Interner, inverse, pick
from compare_backend.model.trace import CollectiveTasks, DeviceWork, HostSpans, Kind, Trace
from compare_backend.parsers.ascend.finish import finish
from compare_backend.parsers.ascend.messages import record_of
from compare_backend.parsers.ascend.side_files import CollectiveRecord, read_collectives, read_run_info
from compare_backend.parsers.ascend.task_queue import TaskQueue
from compare_backend.parsers.ascend.text.csv_files import KernelRows, read_allocations, read_kernels, read_memory_record
from compare_backend.parsers.ascend.text.stated_totals import missing_from
from compare_backend.parsers.ascend.text.timeline import read_timeline
from compare_backend.parsers.chrome.reader import ChromeTrace
from compare_backend.parsers.finishing.assembly import Draft
from compare_backend.parsers.notices import ForeignCsvKernels, KernelsNotInCsv, KernelsNotInTimeline
from compare_backend.parsers.source import Source

_SAME_START_NS = 500  # old CSVs hold times rounded to a double
_SAME_DURATION_NS = 100
_NEIGHBOURS = 4
_DESCRIBED = (
    "type",
    "core",
    "shapes",
    "dtypes",
    "formats",
    "output_shapes",
    "reduced_float32",
    "step_number",
    "fused_compute",
)


def parse_text(source: Source, timeline: ChromeTrace | None) -> Trace:
    text = timeline.text if timeline else Interner("")
    listed = read_kernels(source.kernel_tables, text)
    if timeline:
        draft, queue = read_timeline(timeline, listed.work.name)
    else:
        draft, queue = Draft(text), TaskQueue(HostSpans.of(), HostSpans.of())
    counters = _join_kernel_rows(draft, listed)
    if path := _beside(source, "operator_memory.csv"):
        draft.allocations = read_allocations(path, draft.text)
    peaks: dict[str, int] = {}
    if path := _beside(source, "memory_record.csv"):
        draft.allocations, peaks = read_memory_record(path, draft.allocations)
    records = read_collectives(path) if (path := _beside(source, "communication.json")) else []
    if not timeline:
        _add_groups_and_waits(draft, records)
        if source.folder and (missing := missing_from(listed.work, text, source.folder)):
            draft.warnings.append(missing)
    return finish(
        draft,
        queue,
        counters,
        records,
        read_run_info(source.folder),
        path=str(source.path),
        device="Ascend NPU",
        **peaks,
    )


def _beside(source: Source, name: str) -> Path | None:
    return source.folder / name if source.folder and (source.folder / name).is_file() else None


def _join_kernel_rows(draft: Draft, listed: KernelRows) -> dict[str, np.ndarray]:
    """Add the CSV's details to the timeline's kernels, add those that only the CSV has, and return the counters."""
    work, rows = draft.work, listed.work
    found = _same_kernel(work, rows)
    row = inverse(found, len(work))
    details = {name: pick(getattr(rows, name), row, getattr(work, name)) for name in _DESCRIBED}
    kind = np.where(work.kind == Kind.COMMUNICATION, work.kind, pick(rows.kind, row, work.kind))
    unmatched = np.flatnonzero(inverse(row, len(rows)) < 0)
    # Where each file has kernels that the other lacks, they are the same ones, and must not count twice.
    doubled = np.isin(rows.kind[unmatched], kind[row < 0])
    extra = rows.take(unmatched[~doubled])
    if len(work):
        extra.stream[:] = 0  # the two files number devices differently
    if doubled.any():
        draft.warnings.append(ForeignCsvKernels(int(doubled.sum())))
    elif len(rows) and (unlisted := int(((row < 0) & (kind == Kind.COMPUTE)).sum())):
        draft.warnings.append(KernelsNotInCsv(unlisted))
    if len(work) and len(extra):
        draft.warnings.append(KernelsNotInTimeline(len(extra)))
    draft.work = DeviceWork.concat([replace(work, kind=kind, **details), extra])
    row = np.concatenate([row, unmatched[~doubled]])
    return {name: pick(values, row, np.nan) for name, values in listed.counters.items()}


def _same_kernel(work: DeviceWork, rows: DeviceWork) -> np.ndarray:
    """Find for each CSV row the timeline's kernel with the same start and name.

    MindSpore renames kernels, so the same start and duration will do.
    """
    best, least = np.full(len(rows), -1), np.full(len(rows), np.inf)
    order = np.argsort(work.start, kind="stable")
    near = np.searchsorted(work.start[order], rows.start)
    for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1) if len(work) else ():
        other = order[np.clip(near + offset, 0, len(work) - 1)]
        late, longer = np.abs(work.start[other] - rows.start), np.abs(work.duration[other] - rows.duration)
        renamed = work.name[other] != rows.name
        fits = (late <= _SAME_START_NS) & ~(renamed & ((longer > _SAME_DURATION_NS) | (work.kind[other] == Kind.COPY)))
        distance = np.where(fits, late + longer + renamed * 1e15, np.inf)
        best, least = np.where(distance < least, other, best), np.minimum(distance, least)
    return best


def _add_groups_and_waits(draft: Draft, records: list[CollectiveRecord]) -> None:
    """Take each collective's group and waiting time from communication.json, for an export without a timeline."""
    work, text = draft.work, draft.text
    rows = np.flatnonzero(work.kind == Kind.COMMUNICATION)
    record = record_of(draft, rows, records)
    work.group[rows] = pick(text.ids(record.group for record in records), record, 0)
    waited = pick(np.nan_to_num([record.wait_ms * 1e6 for record in records]), record, 0)
    waited = np.rint(np.clip(waited, 0, work.duration[rows])).astype(np.int64)
    start = work.start[rows]
    waits = CollectiveTasks.of(len(rows), start=start, end=start + waited, name=text.id("Wait"), work=rows, waits=True)
    draft.tasks = waits.take(waited > 0)
