"""Compares one run with another."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.beans.context import Context
from compare_backend.beans.figures import Floors
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.findings.changes import CPU_FLOORS, DEVICE_FLOORS
from compare_backend.findings.comparability import SIDE_NAMES
from compare_backend.findings.judge import judge
from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError
from compare_backend.model.progress import Progress, unwatched
from compare_backend.model.trace import Trace
from compare_backend.parsers.json_files import read_module_list
from compare_backend.parsers.read import decode, interpret, read_trace
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading, worker_pool
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.sheets import timing_sheets
from compare_backend.trees.cpu import with_operators_as_work
from compare_backend.trees.pair import Both, ModuleList, TreePair, both
from compare_backend.trees.steps import select_step
from compare_backend.trees.tree import build_tree
from compare_backend.trees.typical_steps import in_steps_like

_WORTH_A_PROCESS_BYTES = 48 << 20  # decoding this much takes about as long as starting one
_TYPICAL_COMPRESSION = 14
_DATABASE_WEIGHT = 4  # a byte of SQLite takes this many times as long as one of JSON
_CPU_NOTE = "neither run has device work, so the CPU is the device: operators' self time fills the device columns"


@dataclass(frozen=True)
class RankTask:
    """All that a worker on another machine needs."""

    runs: Both[Run]
    golden: Path | None
    options: Options
    keywords: Keywords


def compare_rank(task: RankTask, jobs: int = 1, progress: Progress = unwatched, with_sheets: bool = True) -> Outcome:
    (base, comparison), options = task.runs, task.options
    warnings = _one_sided(task)
    traces = None
    if base.source and comparison.source:
        traces = _read_both((base.source, comparison.source), options, jobs, progress)
    accuracy = _compare_tensors(task, progress)
    pair, floors = None, DEVICE_FLOORS
    if traces:
        if not any(len(trace.work) for trace in traces) and all(trace.capture.platform == "CPU" for trace in traces):
            traces, floors = (with_operators_as_work(traces[0]), with_operators_as_work(traces[1])), CPU_FLOORS
            warnings.append(_CPU_NOTE)
        if options.base_step is not None and options.comparison_step is not None:
            traces = select_step(traces[0], options.base_step), select_step(traces[1], options.comparison_step)
        lists = both(lambda side: _module_list(task.runs[side], accuracy, side))
        trees = build_tree(in_steps_like(*traces)), build_tree(in_steps_like(*traces[::-1]))
        pair = TreePair(trees, options.op_name_map, lists)
    floors = Floors(
        floors.own if options.min_change is None else options.min_change / 100,
        floors.whole if options.min_step_share is None else options.min_step_share / 100,
    )
    outcome = judge((str(base.path), str(comparison.path)), pair, floors, accuracy)
    sheets = []
    if with_sheets:
        context = pair and Context(pair, floors, options.use_input_shape, options.max_kernel_num, options.all_details)
        timing = timing_sheets(context, options, task.keywords, progress) if context else ()
        sheets = [*outcome.sheets, *timing, *(accuracy.sheets if accuracy else ())]
    return replace(outcome, warnings=warnings + outcome.warnings, sheets=sheets)


def _one_sided(task: RankTask) -> list[str]:
    base, comparison = task.runs
    held = {"a trace": (base.source, comparison.source), "tensors": (base.tensors, comparison.tensors)}
    if not any(all(sides) for sides in held.values()):
        first, second = ("a trace", "tensors") if base.source else ("tensors", "a trace")
        raise InputError(f"nothing to compare: {base.path} holds only {first}, and {comparison.path} only {second}")
    if task.golden and not all(held["tensors"]):
        raise InputError(f"{task.golden}: the three-way check needs tensors of both runs as well")
    return [
        f"only the {SIDE_NAMES[not sides[0]]} has {what}, so {subject} is not compared"
        for (what, sides), subject in zip(held.items(), ("timing", "accuracy"), strict=True)
        if any(sides) and not all(sides)
    ]


def _read_both(sources: Both[Source], options: Options, jobs: int, progress: Progress) -> Both[Trace]:
    jobs = min(jobs, max(sum(map(_weight, sources)) // _WORTH_A_PROCESS_BYTES, 1))
    # The pool closes first, which ends the two threads that feed it.
    with ThreadPoolExecutor(2) as feeders, worker_pool(jobs) as pool:
        reading = Reading(pool, jobs, progress, options.force, options.gpu_flow_cat)
        if jobs == 1:
            return both(lambda side: read_trace(sources[side], reading))
        decoded = list(feeders.map(lambda source: decode(source, reading), sources))
    return both(lambda side: interpret(sources[side], decoded.pop(0), reading))


def _weight(source: Source) -> int:
    timelines = sum(
        file.stat().st_size * (_TYPICAL_COMPRESSION if file.suffix == ".gz" else 1) for file in source.timelines
    )
    return timelines + (source.database.stat().st_size * _DATABASE_WEIGHT if source.database else 0)


def _compare_tensors(task: RankTask, progress: Progress) -> AccuracyReport | None:
    base, comparison = task.runs
    if not (base.tensors and comparison.tensors):
        return None
    from compare_backend.accuracy.runs import compare_dumps

    return compare_dumps(base.tensors, comparison.tensors, task.options.accuracy, task.golden, progress)


def _module_list(run: Run, accuracy: AccuracyReport | None, side: int) -> ModuleList | None:
    if path := run.module_list:
        return ModuleList(read_module_list(path), may_list_more=True)
    calls = (accuracy.base_calls, accuracy.comparison_calls)[side] if accuracy else None
    return ModuleList(calls, may_list_more=False) if calls else None
