"""Findings on gaps in which the device waits for the host.

Host-bound time differs by a third between identical runs, so the total proves nothing. A finding needs one gap that,
in every step, is three times the other run's at that place and a quarter of a step longer.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.changes import Changes, StepSamples
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.modules import SHEET
from compare_backend.findings.reasons import short_name
from compare_backend.findings.step_times import step_windows
from compare_backend.model.columns import extreme_by, inverse, pick
from compare_backend.model.intervals import Intervals
from compare_backend.model.nesting import self_durations
from compare_backend.model.trace import Role
from compare_backend.trees.busy import intervals_of
from compare_backend.trees.modules import NO_MODULE, NO_MODULE_NAME
from compare_backend.trees.pair import SIDES, both
from compare_backend.trees.tree import Tree

_TIMES_LONGER = 3
_SHARE_OF_STEP = 0.25
_SHARE_OF_CPU_STEP = 0.02  # with no queue to run ahead of, a CPU's gaps are short and steady


@dataclass(frozen=True)
class _Gaps:
    sample: np.ndarray
    start: np.ndarray
    end: np.ndarray


def idle_findings(samples: StepSamples, by_module: bool, accuracy: AccuracyJoin) -> Iterator[Finding]:
    pair, on_cpu = samples.pair, samples.on_cpu
    windows = both(lambda side: step_windows(pair[side]))
    share = _SHARE_OF_CPU_STEP if on_cpu else _SHARE_OF_STEP
    margins = both(lambda side: share * float(np.median(windows[side].end - windows[side].start)))
    gaps = both(lambda side: _long_gaps(pair[side], windows[side], min(margins) / _TIMES_LONGER))
    size = len(pair.module_pairs) if by_module else 1

    def places(side: int) -> np.ndarray:
        if not by_module:
            return np.zeros(len(gaps[side].start), np.int64)
        return pair.module_pairs.rows[side][_busiest_modules(pair[side], gaps[side])]

    def longest(side: int) -> np.ndarray:
        steps, lengths = len(windows[side].start), gaps[side].end - gaps[side].start
        return extreme_by(np.maximum, gaps[side].sample * size + place[side], lengths, steps * size, 0).reshape(
            -1, size
        )

    place = both(places)
    tables = both(longest)
    for side in SIDES:
        quiet, shortest = np.median(tables[1 - side], axis=0), tables[side].min(axis=0)
        if by_module:  # at a module that the other run lacks, its gap may only lie elsewhere
            quiet[pair.module_pairs.modules[1 - side] < 0] = np.median(tables[1 - side].max(axis=1))
        for row in np.flatnonzero((shortest > _TIMES_LONGER * quiet) & (shortest - quiet > margins[1 - side])).tolist():
            changes = Changes(tables, samples.floors, samples.step_time).summed([row])
            example = int(np.argmax((gaps[side].end - gaps[side].start) * (place[side] == row)))
            before, after = _neighbours(pair[side], int(gaps[side].start[example]), int(gaps[side].end[example]))
            verb = "waits" if side else "no longer waits"
            waiting = f"the CPU {verb} for Python" if on_cpu else f"the device {verb} for the host"
            reason = f"in every step {waiting} between {before} and {after}"
            name = pair.module_name(row) if by_module else NO_MODULE_NAME
            link = None if name == NO_MODULE_NAME else Link(SHEET, "Module", name)
            verdict = accuracy.verdict([row]) if link else "unknown"
            yield changes.finding(
                "idle",
                name if link else f"before {after}",
                "slower" if side else "faster",
                reason,
                link,
                "unknown" if verdict == "origin" else verdict,  # the module's own finding reports an origin
            )


def _long_gaps(tree: Tree, windows: Intervals, shortest: float) -> _Gaps:
    work = tree.trace.work
    gaps = intervals_of(work, np.ones(len(work), bool)).gaps(int(windows.start[0]), int(windows.end[-1]))
    long = gaps.end - gaps.start > shortest
    pieces = [
        (sample, max(start, windows.start[sample]), min(end, windows.end[sample]))
        for start, end in zip(gaps.start[long].tolist(), gaps.end[long].tolist(), strict=True)
        for sample in range(np.searchsorted(windows.end, start, "right"), np.searchsorted(windows.start, end))
    ]
    return _Gaps(*np.array(pieces, np.int64).reshape(-1, 3).T)


def _busiest_modules(tree: Tree, gaps: _Gaps) -> np.ndarray:
    """For each gap, the module in whose own code the host spent most of it."""
    host, calls = tree.trace.host, tree.calls
    start, end = host.start[calls], host.end[calls]
    parent = pick(inverse(calls, len(host)), pick(tree.call, tree.parent[calls]))
    firsts, lasts = np.searchsorted(np.maximum.accumulate(end), gaps.start), np.searchsorted(start, gaps.end)
    modules = np.full(len(gaps.start), NO_MODULE)
    for gap, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist(), strict=True)):
        clipped = [np.clip(times[first:last], gaps.start[gap], gaps.end[gap]) for times in (start, end)]
        own = self_durations(clipped[0], clipped[1], np.maximum(parent[first:last] - first, -1))
        spent = np.bincount(tree.module[calls[first:last]], own, 1)
        spent[NO_MODULE] = gaps.end[gap] - gaps.start[gap] - own.sum()
        modules[gap] = spent.argmax()
    return modules


def _neighbours(tree: Tree, start: int, end: int) -> tuple[str, str]:
    """The operators, or else kernels, on either side of a gap."""
    trace, work = tree.trace, tree.trace.work

    def name(rows: np.ndarray, otherwise: str) -> str:
        if not len(rows):
            return otherwise
        call = tree.module_operators.of_work[rows[0]]
        by_operator = call >= 0 and trace.host.role[call] < Role.RUNTIME
        return short_name(trace.text[trace.host.name[call] if by_operator else work.type[rows[0]]])

    before, after = np.flatnonzero(work.end == start), np.flatnonzero(work.start == end)
    return name(before, "the step's start"), name(after, "the step's end")
