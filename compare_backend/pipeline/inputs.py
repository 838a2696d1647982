"""Finds everything that a comparison will read, and refuses what cannot be compared, before any trace is decoded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from compare_backend.accuracy.discovery import tensor_ranks
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both
from compare_backend.parsers.source import Source
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Job, at_step, checked_dump
from compare_backend.pipeline.sides import SideFiles, SideInputs, find_side


class Inputs(Frozen):
    sides: Sequence[SideInputs]  # one, if a run is looked at alone
    options: Options
    golden: Path | None  # the reference of the three-way check
    golden_ranks: dict[int, Path]

    @property
    def jobs(self) -> Both[Job]:
        return self.sides[0].job, self.sides[-1].job

    @property
    def only_ranks(self) -> Both[int] | None:
        """The rank of each side that is compared, or None if all ranks of a job are."""
        is_job = self.options.rank is None and any(len(job.runs) > 1 for job in self.jobs)
        return None if is_job else _chosen_ranks(self.jobs, self.options.rank)

    @property
    def first_sources(self) -> list[Source]:
        """The captures that this process will read first. The ranks of a job are read by workers instead."""
        runs = [side.job.runs[rank] for side, rank in zip(self.sides, self.only_ranks or (), strict=False)]
        return [run.source for run in runs if run.source] if all(run.has_timing for run in runs) else []

    def files(self, ranks: Both[int]) -> tuple[SideFiles, ...]:
        return tuple(side.files(rank) for side, rank in zip(self.sides, ranks, strict=False))

    def golden_of(self, rank: int) -> Path | None:
        if len(self.golden_ranks) > 1 and rank not in self.golden_ranks:
            raise InputError(f"{self.golden}: has no tensors for rank {rank}; {_it_holds(self.golden_ranks)}")
        return self.golden_ranks.get(rank, self.golden)


def find_inputs(paths: Sequence[Path], options: Options, remote: bool) -> Inputs:
    """`paths` are the base and the comparison, or one run. `remote` says that workers may be on other machines."""

    def reachable(path: Path) -> Path:
        return path.absolute() if remote else path  # a worker elsewhere has another working folder

    if len(paths) > 1 and paths[0].resolve() != paths[1].resolve():
        bases = {path.resolve() for path in (paths[0], *options.base_repeats)}
        if shared := [path for path in (paths[1], *options.comparison_repeats) if path.resolve() in bases]:
            raise InputError(f"{shared[0]}: is given for both sides, which would hide any change")
    sides = [find_side(path, side, options, reachable) for side, path in enumerate(paths)]
    if len(sides) == 1 and not any(run.has_timing for run in sides[0].job.runs.values()):
        if not any(run.snapshot for run in sides[0].job.runs.values()):
            raise InputError(f"{paths[0]}: holds only tensors, which take a second run to compare them with")
        if options.save:
            raise InputError(f"{paths[0]}: --save needs a trace; keep the snapshot itself as the baseline")
    golden = options.golden_tensors and at_step(checked_dump(reachable(options.golden_tensors)), options.base_step)
    golden_ranks = tensor_ranks(golden) if golden else {}
    several = any(len(side.job.runs) > 1 for side in sides)
    if several or options.rank is not None or len(golden_ranks) > 1 or len(sides) == 1:
        sides = [side.numbered() for side in sides]
    return Inputs(sides, options, golden, golden_ranks)


def _chosen_ranks(jobs: Both[Job], chosen: int | None) -> Both[int]:
    """A single run is compared whatever its rank, unless neither run has the chosen one."""
    lacking = [job for job in jobs if chosen is not None and chosen not in job.runs]
    for job in sorted(lacking, key=lambda job: -len(job.runs)):
        if len(job.runs) > 1 or len(lacking) == 2:
            raise InputError(f"{job.path}: there is no rank {chosen}; {_it_holds(job.runs)}")
    base, comparison = (chosen if chosen in job.runs else min(job.runs) for job in jobs)
    return base, comparison


def _it_holds(ranks: Iterable[int]) -> str:
    from compare_backend.report.words.figures import name_ranks  # late, as it brings in all the later stages

    return f"it holds {name_ranks(ranks)}"
