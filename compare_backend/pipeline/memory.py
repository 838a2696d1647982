"""Adds memory to a rank's outcome, from its traces or from its allocator snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from compare_backend.findings.memory.change import compare_memory
from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.parsers.folders.notices import UnreadableUnused
from compare_backend.parsers.side_files.snapshots import read_snapshot
from compare_backend.pipeline.reading import read_sides
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.saved.file import Recorded
from compare_backend.pipeline.sides import SideFiles
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.profiles.memory.of_snapshot import memory_in_snapshot
from compare_backend.profiles.memory.of_trace import memory_of
from compare_backend.profiles.memory.tables import MemoryUse
from compare_backend.profiles.pairing.module_pairs import ModulePairs


class RecordedMemory(Frozen):
    """The memory of each side's recordings. One run alone stands on both sides."""

    traced: Both[list[MemoryUse]]
    snapshots: Both[list[MemoryUse]]
    warnings: list[Notice]


def read_memory(sides: Sequence[SideFiles], recorded: Both[Recorded] | None, loader: TraceLoader) -> RecordedMemory:
    """Collects each side's memory use from its traces and snapshots.

    `recorded` is None unless both sides have a trace. If one side has only a snapshot, the other's trace is read here.
    """
    warnings: list[Notice] = []
    snapshots = [[use for run in (side.run, *side.repeats) if (use := _snapshot(run, warnings))] for side in sides]

    def traced(side: int) -> list[MemoryUse]:
        if recorded:
            return list(filter(None, map(memory_of, recorded[side].profiles)))
        if len(sides) == 1 or snapshots[side] or not (snapshots[1 - side] and sides[side].run.has_timing):
            return []
        return list(filter(None, map(memory_of, read_sides([sides[side]], [None], loader)[0][0].profiles)))

    memory = RecordedMemory(both(traced), (snapshots[0], snapshots[-1]), warnings)
    if not recorded and not all(side.run.tensors for side in sides):
        for side, files in enumerate(sides):
            if not (memory.traced[side] or snapshots[side]):
                lack = "holds no memory records to set against a snapshot; record with profile_memory=True"
                raise InputError(f"{files.run.path}: {lack}")
    return memory


def _snapshot(run: Run, warnings: list[Notice]) -> MemoryUse | None:
    """Reads a run's snapshot. If it is damaged and the run also has a trace, that is only a warning."""
    try:
        return memory_in_snapshot(read_snapshot(run.snapshot)) if run.snapshot else None
    except InputError as error:
        if not (run.snapshot and run.has_timing):
            raise
        problem = str(error).removeprefix(f"{run.snapshot}: ")
        warnings.append(UnreadableUnused(str(run.snapshot.parent), run.snapshot.name, problem, 0))
        return None


def with_peak_memory(outcome: Outcome, memory: RecordedMemory, modules: ModulePairs | None) -> Outcome:
    """Adds the comparison of peak memory. Traces are preferred to snapshots, since only they know modules."""
    traced, snapshots = memory.traced, memory.snapshots
    leading = traced if all(traced) else both(lambda side: snapshots[side] or traced[side])
    change = compare_memory(leading, both(lambda side: _module_names(modules, side)))
    return replace(
        outcome,
        runs=both(lambda side: replace(outcome.runs[side], peak_memory=change.peaks[side] if change else None)),
        warnings=[*outcome.warnings, *memory.warnings],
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
