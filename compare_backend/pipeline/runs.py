"""What a path holds: one run or a job's ranks, each with a trace, tensors or an allocator snapshot."""

from __future__ import annotations

import re
from dataclasses import field, replace
from pathlib import Path

from compare_backend.accuracy.discovery import (
    holds_tensors,
    holds_tensors_below,
    numbered_dumps,
    tensor_ranks,
    unused_tensors,
)
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.parsers.folders.arranging import captures_by_rank
from compare_backend.parsers.folders.capture_names import rank_in_name
from compare_backend.parsers.folders.locate import find_sources
from compare_backend.parsers.folders.notices import CapturesUnused, TensorsOfOneRank, Unused
from compare_backend.parsers.folders.rank_numbers import rank_implied, rank_recorded
from compare_backend.parsers.side_files.snapshot_files import find_snapshots
from compare_backend.parsers.source import Source
from compare_backend.pipeline.saved.file import is_saved_profile, saved_ranks


class Run(Frozen):
    path: Path
    source: Source | None = None
    tensors: Path | None = None
    saved_rank: int | None = None  # if `path` is a saved profile, which of its ranks this is
    snapshot: Path | None = None  # of the allocator

    @property
    def has_timing(self) -> bool:
        return self.source is not None or self.saved_rank is not None

    @property
    def module_list(self) -> Path | None:
        """The modules.json of a run folder, whose trace may lie one folder down, as an NPU's does."""
        if self.source is None:
            return None
        folder = self.source.path if self.source.path.is_dir() else self.source.path.parent
        places = [folder, self.path, *([self.tensors, self.tensors.parent] if self.tensors else [])]
        return next((place / "modules.json" for place in places if (place / "modules.json").is_file()), None)

    @property
    def curves(self) -> Path | None:
        """The file of training curves. A lone trace file has none, since one beside it may be another run's."""
        of_rank = self.source and self.source.path.parent
        folders = (self.tensors, self.path, of_rank if of_rank and re.fullmatch(r"rank\d+", of_rank.name) else None)
        return next((file for folder in folders if folder and (file := folder / "curves.jsonl").is_file()), None)


class Job(Frozen):
    """The runs at one path, by rank. A single run's number means nothing until `numbered` has looked it up."""

    path: Path
    runs: dict[int, Run]
    warnings: list[Notice] = field(default_factory=list)


def find_job(path: Path, tensors_elsewhere: Path | None, step: int | None = None) -> Job:
    if is_saved_profile(path):
        return _saved_job(path, tensors_elsewhere and at_step(checked_dump(tensors_elsewhere), step))
    snapshots = find_snapshots(path)
    is_snapshot = path.is_file() and bool(snapshots)
    sources = [] if is_snapshot or (path.is_file() and holds_tensors(path)) else find_sources(path)
    # Checkpoints in the subfolders of a folder of traces are seldom what is meant.
    holds = holds_tensors if any(source.files for source in sources) else holds_tensors_below
    tensors = (
        checked_dump(tensors_elsewhere) if tensors_elsewhere else path if not is_snapshot and holds(path) else None
    )
    traces, warnings = captures_by_rank(path, sources, has_tensors=tensors == path)
    if not traces and not tensors and not snapshots:
        contents = "holds no profiler trace and no tensors" if any(path.iterdir()) else "is empty"
        raise InputError(f"{path}: the folder {contents}")
    if step is not None and not traces and not tensors:
        raise InputError(f"{path}: there is no step {step}; an allocator snapshot does not mark its steps")
    if tensors and step is not None and not traces and not numbered_dumps(tensors, "step"):
        raise InputError(f"{path}: there is no step {step}; its tensors are not split by step")
    runs, notices = _runs(path, traces, tensors and at_step(tensors, step), elsewhere=bool(tensors_elsewhere))
    if not tensors_elsewhere and step is None:
        notices += unused_tensors(path, (run.tensors for run in runs.values()))
    return _with_snapshots(Job(path, runs, warnings + notices), snapshots)


def _with_snapshots(job: Job, snapshots: dict[int | None, list[Path]]) -> Job:
    """Gives each rank its snapshot. One whose rank is in doubt, or that has a rival, is not used."""
    files = [file for own in snapshots.values() for file in own]
    is_all = not any(run.has_timing or run.tensors for run in job.runs.values())
    if len(files) == len(job.runs) == 1 and (is_all or None in snapshots):
        return replace(job, runs={rank: replace(run, snapshot=files[0]) for rank, run in job.runs.items()})
    own = {rank: found[0] for rank, found in snapshots.items() if rank is not None and len(found) == 1}
    if is_all and len(own) < len(files):
        names = ", ".join(str(file.relative_to(job.path)) for file in files[:3])
        raise InputError(f"{job.path}: holds {len(files)} snapshots that are not one for each rank ({names}); give one")
    if is_all:
        return replace(job, runs={rank: Run(file, snapshot=file) for rank, file in own.items()})
    ranks = dict(zip(job.runs, numbered(job).runs if own else job.runs, strict=True))
    runs = {rank: replace(run, snapshot=own.get(ranks[rank])) for rank, run in job.runs.items()}
    used = {run.snapshot for run in runs.values()}
    unused = tuple(str(file.relative_to(job.path)) for file in files if file not in used)
    notices = [CapturesUnused(str(job.path), unused, Unused.SNAPSHOT_IN_DOUBT)] if unused else []
    return Job(job.path, runs, [*job.warnings, *notices])


def _saved_job(path: Path, tensors: Path | None) -> Job:
    ranks, dumps = saved_ranks(path), tensor_ranks(tensors) if tensors else {}
    alone = next(iter(dumps.values()), tensors) if len(ranks) == 1 and len(dumps) <= 1 else None
    return Job(path, {rank: Run(path, None, dumps.get(rank, alone), rank) for rank in ranks})


def _runs(
    path: Path, traces: dict[int, Source], tensors: Path | None, elsewhere: bool
) -> tuple[dict[int, Run], list[Notice]]:
    dumps, notices = tensor_ranks(tensors) if tensors else {}, []
    if len(traces) <= 1 and len(dumps) <= 1:
        source = next(iter(traces.values()), None)
        dump = next(iter(dumps.values()), tensors) or (_own_tensors(source, set()) if source else None)
        return {0: Run(path, source, dump)}, []
    if len(traces) == 1:
        (source,) = traces.values()
        rank = rank_recorded(source)
        traces = {(rank_implied(source, path) or 0) if rank is None else rank: source}
    if tensors and not dumps:
        dumps, notices = {min(traces): tensors}, [TensorsOfOneRank(str(tensors), min(traces))]
    elif not elsewhere:
        dumps = _with_their_traces(dumps, traces)
    runs = {rank: Run(dump, None, dump) for rank, dump in dumps.items()}
    runs |= {rank: Run(source.path, source, dumps.get(rank)) for rank, source in traces.items()}
    return runs, [*notices]


def numbered(job: Job) -> Job:
    """Files a single run under its real rank. That can take a pass over the trace, so it is done only if needed."""
    if len(job.runs) > 1 or any(run.saved_rank is not None for run in job.runs.values()):
        return job
    (run,) = job.runs.values()
    source = run.source or Source(run.tensors or run.snapshot or run.path)
    ranks = (
        rank_recorded(run.source) if run.source else None,
        rank_in_name(Source(job.path), job.path) if job.path.name.startswith("rank") else None,  # not `lora_rank8`
        rank_implied(source, job.path) if source.path.is_relative_to(job.path) else None,
    )
    return replace(job, runs={next((rank for rank in ranks if rank is not None), 0): run})


def checked_dump(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not holds_tensors_below(path):
        raise InputError(f"{path}: holds no tensor files (.safetensors, .npy, .npz, .pt) and no msprobe dump")
    return path


def at_step(dump: Path, step: int | None) -> Path:
    """The chosen step of a dump that is split by step; any other dump as it is."""
    if step is None or not (steps := numbered_dumps(dump, "step")):
        return dump
    if step not in steps:
        raise InputError(f"{dump}: there is no step {step}; its steps are {', '.join(map(str, steps))}")
    return steps[step]


def _with_their_traces(dumps: dict[int, Path], traces: dict[int, Source]) -> dict[int, Path]:
    """Tensors in a trace's folder are of the trace's rank, whatever the folder is called."""
    folders = set(dumps.values())
    own = {rank: dump for rank, source in traces.items() if (dump := _own_tensors(source, folders))}
    taken = set(own.values())
    return {rank: dump for rank, dump in dumps.items() if dump not in taken} | own


def _own_tensors(source: Source, dumps: set[Path]) -> Path | None:
    if (source.path / "tensors").is_dir() and holds_tensors(source.path):
        return source.path
    return next((folder for folder in (source.path, *source.path.parents) if folder in dumps), None)
