"""What a path holds: one run or a job's ranks, each with a trace, tensors or both."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compare_backend.accuracy.discovery import holds_tensors, tensor_ranks
from compare_backend.model.errors import InputError
from compare_backend.parsers.locate import Source, find_sources
from compare_backend.parsers.rank_numbers import rank_in_name, rank_recorded

_NAMED_CAPTURES = 3


@dataclass(frozen=True)
class Run:
    path: Path
    source: Source | None = None
    tensors: Path | None = None

    @property
    def module_list(self) -> Path | None:
        """The modules.json of a run folder, whose trace may lie one folder down, as an NPU's does."""
        if self.source is None:
            return None
        folder = self.source.path if self.source.path.is_dir() else self.source.path.parent
        places = [folder, folder.parent] if folder.name.endswith("_ascend_pt") else [folder]
        places += [self.tensors, self.tensors.parent] if self.tensors else []
        return next((place / "modules.json" for place in places if (place / "modules.json").is_file()), None)


@dataclass(frozen=True)
class Job:
    """A single run is a job with one entry, under its rank or else 0."""

    path: Path
    runs: dict[int, Run]
    warnings: list[str] = field(default_factory=list)


def find_job(path: Path, tensors_elsewhere: Path | None) -> Job:
    sources = [] if path.is_file() and holds_tensors(path) else find_sources(path)
    tensors = checked_dump(tensors_elsewhere) if tensors_elsewhere else path if holds_tensors(path) else None
    if not sources and not tensors:
        contents = "holds no profiler trace and no tensors" if any(path.iterdir()) else "is empty"
        raise InputError(f"{path}: the folder {contents}")
    by_rank = tensor_ranks(tensors) if tensors else {}
    if not sources:
        return Job(
            path, {rank: Run(dump, None, dump) for rank, dump in by_rank.items()} or {0: Run(path, None, tensors)}
        )
    if len(sources) == 1:
        return _single(path, sources[0], tensors, by_rank)
    chosen, warnings = _by_rank(path, sources)
    if tensors and not by_rank:
        warnings.append(f"{tensors} is not split by rank, so its tensors count as rank {min(chosen)}'s")
        by_rank = {min(chosen): tensors}
    runs = {
        rank: Run(source.path, source, by_rank.get(rank) or _own_tensors(source)) for rank, source in chosen.items()
    }
    lacking = {rank: Run(dump, Source(dump, problem="its trace is missing"), dump) for rank, dump in by_rank.items()}
    return Job(path, ({} if tensors_elsewhere else lacking) | runs, warnings)


def checked_dump(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not holds_tensors(path):
        raise InputError(f"{path}: holds no tensor files (.safetensors, .npy, .npz, .pt) and no msprobe dump")
    return path


def _single(path: Path, source: Source, tensors: Path | None, by_rank: dict[int, Path]) -> Job:
    rank = rank_recorded(source) if len(by_rank) > 1 or source.path != path else None
    rank = (rank_in_name(source, path) or 0) if rank is None else rank
    if len(by_rank) > 1 and rank not in by_rank:
        raise InputError(f"{tensors}: has no tensors for rank {rank}, which the trace is of")
    return Job(path, {rank: Run(path, source, by_rank.get(rank) or tensors or _own_tensors(source))})


def _own_tensors(source: Source) -> Path | None:
    return source.path if (source.path / "tensors").is_dir() and holds_tensors(source.path) else None


def _by_rank(path: Path, sources: list[Source]) -> tuple[dict[int, Source], list[str]]:
    recorded, named = [rank_recorded(source) for source in sources], [rank_in_name(source, path) for source in sources]
    warnings = []
    if len(set(recorded)) == 1 and None not in named and len(set(named)) == len(named):
        recorded = named  # all record the same rank, as captures of a job that set none do
    captures: dict[Any, list[Source]] = defaultdict(list)
    for source, rank, by_name in zip(sources, recorded, named, strict=True):
        captures[by_name if rank is None else rank].append(source)
    unnumbered = captures.pop(None, [])
    if not captures and (workers := _workers(unnumbered)):
        return dict(enumerate(workers)), [f"{path}: the captures record no rank, so they are numbered by name"]
    if len(captures) < 2:
        names = ", ".join(source.path.name for source in sources[:_NAMED_CAPTURES])
        rest = ", ..." * (len(sources) > _NAMED_CAPTURES)
        raise InputError(
            f"{path}: holds {len(sources)} captures that are not different ranks ({names}{rest}); name one"
        )
    warnings += [f"{source.path} is left out: neither it nor its name tells its rank" for source in unnumbered]
    for rank, several in captures.items():
        several.sort(key=lambda source: (re.findall(r"\d{10,}", source.path.name), _natural(source)))
        if len(several) > 1:
            warnings.append(
                f"{path}: rank {rank} has {len(several)} captures; the last, {several[-1].path.name}, is used"
            )
    return {rank: several[-1] for rank, several in sorted(captures.items())}, warnings


def _workers(sources: list[Source]) -> list[Source]:
    """Captures named `<host>_<pid>.<time>` by one job: each by another process, all at about the same time."""
    found = [re.match(r"(.+_\d+)[._](\d{13,})", source.path.name) for source in sources]
    workers = {match[1]: match[2][: 8 if len(match[2]) != 17 else 12] for match in found if match}
    return sorted(sources, key=_natural) if len(workers) == len(sources) and len(set(workers.values())) == 1 else []


def _natural(source: Source) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(source.path))
