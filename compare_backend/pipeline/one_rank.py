"""Compares one run with another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.findings.judge import Judgement, judge
from compare_backend.findings.notices import OnlyOneHas
from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.model.progress import Progress, unwatched
from compare_backend.model.sides import Both, both
from compare_backend.parsers.json_files import read_module_list
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.reading import check_repeat, in_steps, is_cpu_only, read_traces, recording_of
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.sheets import sheets_of
from compare_backend.profiles.naming import ModuleList
from compare_backend.profiles.pair import ProfilePair
from compare_backend.profiles.pairing import one_a_side
from compare_backend.profiles.profile import Profile
from compare_backend.statistics.thresholds import FloorChoice
from compare_backend.trees.tree import Tree


@dataclass(frozen=True)
class RankTask:
    """All that a worker on another machine needs."""

    runs: Both[Run]
    golden: Path | None
    options: Options
    keywords: Keywords
    repeats: Both[tuple[Run, ...]] = ((), ())


@dataclass(frozen=True)
class Reduced:
    """What is left of a rank's files: each side's recordings, and the tensors' report."""

    recordings: Both[list[Profile]] | None
    accuracy: AccuracyReport | None
    warnings: list[Notice]


def reduce_rank(task: RankTask) -> Reduced:
    """What a worker does."""
    reduced, _ = _read(task, 1, unwatched)
    return replace(reduced, accuracy=reduced.accuracy and replace(reduced.accuracy, sheets=[]))


def judge_rank(task: RankTask, reduced: Reduced) -> Outcome:
    return _judged(task, reduced)[0].outcome


def compare_rank(task: RankTask, jobs: int = 1, progress: Progress = unwatched) -> Outcome:
    """With the sheets."""
    reduced, trees = _read(task, jobs, progress)
    judgement, pair, modules = _judged(task, reduced)
    sheets = sheets_of(judgement, pair, trees, modules, task.options, task.keywords, progress)
    return replace(judgement.outcome, sheets=[*sheets, *(reduced.accuracy.sheets if reduced.accuracy else ())])


def _read(task: RankTask, jobs: int, progress: Progress) -> tuple[Reduced, Both[Tree] | None]:
    warnings, options = _one_sided(task), task.options
    sources = [run.source for run in task.runs if run.source]
    traces = read_traces(sources, options, jobs, progress) if len(sources) == 2 else []
    accuracy = _compare_tensors(task, progress)
    if not traces:
        return Reduced(None, accuracy, warnings), None
    on_cpu, steps = all(map(is_cpu_only, traces)), (options.base_step, options.comparison_step)
    names = both(lambda side: _module_list(task.runs[side], accuracy, side))
    traces = [in_steps(trace, on_cpu) for trace in traces]
    first = both(lambda side: recording_of(traces[side], traces[1 - side], steps[side], names[side]))

    def recordings(side: int) -> list[Profile]:
        profiles = [first[side].profile]
        for source in filter(None, (run.source for run in task.repeats[side])):
            repeat = in_steps(read_traces([source], options, jobs, progress)[0], on_cpu)
            profiles.append(recording_of(repeat, traces[1 - side], steps[side], None).profile)
            check_repeat(profiles[-1], profiles[0])
        return profiles

    trees = first[0].tree, first[1].tree
    return Reduced(both(recordings), accuracy, warnings), (trees[0], trees[1]) if trees[0] and trees[1] else None


def _judged(task: RankTask, reduced: Reduced) -> tuple[Judgement, ProfilePair | None, Both[np.ndarray] | None]:
    options, pair, modules = task.options, None, None
    if reduced.recordings:
        profiles, modules = one_a_side(reduced.recordings)
        floors = (
            None if percent is None else percent / 100 for percent in (options.min_change, options.min_step_share)
        )
        pair = ProfilePair(profiles, options.op_name_map, FloorChoice(*floors))
    ignores = options.accuracy.ignores if options.accuracy.ignore else None
    judgement = judge(both(lambda side: str(task.runs[side].path)), pair, reduced.accuracy, ignores)
    outcome = replace(judgement.outcome, warnings=[*reduced.warnings, *judgement.outcome.warnings])
    if not options.timing_decides:
        wrong = [finding for finding in outcome.findings if finding.accuracy == "origin" or finding.times is None]
        warnings = list(reduced.accuracy.warnings if reduced.accuracy else ())
        outcome = replace(outcome, findings=wrong, warnings=warnings, timed=None, timing_unfit=None)
    return replace(judgement, outcome=outcome), pair, modules


def _one_sided(task: RankTask) -> list[Notice]:
    base, comparison = task.runs
    traces, tensors = (base.source, comparison.source), (base.tensors, comparison.tensors)
    if not all(traces) and not all(tensors):
        first, second = ("a trace", "tensors") if base.source else ("tensors", "a trace")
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


def _module_list(run: Run, accuracy: AccuracyReport | None, side: int) -> ModuleList | None:
    if path := run.module_list:
        return ModuleList(read_module_list(path), str(path))
    calls = (accuracy.base_calls, accuracy.comparison_calls)[side] if accuracy else None
    return ModuleList(calls) if calls else None
