"""The last step of every parser: order the tables, find the steps, and flag what cannot be right."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from compare_backend.model.columns import Interner, extreme_by, inverse, pick
from compare_backend.model.trace import (
    Allocations,
    Capture,
    CollectiveTasks,
    DeviceWork,
    HostSpans,
    Kind,
    Role,
    Steps,
    Trace,
    map_text,
)
from compare_backend.parsers.host_roles import STEP_NAME, infer_annotations
from compare_backend.parsers.shapes import parse_dims

_CLOCK_SKEW_NS = 60 * 10**9
_LONGEST_NS = 24 * 3600 * 10**9  # an event with one end unstamped lasts since 1970, or since the machine started
_OVERRUN_NS = 1_000_000  # kernels on one stream really overlap by a few microseconds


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
    warnings: list[str] = field(default_factory=list)


def assemble(draft: Draft, capture: Capture, opening_order: np.ndarray | None = None) -> Trace:
    """`opening_order` breaks ties between host spans with equal times, where the format has a counter."""
    strings = draft.text.values()
    alphabetical = inverse(np.array(sorted(range(len(strings)), key=strings.__getitem__)))
    tasks, allocations = draft.tasks, draft.allocations
    warnings = draft.warnings + _impossible_durations(draft.host.end - draft.host.start, draft.work.duration)
    host = replace(draft.host, end=_possible_end(draft.host))
    work = replace(draft.work, end=_possible_end(draft.work), duration=_possible(draft.work.duration))

    # Ties go by text, never by place in the file.
    ties = [alphabetical[ids] for ids in (host.shapes, host.thread, host.name)]
    order = np.lexsort((*ties, *([] if opening_order is None else [opening_order]), host.role, -host.end, host.start))
    new_span = inverse(order)
    host = replace(host, forward=pick(new_span, host.forward)).take(order)
    if not draft.annotations_are_marked:
        host = replace(host, role=infer_annotations(host, strings))
    work = replace(work, launch=pick(new_span, work.launch))
    order = np.lexsort((work.launch, alphabetical[work.name], alphabetical[work.stream], work.end, work.start))
    work = work.take(order)
    tasks = replace(tasks, work=pick(inverse(order), tasks.work), end=_possible_end(tasks))
    tasks = tasks.take(np.lexsort((alphabetical[tasks.name], tasks.plane, tasks.end, tasks.start)))
    allocations = allocations.take(np.lexsort((allocations.release, allocations.size, allocations.time)))

    work = replace(work, mistimed=_mistimed(host, work))
    warnings += _suspect_work(work, strings)
    steps = draft.steps if len(draft.steps) else _steps(host, work, strings)
    capture = replace(capture, warnings=tuple(warnings))
    dims = {used: parse_dims(strings[used]) for used in np.union1d(host.shapes, work.shapes).tolist()}
    return Trace(capture, np.array(strings, object), host, work, tasks, allocations, steps, dims=dims)


def _possible(durations: np.ndarray) -> np.ndarray:
    return np.where((durations < 0) | (durations > _LONGEST_NS), 0, durations)


def _possible_end(spans: HostSpans | DeviceWork | CollectiveTasks) -> np.ndarray:
    return spans.start + _possible(spans.end - spans.start)


def _impossible_durations(*durations: np.ndarray) -> list[str]:
    counts = {
        "have a negative duration, or none,": sum(int((some < 0).sum()) for some in durations),
        "last longer than a day": sum(int((some > _LONGEST_NS).sum()) for some in durations),
    }
    return [f"{count:,} event(s) {fault} and count as zero" for fault, count in counts.items() if count]


def _mistimed(host: HostSpans, work: DeviceWork) -> np.ndarray:
    """Work stamped zero or long before everything else, as happens when the device's clock was not read."""
    if not len(work):
        return work.mistimed
    if len(host):
        return ((work.start == 0) & (host.start[0] > 0)) | (work.start < np.median(host.start[:9]) - _CLOCK_SKEW_NS)
    return (work.start == 0) & (np.median(work.start) > _CLOCK_SKEW_NS)


def _suspect_work(work: DeviceWork, strings: list[str]) -> list[str]:
    warnings = []
    if work.mistimed.any():
        warnings.append(
            f"{work.mistimed.sum():,} kernel(s) are stamped at time zero or long before the capture, such as "
            f"{strings[work.name[work.mistimed][0]][:60]}; their durations count, but not their place in time"
        )
    kernels = work.take((work.kind == Kind.COMPUTE) & ~work.mistimed & ~work.replayed & (work.stream > 0))
    kernels = kernels.take(np.argsort(kernels.stream, kind="stable"))
    overrun = np.where(kernels.stream[1:] == kernels.stream[:-1], kernels.end[:-1] - kernels.end[1:], 0)
    if (overrun > _OVERRUN_NS).any():
        worst = int(overrun.argmax())
        warnings.append(
            f"{(overrun > _OVERRUN_NS).sum():,} kernel(s) run far past the next one on their stream, so their duration "
            f"is suspect; the worst is {strings[kernels.name[worst]][:60]}, by {overrun[worst] / 1e6:,.1f} ms"
        )
    return warnings


def _steps(host: HostSpans, work: DeviceWork, strings: list[str]) -> Steps:
    """From the host's step markers, else from the step that the capture states for each kernel."""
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
