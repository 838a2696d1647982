"""Compares the two sides, whether each is one run or a job's ranks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any

from compare_backend.beans.kernel_classes import Keywords, read_keywords
from compare_backend.findings.fitness import notices
from compare_backend.findings.one_run import least_waiting_rank, unfit_alone
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks.late_ranks import with_moving_straggler, with_straggler
from compare_backend.findings.ranks.merging import combine, merged_notices, worst_rank
from compare_backend.findings.ranks.stragglers import Lateness, RankSteps
from compare_backend.findings.ranks.waiting import MissingFrom, RankRole
from compare_backend.findings.work.collectives import with_splits
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.parsers.folders.notices import CapturesUnused, Unused
from compare_backend.pipeline.executors import RankFailure, run_ranks
from compare_backend.pipeline.inputs import Inputs
from compare_backend.pipeline.job_collectives import JobCollectives
from compare_backend.pipeline.one_rank import RankTask, compare_rank, judge_rank, reduce_rank
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Job
from compare_backend.pipeline.saved.file import Recorded
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.report.sheets.one_run import sheets_of_one_run
from compare_backend.report.sheets.peak_memory import with_peak_memory_sheet
from compare_backend.report.sheets.ranks import ranks_sheet
from compare_backend.report.sheets.step_bridge import with_bridge_of
from compare_backend.report.words.figures import name_ranks

Tasks = dict[int, RankTask]
_COLLECTIVES_IN_MEMORY = 16 << 20  # bytes


class JobOutcome(Frozen):
    outcome: Outcome
    recorded: dict[int, Recorded]  # of a run that is looked at alone, by rank, for saving

    @property
    def unfit_to_save(self) -> Notice | None:
        """What would make every later comparison with the saved run inconclusive."""
        recordings = (profile for rank in self.recorded.values() for profile in rank.profiles)
        return next(filter(None, map(unfit_alone, recordings)), None)


def compare_inputs(inputs: Inputs, loader: TraceLoader, executor: Any) -> JobOutcome:
    sides, jobs, options = inputs.sides, inputs.jobs, inputs.options
    keywords = read_keywords(options.kernel_classes) if options.kernel_classes else Keywords()

    def task(ranks: Both[int]) -> RankTask:
        return RankTask(inputs.files(ranks), inputs.golden_of(ranks[0]), options, keywords)

    recorded: dict[int, Recorded] = {}
    if ranks := inputs.only_ranks:
        outcome, reduced = compare_rank(task(ranks), loader)
        recorded |= {ranks[0]: reduced.recorded[0]} if reduced.recorded and options.save else {}
    else:
        readable = {rank for rank, run in jobs[0].runs.items() if run.has_timing or run.snapshot}
        tasks = {rank: task((rank, rank)) for rank in _shared_ranks(jobs) if len(sides) > 1 or rank in readable}
        tasks = {rank: replace(one, ranks=len(tasks)) for rank, one in tasks.items()}
        kept = recorded if options.save else None
        with SpooledTemporaryFile(_COLLECTIVES_IN_MEMORY) as scratch:
            outcome = _compare_ranks(jobs, tasks, options, executor, loader, kept, JobCollectives(scratch))
    warnings = [warning for side in sides for warning in side.warnings]
    if options.save and (unsaved := tuple(run.snapshot.name for run in jobs[0].runs.values() if run.snapshot)):
        warnings.append(CapturesUnused(str(jobs[0].path), unsaved, Unused.NOT_SAVED))
    if options.use_kernel_type and not options.wants("kernel"):
        warnings.append(notices.UnusedFlag("--use_kernel_type", "--enable_kernel_compare"))
    sheets = with_peak_memory_sheet(outcome) if options.wants("memory") else outcome.sheets
    sheets = sheets_of_one_run(sheets) if outcome.shares else sheets
    return JobOutcome(replace(outcome, warnings=[*dict.fromkeys(warnings), *outcome.warnings], sheets=sheets), recorded)


def _shared_ranks(jobs: Both[Job]) -> list[int]:
    if shared := jobs[0].runs.keys() & jobs[1].runs.keys():
        return sorted(shared)
    holdings = f"{jobs[0].path} holds {name_ranks(jobs[0].runs)}, and {jobs[1].path} {name_ranks(jobs[1].runs)}"
    raise InputError(f"no rank is in both runs: {holdings}; choose one with --rank")


def _compare_ranks(
    jobs: Both[Job],
    tasks: Tasks,
    options: Options,
    executor: Any,
    loader: TraceLoader,
    kept: dict[int, Recorded] | None,
    collectives: JobCollectives,
) -> Outcome:
    """Judges every rank, compares the worst one again in detail, and combines them into the job's outcome.

    If `kept` is given, it collects the base's profiles for `--save`, and then no rank may fail.
    """
    outcomes, failures, progress = {}, {}, loader.progress
    steps: Both[dict[int, RankSteps]] = {}, {}
    progress("Comparing ranks", 0)
    with closing(run_ranks(reduce_rank, tasks, executor, options.scheduler, loader.jobs)) as answers:
        for done, (rank, answer) in enumerate(answers, 1):
            if isinstance(answer, RankFailure):
                failures[rank] = answer.cause
            else:
                outcomes[rank] = judge_rank(tasks[rank], answer)
                if answer.recorded:
                    collectives.add(rank, (answer.recorded[0].profiles[0], answer.recorded[1].profiles[0]))
                    steps[0][rank], steps[1][rank] = (RankSteps.of(side.profiles[0]) for side in answer.recorded)
                if kept is not None and answer.recorded:
                    kept[rank] = answer.recorded[0]
            progress("Comparing ranks", done / len(tasks))
    if not outcomes or (failures and kept is not None):
        lack = "the job cannot be saved" if outcomes else "no rank could be compared"
        raise InputError(f"{lack}; rank {min(failures)}: {failures[min(failures)]}")
    outcomes |= {rank: with_splits(outcomes[rank], splits) for rank, splits in collectives.match()}
    lateness, alone = both(lambda side: Lateness(steps[side])), any(outcome.shares for outcome in outcomes.values())
    straggling = lateness[0].straggling() if alone else None
    worst = least_waiting_rank(outcomes, straggling) if alone else worst_rank(outcomes)
    detailed = replace(tasks[worst], transfers=collectives.transfers(worst))
    gaps = _gaps(jobs, tasks, outcomes) | dict.fromkeys(failures, RankRole("unreadable"))
    outcome = combine(outcomes, gaps, compare_rank(detailed, loader)[0], worst)
    outcome = with_straggler(outcome, straggling) if alone else with_moving_straggler(outcome, lateness)
    unread = merged_notices({rank: [notices.RankUnreadable(cause)] for rank, cause in failures.items()}, len(tasks))
    return replace(
        outcome,
        runs=both(lambda side: replace(outcome.runs[side], path=str(jobs[side].path))),
        warnings=[*_coverage(jobs, outcome), *unread, *outcome.warnings],
        sheets=[ranks_sheet(outcome.ranks), *with_bridge_of(outcome)],
    )


def _gaps(jobs: Both[Job], tasks: Tasks, outcomes: dict[int, Outcome]) -> dict[int, Notice]:
    """Says why a rank was not judged as the others were. What both runs chose not to record is no gap."""
    gaps: dict[int, Notice] = {}
    if any(outcome.timed for outcome in outcomes.values()):
        untimed = (rank for rank, outcome in outcomes.items() if not outcome.timed)
        gaps |= {rank: RankRole("not_timed") for rank in untimed if any(run.has_timing for run in tasks[rank].runs)}
    if any(outcome.tensors.compared for outcome in outcomes.values()):
        unchecked = (rank for rank, outcome in outcomes.items() if not outcome.tensors.compared)
        gaps |= {rank: RankRole("not_checked") for rank in unchecked if any(run.tensors for run in tasks[rank].runs)}
    for missing in _missing_ranks(jobs):
        gaps |= dict.fromkeys(missing.ranks, MissingFrom(missing.side))
    return gaps


def _missing_ranks(jobs: Both[Job]) -> Iterator[notices.RanksMissing]:
    for side in SIDES:
        if missing := jobs[1 - side].runs.keys() - jobs[side].runs.keys():
            yield notices.RanksMissing(side, tuple(sorted(missing)))


def _coverage(jobs: Both[Job], outcome: Outcome) -> Iterator[Notice]:
    """Warns if the two sides hold different ranks, or only some of the ranks that the job had."""
    yield from _missing_ranks(jobs)
    base, comparison = (run.capture and run.capture.world_size for run in outcome.runs)
    counts = both(lambda side: len(jobs[side].runs))
    if not (base and comparison):  # where both are recorded, each rank's own comparison reports a difference
        if counts[0] != counts[1]:
            yield notices.RankCountsDiffer(counts)
    elif base == comparison > len(outcome.ranks):
        yield notices.SomeRanksCaptured(len(outcome.ranks), base)
