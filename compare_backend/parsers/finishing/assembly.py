"""The last stage of every reader: sorts the tables, collects the marked steps, and flags times that cannot be right."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from compare_backend.model.columns import Interner, count_by, extreme_by, inverse, order_by, pick, used_ids
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.model.trace import (
    Allocations,
    Capture,
    CollectiveTasks,
    DeviceWork,
    Frames,
    HostSpans,
    Messages,
    Role,
    Steps,
    Trace,
    map_text,
)
from compare_backend.parsers.finishing.overlong_kernels import shorten_overlong
from compare_backend.parsers.names.host_activities import with_activities
from compare_backend.parsers.names.host_roles import STEP_NAME, infer_annotations
from compare_backend.parsers.notices import (
    Counts,
    EndlessDurations,
    MistimedKernels,
    NegativeDurations,
)
from compare_backend.parsers.shapes import MAX_INPUTS_BYTES, OVERSIZED_INPUTS, parse_dims, parse_dtypes, parse_scalars

Value = TypeVar("Value")

_CLOCK_SKEW_NS = 60 * 10**9
_LONGEST_NS = 24 * 3600 * 10**9  # an event with one end unstamped lasts since 1970, or since the machine started


@dataclass
class Draft:
    """A trace whose tables are still in the order of the file."""

    text: Interner[str]
    host: HostSpans = field(default_factory=HostSpans.of)
    work: DeviceWork = field(default_factory=DeviceWork.of)
    tasks: CollectiveTasks = field(default_factory=CollectiveTasks.of)
    allocations: Allocations = field(default_factory=Allocations.of)
    steps: Steps = field(default_factory=Steps.of)
    annotations_are_marked: bool = False
    warnings: list[Notice] = field(default_factory=list)
    messages: Messages = field(default_factory=Messages.of)
    frames: Frames = field(default_factory=Frames.of)


def assemble(draft: Draft, capture: Capture, opening_order: np.ndarray | None = None) -> Trace:
    """Turn a draft into a trace. If the format counts its calls, `opening_order` orders those with equal times."""
    strings = draft.text.values()
    alphabetical = inverse(np.array(sorted(range(len(strings)), key=strings.__getitem__)))
    tasks, allocations = draft.tasks, draft.allocations
    warnings = draft.warnings + _impossible_durations(draft.host.end - draft.host.start, draft.work.duration)
    host = replace(draft.host, end=_possible_end(draft.host))
    work = replace(draft.work, end=_possible_end(draft.work), duration=_possible(draft.work.duration))
    draft.host, draft.work = HostSpans.of(), DeviceWork.of()  # so that sorting frees the unsorted tables

    # Ties go by text, never by place in the file.
    ties = [alphabetical.take(ids) for ids in (host.name, host.thread, host.shapes)]
    order = order_by(host.start, -host.end, host.role, *([] if opening_order is None else [opening_order]), *ties)
    new_span = inverse(order)
    del ties
    host = replace(host, forward=pick(new_span, host.forward)).take(order)
    if not draft.annotations_are_marked:
        host = replace(host, role=infer_annotations(host, strings))
    host = with_activities(host, strings)
    # Kernels are told apart by these, so without them all would count as one.
    types, labels = (np.where(ids > 0, ids, work.name) for ids in (work.type, work.label))
    work = replace(work, launch=pick(new_span, work.launch), type=types, label=labels)
    del new_span
    order = order_by(work.start, work.end, alphabetical[work.stream], alphabetical[work.name], work.launch)
    work = work.take(order)
    tasks = replace(tasks, work=pick(inverse(order), tasks.work), end=_possible_end(tasks))
    tasks = tasks.take(order_by(tasks.start, tasks.end, tasks.plane, alphabetical[tasks.name]))
    allocations = allocations.take(order_by(allocations.time, allocations.size, allocations.release))

    work = replace(work, mistimed=_mistimed(host, work))
    if work.mistimed.any():
        warnings.append(MistimedKernels(int(work.mistimed.sum()), strings[work.name[work.mistimed][0]]))
    work, overlong = shorten_overlong(work, strings)
    warnings += overlong
    steps = draft.steps if len(draft.steps) else _steps(host, work, strings)
    if capture.platform == "CPU" and host.expects_work.any():  # it lost every kernel
        capture = replace(capture, platform="GPU", device="GPU", peak_reserved_bytes=0, peak_allocated_bytes=None)
    capture = replace(capture, warnings=tuple(warnings))

    def parsed(parse: Callable[[str], Value], *columns: np.ndarray) -> dict[int, Value]:
        used = {0, *used_ids(*columns).tolist()}
        if any(len(strings[text]) > 2 * MAX_INPUTS_BYTES for text in used):  # respelling adds spaces
            raise InputError(f"{capture.path}: {OVERSIZED_INPUTS}")
        return {text: parse(strings[text]) for text in used}

    return Trace(
        capture,
        np.array(strings, object),
        host,
        work,
        tasks,
        allocations,
        steps,
        dims=parsed(parse_dims, host.shapes, host.strides, work.shapes, work.output_shapes),
        dtypes=parsed(parse_dtypes, host.dtypes, work.dtypes),
        scalars=parsed(parse_scalars, host.scalars),
        messages=draft.messages,
        frames=replace(draft.frames, end=_possible_end(draft.frames)),
    )


def left_out(
    notice: Callable[[Counts, float], Notice], names: np.ndarray, durations: np.ndarray, strings: list[str]
) -> list[Notice]:
    """Make a warning that counts by name the events that a reader passed over, if there are any."""
    counts = count_by(names, 0)
    listed = tuple(sorted((strings[name], int(counts[name])) for name in np.flatnonzero(counts)))
    return [notice(listed, float((np.maximum(durations, 0) / 1e6).sum()))] if listed else []


def _possible(durations: np.ndarray) -> np.ndarray:
    return np.where((durations < 0) | (durations > _LONGEST_NS), 0, durations)


def _possible_end(spans: HostSpans | DeviceWork | CollectiveTasks | Frames) -> np.ndarray:
    return spans.start + _possible(spans.end - spans.start)


def _impossible_durations(*durations: np.ndarray) -> list[Notice]:
    negative = NegativeDurations(sum(int((some < 0).sum()) for some in durations))
    endless = EndlessDurations(sum(int((some > _LONGEST_NS).sum()) for some in durations))
    return [notice for notice in (negative, endless) if notice.count]


def _mistimed(host: HostSpans, work: DeviceWork) -> np.ndarray:
    """Flag work that is stamped zero or long before all else, as happens when the device's clock was not read."""
    if not len(work):
        return work.mistimed
    if len(host):
        return ((work.start == 0) & (host.start[0] > 0)) | (work.start < np.median(host.start[:9]) - _CLOCK_SKEW_NS)
    return (work.start == 0) & (np.median(work.start) > _CLOCK_SKEW_NS)


def _steps(host: HostSpans, work: DeviceWork, strings: list[str]) -> Steps:
    """Make steps from the host's markers or, without any, from the step that the capture states for each kernel."""
    markers = host.take(host.role == Role.STEP)
    if len(markers):
        number = map_text(strings, markers.name, lambda name: int(STEP_NAME.findall(name)[0]), np.int64)
        start, end = markers.start, markers.end
    else:
        stated = work.take((work.step_number >= 0) & ~work.mistimed)
        number, start, end = stated.step_number, stated.start, stated.end
    numbers, groups = np.unique(number, return_inverse=True)
    first = extreme_by(np.minimum, groups, start, len(numbers), 0)
    last = extreme_by(np.maximum, groups, end, len(numbers), 0)
    return Steps.of(len(numbers), number=numbers, start=first, end=last).take(np.argsort(first))
