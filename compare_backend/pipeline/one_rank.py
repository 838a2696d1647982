"""Compares one rank of the base with one rank of the comparison: reads both, judges them and makes the sheets."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.findings.evidence import Evidence
from compare_backend.findings.fitness.notices import OnlyOneHas
from compare_backend.findings.judge import Judgement, judge
from compare_backend.findings.one_run import of_one_run
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.work.collectives import with_splits
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.progress import Progress
from compare_backend.model.sides import Both, both
from compare_backend.pipeline.memory import RecordedMemory, read_memory, with_peak_memory
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.placing import placed_sides
from compare_backend.pipeline.reading import read_sides
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.saved.file import Recorded
from compare_backend.pipeline.sheets import sheets_of
from compare_backend.pipeline.sides import SideFiles
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.pipeline.training import RecordedTraining, of_the_same_step, read_training, with_training
from compare_backend.profiles.building.collectives import RankCollectives, step_splits, with_transfers
from compare_backend.profiles.building.naming import ModuleList
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.report.sheets.training_curves import training_curves
from compare_backend.statistics.thresholds import FloorChoice
from compare_backend.trees.tree import Tree


class RankTask(Frozen):
    """All that a worker on another machine needs. A run that is looked at alone is its own comparison."""

    sides: tuple[SideFiles, ...]
    golden: Path | None
    options: Options
    keywords: Keywords
    transfers: tuple[np.ndarray, ...] = ()  # of each side's collectives, once a job's ranks have been matched
    ranks: int = 1  # how many of the job are compared

    @property
    def runs(self) -> Both[Run]:
        return self.sides[0].run, self.sides[-1].run


class Reduced(Frozen):
    """What is left of a rank's files: each side's recordings, and the tensors' report."""

    recorded: Both[Recorded] | None
    accuracy: AccuracyReport | None
    warnings: list[Notice]
    memory: RecordedMemory
    training: RecordedTraining


def reduce_rank(task: RankTask) -> Reduced:
    """Reads one rank's files. This is the part of a job that is spread over workers."""
    reduced, _ = _read(task, TraceLoader(task.options))
    return replace(reduced, accuracy=reduced.accuracy and replace(reduced.accuracy, sheets=[]))


def judge_rank(task: RankTask, reduced: Reduced) -> Outcome:
    """Judges one rank of a job. The outcome is kept for every rank, so it leaves out sheets and large arrays."""
    outcome = _judged(task, reduced)[0].outcome
    return replace(outcome, findings=[replace(finding, sites=None) for finding in outcome.findings])


def compare_rank(task: RankTask, loader: TraceLoader) -> tuple[Outcome, Reduced]:
    """Reads and judges one rank, and makes its sheets."""
    reduced, trees = _read(task, loader)
    judgement, pair, modules = _judged(task, reduced)
    outcome, both_trees = judgement.outcome, (trees[0], trees[1]) if trees[0] and trees[1] else None
    sheets = sheets_of(judgement, pair, both_trees, modules, task.options, task.keywords, loader.progress)
    if pair and modules and outcome.timed:
        evidence = Evidence(pair, trees, modules, outcome.findings, outcome.timed.bridge, judgement.join)
        outcome = replace(outcome, evidence=evidence)
    if reduced.accuracy:
        outcome = replace(outcome, tensors=replace(outcome.tensors, modules=reduced.accuracy.modules))
    curves = [training_curves(outcome.training)] if outcome.training else []
    return replace(outcome, sheets=[*sheets, *curves, *(reduced.accuracy.sheets if reduced.accuracy else ())]), reduced


def _read(task: RankTask, loader: TraceLoader) -> tuple[Reduced, Both[Tree | None]]:
    warnings = _one_sided(task)
    training = read_training(task.sides, task.options.accuracy)
    accuracy = of_the_same_step(_compare_tensors(task, loader.progress) if len(task.sides) > 1 else None, training)
    if not all(run.has_timing for run in task.runs):
        return Reduced(None, accuracy, warnings, read_memory(task.sides, None, loader), training), (None, None)
    calls = (accuracy.base_calls, accuracy.comparison_calls) if accuracy else (None, None)
    read = read_sides(task.sides, [ModuleList(own) if own else None for own in calls], loader)
    (base, base_tree), (comparison, tree) = read[0], read[-1]
    memory = read_memory(task.sides, (base, comparison), loader)
    return Reduced((base, comparison), accuracy, warnings, memory, training), (base_tree, tree)


def _judged(task: RankTask, reduced: Reduced) -> tuple[Judgement, ProfilePair | None, Both[np.ndarray] | None]:
    options, pair, modules = task.options, None, None
    if recorded := reduced.recorded:
        profiles, modules = placed_sides(recorded, options.module_source is not None)
        if task.transfers:
            matched = both(lambda side: with_transfers(profiles[side].collectives, task.transfers[side]))
            profiles = both(lambda side: replace(profiles[side], collectives=matched[side]))
        floors = FloorChoice.in_percent(options.min_change, options.min_step_share)
        pair = ProfilePair(profiles, options.op_name_map, floors, ranks=task.ranks)
    ignores = options.accuracy.ignores if options.accuracy.ignore else None
    judgement = judge(both(lambda side: str(task.runs[side].path)), pair, reduced.accuracy, ignores)
    outcome = replace(judgement.outcome, warnings=[*reduced.warnings, *judgement.outcome.warnings])
    if pair:
        outcome = with_splits(outcome, both(lambda side: step_splits(RankCollectives.of(pair[side]))))
    outcome = with_peak_memory(outcome, reduced.memory, pair.module_pairs if pair else None)
    if len(task.sides) == 1:
        outcome = of_one_run(outcome, pair)
    if not options.timing_decides:
        wrong = [finding for finding in outcome.findings if finding.accuracy == "origin" or finding.times is None]
        warnings = list(reduced.accuracy.warnings if reduced.accuracy else ())
        outcome = replace(outcome, findings=wrong, warnings=warnings, timed=None, timing_unfit=None)
    else:
        outcome = with_training(outcome, reduced.training)
    return replace(judgement, outcome=outcome), pair, modules


def _one_sided(task: RankTask) -> list[Notice]:
    """Warns of a trace or tensors that only one side has, and refuses two runs with nothing in common."""
    base, comparison = task.runs
    traces, tensors = (base.has_timing, comparison.has_timing), (base.tensors, comparison.tensors)
    if not all(tensors) and not all(run.has_timing or run.snapshot for run in task.runs):
        first, second = (
            "a trace" if run.has_timing else "a snapshot" if run.snapshot else "tensors" for run in task.runs
        )
        raise InputError(f"nothing to compare: {base.path} holds only {first}, and {comparison.path} only {second}")
    if task.golden and not all(tensors):
        raise InputError(f"{task.golden}: the three-way check needs tensors of both runs as well")
    halves = (traces, OnlyOneHas(int(not traces[0]), "trace")), (tensors, OnlyOneHas(int(not tensors[0]), "tensors"))
    return [notice for held, notice in halves if any(held) and not all(held)]


def _compare_tensors(task: RankTask, progress: Progress) -> AccuracyReport | None:
    base, comparison = task.runs
    if not (base.tensors and comparison.tensors):
        return None
    from compare_backend.accuracy.runs import compare_dumps

    return compare_dumps(base.tensors, comparison.tensors, task.options.accuracy, task.golden, progress)
