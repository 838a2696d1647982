"""One run's end-to-end time, split into computing, uncovered communication and free time, and each split further."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from compare_backend.beans.kernel_classes import KernelFamily, Keywords, classify
from compare_backend.model.columns import members, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Kind, Trace, Unit
from compare_backend.profiles.profile import Profile
from compare_backend.trees.busy import busy_times, intervals_of
from compare_backend.trees.tree import Tree

COMPUTING, UNCOVERED, FREE, END_TO_END = "Computing Time", "Uncovered Communication Time", "Free Time", "E2E Time"
OVERLAPPED = "Uncovered Communication Overlapped"

Path = tuple[str, ...]  # a row's label, after those of the rows that it is indented under


class TimeSlice(Frozen):
    """One run's figures in one row. `kernels` is None in a row that does not count them."""

    nanoseconds: int = 0
    kernels: int | None = None


def split_time(tree: Tree, profile: Profile, keywords: Keywords, group_labels: dict[str, str]) -> dict[Path, TimeSlice]:
    """Rows in reading order, each under its path of labels. Set-up and warm-up are left out, as in the verdict."""
    trace, work, judged = tree.trace, tree.trace.work, profile.steps.typical & (profile.steps.recording == 0)
    has_warm_up = profile.warm_up > 0 and profile.has_steps and not profile.cold_start
    counted = pick(judged, tree.work_step, False) if has_warm_up else np.ones(len(work), bool)
    busy = busy_times(work.take(counted))
    bounding = intervals_of(work, ~work.peripheral)
    span = max(int(bounding.end[-1]), trace.busy_until or 0) - int(bounding.start[0]) if len(bounding.start) else 0
    span = int(profile.steps.duration[judged].sum()) if has_warm_up else span
    free = span - busy.computing.length - busy.exposed.length
    copying = intervals_of(work, counted & (work.kind == Kind.COPY)) - busy.computing - busy.exposed
    if span and not has_warm_up:
        copying &= Intervals(bounding.start[:1], bounding.start[:1] + span)
    copied = min(copying.length, free)
    return {
        **dict(_computing(tree, counted, keywords, busy.computing.length)),
        (UNCOVERED,): TimeSlice(busy.exposed.length),
        **dict(_groups(trace, busy.exposed, group_labels)),
        (FREE,): TimeSlice(free),
        (FREE, "SDMA"): TimeSlice(copied),
        (FREE, "Free"): TimeSlice(free - copied),
        (END_TO_END,): TimeSlice(span),
    }


def _computing(tree: Tree, counted: np.ndarray, keywords: Keywords, busy: int) -> Iterator[tuple[Path, TimeSlice]]:
    """Yield the rows of Computing Time, by class of kernel."""
    work, classes = tree.trace.work, classify(tree, keywords)
    computes = counted & (work.kind == Kind.COMPUTE)
    cube, vector = classes.unit == Unit.MATRIX, classes.unit == Unit.VECTOR

    def share(chosen: np.ndarray) -> TimeSlice:
        return TimeSlice(int(work.duration[computes & chosen].sum()), int((computes & chosen).sum()))

    def of(family: KernelFamily) -> np.ndarray:
        return classes.family == family

    yield (COMPUTING,), TimeSlice(busy, int(computes.sum()))
    fused = np.flatnonzero(computes & of(KernelFamily.FUSED_COLLECTIVE))
    for name, rows in sorted((tree.trace.text[name], fused[rows]) for name, rows in members(work.type[fused])):
        yield (COMPUTING, name), TimeSlice(int(work.duration[rows].sum()), len(rows))
        yield (COMPUTING, name, "Computing"), TimeSlice(int(work.fused_compute[rows].sum()))
        yield (COMPUTING, name, "Communication"), TimeSlice(int(work.fused_communication[rows].sum()))
    for label, chosen in {
        "Flash Attention (Forward)": of(KernelFamily.ATTENTION) & ~classes.backward,
        "Flash Attention (Backward)": of(KernelFamily.ATTENTION) & classes.backward,
        "Conv (Forward)": of(KernelFamily.CONV) & ~classes.backward,
        "Conv (Backward)": of(KernelFamily.CONV) & classes.backward,
        "Matmul": of(KernelFamily.MATMUL),
    }.items():
        yield (COMPUTING, label), share(chosen)
        yield (COMPUTING, label, f"{label} (Cube)"), share(chosen & cube)
        yield (COMPUTING, label, f"{label} (Vector)"), share(chosen & ~cube)
    rest = of(KernelFamily.NONE)
    yield (COMPUTING, "Page Attention"), share(of(KernelFamily.PAGED_ATTENTION))
    yield (COMPUTING, "Vector"), share(rest & vector)
    yield (COMPUTING, "Vector", "Vector (Trans)"), share(rest & vector & classes.transforms)
    yield (COMPUTING, "Vector", "Vector (No Trans)"), share(rest & vector & ~classes.transforms)
    yield (COMPUTING, "Cube"), share(rest & cube)
    yield (COMPUTING, "SDMA (Tensor Move)"), share(of(KernelFamily.TENSOR_MOVE))
    yield (COMPUTING, "Other"), TimeSlice(max(busy - share(~rest | cube | vector).nanoseconds, 0))


def _groups(trace: Trace, exposed: Intervals, labels: dict[str, str]) -> Iterator[tuple[Path, TimeSlice]]:
    """Yield each process group's communication that no computing covers, and then where two groups overlap."""
    work, uncovered = trace.work, {}
    for name, label in labels.items():
        in_group = (work.kind == Kind.COMMUNICATION) & trace.map_text(work.group, name.__eq__, bool)
        uncovered[label] = intervals_of(work, in_group) & exposed
        yield (UNCOVERED, label), TimeSlice(uncovered[label].length)
        tasks = trace.tasks.take(pick(in_group, trace.tasks.work, False))
        if len(tasks):  # without tasks, waiting cannot be told from transmitting
            waits, moves = (Intervals.union(tasks.start[rows], tasks.end[rows]) for rows in (tasks.waits, ~tasks.waits))
            waited = ((waits - moves) & uncovered[label]).length
            yield (UNCOVERED, label, "Wait"), TimeSlice(waited)
            yield (UNCOVERED, label, "Transmit"), TimeSlice(uncovered[label].length - waited)
    overlaps = {f"{a} & {b}": (uncovered[a] & uncovered[b]).length for a, b in combinations(sorted(uncovered), 2)}
    yield (UNCOVERED, OVERLAPPED), TimeSlice(sum(overlaps.values()))
    yield from (((UNCOVERED, OVERLAPPED, label), TimeSlice(length)) for label, length in overlaps.items())
