"""Compares two paths, whether each holds one run or a job's ranks."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from compare_backend.accuracy.discovery import tensor_ranks
from compare_backend.beans.kernel_classes import Keywords, read_keywords
from compare_backend.findings.comparability import SIDE_NAMES
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks import combine, name_ranks, worst_rank
from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.progress import Progress
from compare_backend.parsers.workers import usable_cores
from compare_backend.pipeline.executors import rank_executor
from compare_backend.pipeline.one_rank import RankTask, compare_rank
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Job, checked_dump, find_job
from compare_backend.trees.pair import Both


def compare_paths(base: Path, comparison: Path, options: Options, executor: Any, progress: Progress) -> Outcome:
    keywords = read_keywords(options.kernel_classes) if options.kernel_classes else Keywords()
    remote = bool(options.scheduler) or executor is not None

    def reachable(path: Path) -> Path:
        return path.absolute() if remote else path  # a worker elsewhere has another working folder

    def job_at(path: Path, tensors: Path | None) -> Job:
        return find_job(reachable(path), tensors and reachable(tensors))

    jobs = job_at(base, options.base_tensors), job_at(comparison, options.comparison_tensors)
    golden = checked_dump(reachable(options.golden_tensors)) if options.golden_tensors else None
    golden_ranks = tensor_ranks(golden) if golden else {}
    pairs, warnings = _pair_ranks(jobs, options.rank)
    tasks = {
        rank: RankTask((jobs[0].runs[rank], jobs[1].runs[other]), golden_ranks.get(rank, golden), options, keywords)
        for rank, other in pairs.items()
    }
    cores = options.jobs or usable_cores()
    if len(tasks) == 1:
        outcome = compare_rank(tasks.popitem()[1], cores, progress)
    else:
        outcome = _compare_ranks(tasks, options, executor, cores, progress)
    if options.use_kernel_type and not options.wants("kernel"):
        warnings.append("--use_kernel_type has no effect without --enable_kernel_compare")
    return replace(outcome, warnings=[*jobs[0].warnings, *jobs[1].warnings, *warnings, *outcome.warnings])


def _pair_ranks(jobs: Both[Job], chosen: int | None) -> tuple[dict[int, int], list[str]]:
    """The base's rank -> the comparison's. Two single runs are compared whatever their ranks."""
    ranks = [sorted(job.runs) for job in jobs]
    if chosen is not None:
        for job in jobs:
            if chosen not in job.runs and (len(job.runs) > 1 or max(map(len, ranks)) == 1):
                raise InputError(f"{job.path}: there is no rank {chosen}; it holds {name_ranks(job.runs)}")
        base, comparison = (chosen if chosen in own else own[0] for own in ranks)
        return {base: comparison}, []
    if max(map(len, ranks)) == 1:
        return {ranks[0][0]: ranks[1][0]}, []
    shared = sorted(set(ranks[0]) & set(ranks[1]))
    if not shared:
        holdings = f"{jobs[0].path} holds {name_ranks(ranks[0])}, and {jobs[1].path} {name_ranks(ranks[1])}"
        raise InputError(f"no rank is in both runs: {holdings}; choose one with --rank")
    warnings = [
        f"the {name} is missing {name_ranks(missing)}, which the other run has; they are not compared"
        for name, own, other in zip(SIDE_NAMES, ranks, ranks[::-1], strict=True)
        if (missing := set(other) - set(own))
    ]
    if len(ranks[0]) != len(ranks[1]):
        warnings.append(
            f"the world sizes may differ: the base has {len(ranks[0])} rank(s) and the comparison {len(ranks[1])}"
        )
    return {rank: rank for rank in shared}, warnings


def _compare_ranks(
    tasks: dict[int, RankTask], options: Options, executor: Any, cores: int, progress: Progress
) -> Outcome:
    outcomes, unreadable = {}, {}
    with rank_executor(executor, options.scheduler, min(cores, len(tasks))) as pool:
        futures: dict[int, Future[Outcome | str]] = {}
        try:
            for rank, task in tasks.items():
                futures[rank] = pool.submit(reduce_rank, task)
                if futures[rank].done():  # without workers, submitting is the work
                    progress("Comparing ranks", len(futures) / len(tasks))
            for done, (rank, future) in enumerate(futures.items(), 1):
                answer = future.result()
                if isinstance(answer, Outcome):
                    outcomes[rank] = answer
                else:
                    unreadable[rank] = answer
                progress("Comparing ranks", done / len(tasks))
        except BaseException:
            if executor is not None:  # it outlives this call
                for future in futures.values():
                    future.cancel()
            raise
    if not outcomes:
        raise InputError(next(iter(unreadable.values())))
    worst = worst_rank(outcomes)
    return combine(outcomes, unreadable, compare_rank(tasks[worst], cores, progress), worst)


def reduce_rank(task: RankTask) -> Outcome | str:
    """Runs on a worker: one rank's findings without any sheet, or why it cannot be read."""
    try:
        with as_input_error():
            return compare_rank(task, with_sheets=False)
    except InputError as error:
        return str(error)
