"""Adds memory to a rank's outcome, from its traces or from its allocator snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from compare_backend.findings.memory.change import compare_memory
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sides import Both, both
from compare_backend.parsers.snapshots import read_snapshot
from compare_backend.pipeline.reading import SideFiles
from compare_backend.profiles.memory.of_snapshot import memory_in_snapshot
from compare_backend.profiles.memory.of_trace import memory_of
from compare_backend.profiles.memory.tables import MemoryUse
from compare_backend.profiles.module_pairs import ModulePairs
from compare_backend.profiles.profile import Profile


def read_snapshots(sides: Sequence[SideFiles]) -> Both[list[MemoryUse]]:
    """Those of each side's recordings. One run alone is read once and stands on both sides."""
    read = [
        [memory_in_snapshot(read_snapshot(run.snapshot)) for run in (side.run, *side.repeats) if run.snapshot]
        for side in sides
    ]
    return read[0], read[-1]


def with_peak_memory(
    outcome: Outcome,
    recordings: Both[Sequence[Profile]],
    snapshots: Both[list[MemoryUse]],
    modules: ModulePairs | None,
) -> Outcome:
    """Traces know modules, so they lead where both sides have their memory. Like is compared with like if it can be."""
    traced = both(lambda side: [use for use in map(memory_of, recordings[side]) if use])
    leading = traced if all(traced) else snapshots if all(snapshots) else both(lambda s: traced[s] or snapshots[s])
    change = compare_memory(leading, both(lambda side: _module_names(modules, side)))
    if change is None:
        return outcome
    return replace(
        outcome,
        runs=both(lambda side: replace(outcome.runs[side], peak_memory=change.peaks[side])),
        memory=change,
        snapshots=compare_memory(snapshots) if all(traced) else None,
    )


def _module_names(modules: ModulePairs | None, side: int) -> dict[str, str]:
    """The name that each of a side's module frames has in both runs, even if an added module renumbered it."""
    if modules is None:
        return {}
    return {
        modules.frames[side][row]: modules.name(row) for row in range(len(modules)) if modules.modules[side][row] > 0
    }
