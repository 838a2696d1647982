"""Everything that was given for one side: the run or job, its repeats, and its module source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Job, Run, find_job, numbered
from compare_backend.pipeline.step_times import holds_only_step_times, of_rank, step_times_beside


class SideFiles(Frozen):
    """What one side has of one rank."""

    run: Run
    repeats: tuple[Run, ...] = ()
    module_source: Run | None = None
    step: int | None = None
    step_times: tuple[Path, ...] = ()  # of the run and of its repeats


class SideInputs(Frozen):
    job: Job
    repeats: list[Job]
    module_source: Job | None
    step: int | None
    warnings: list[Notice]
    timed_only: list[Path]  # repeats that hold step times and no trace

    def numbered(self) -> SideInputs:
        return replace(self, job=numbered(self.job))

    def files(self, rank: int) -> SideFiles:
        run = self.job.runs[rank]
        repeats = tuple(self._repeat_of(rank, repeat) for repeat in self.repeats)
        folders = [job.path for job in (self.job, *self.repeats)]
        files = [*map(step_times_beside, (run, *repeats), folders), *(of_rank(one, rank) for one in self.timed_only)]
        step_times = tuple(dict.fromkeys(file.resolve() for file in files if file and self.step is None))
        if self.module_source:  # one rank serves for all, since they run one model
            source_run = self.module_source.runs.get(rank) or next(iter(self.module_source.runs.values()))
            if not source_run.has_timing:
                raise InputError(f"{self.module_source.path}: cannot lend modules: it holds no trace")
            return SideFiles(run, repeats, source_run, self.step, step_times)
        eager = run.module_list and run.module_list.with_name("eager")
        recorded = next(iter(find_job(eager, None).runs.values())) if eager and eager.is_dir() else None
        return SideFiles(run, repeats, recorded, self.step, step_times)

    def _repeat_of(self, rank: int, other: Job) -> Run:
        single = len(self.job.runs) == len(other.runs) == 1
        run = next(iter(other.runs.values())) if single else numbered(other).runs.get(rank)
        is_timed = any(own.has_timing for own in self.job.runs.values())
        if run is None or not (run.has_timing or ((run.snapshot or run.curves) and not is_timed)):
            raise InputError(
                f"{other.path}: not a repeat of {self.job.path}: it holds no trace{'' if run else f' of rank {rank}'}"
            )
        return run


def find_side(path: Path, side: int, options: Options, reachable: Callable[[Path], Path]) -> SideInputs:
    tensors, step, repeats = (
        (options.base_tensors, options.base_step, options.base_repeats),
        (options.comparison_tensors, options.comparison_step, options.comparison_repeats),
    )[side]
    job = find_job(reachable(path), tensors and reachable(tensors), step)
    paths = list(map(reachable, repeats))
    timed_only = list(filter(holds_only_step_times, paths))
    further = [find_job(repeat, None) for repeat in paths if repeat not in timed_only]
    module_source = find_job(reachable(options.module_source), None) if options.module_source else None
    warnings = [*job.warnings, *(notice for one in further for notice in one.warnings)]
    return SideInputs(job, further, module_source, step, warnings, timed_only)
