"""Decides which sheets the options ask for, and makes each one, or notes what the recordings lack for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from compare_backend.beans import (
    api,
    communication,
    efficiency,
    kernels,
    module_compare,
    module_statistic,
    operators,
    overall,
)
from compare_backend.beans.calls import memory as memory_calls
from compare_backend.beans.calls import modules as module_calls
from compare_backend.beans.calls import operators as operator_calls
from compare_backend.beans.calls.context import Context
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.beans.module_steps import module_steps
from compare_backend.findings.judge import Judgement
from compare_backend.model.progress import Progress
from compare_backend.model.sheet import Sheet
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.pipeline.options import Options
from compare_backend.placement.caution import is_placed
from compare_backend.profiles.building.reduction import profile_of
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Profile
from compare_backend.report.sheets.idle_time import idle_time
from compare_backend.report.sheets.step_bridge import step_bridge
from compare_backend.report.sheets.timing_vs_accuracy import timing_vs_accuracy
from compare_backend.report.words.figures import who_lacks
from compare_backend.trees.tree import Tree

_FIRST_RECORDING = "Calls and sums are those of each side's first recording; the colours come from all."
SheetPlan = list[tuple[bool, str, str, Callable[[], Sheet]]]  # whether it is wanted, its name, its obstacle, its maker


def sheets_of(
    judgement: Judgement,
    pair: ProfilePair | None,
    trees: Both[Tree] | None,
    modules: Both[np.ndarray] | None,
    options: Options,
    keywords: Keywords,
    progress: Progress,
) -> Iterator[Sheet]:
    outcome = judgement.outcome
    if outcome.timed:
        yield step_bridge(outcome.timed)
    if pair or judgement.join.unjoined:
        yield timing_vs_accuracy(judgement)
    if pair is None:
        return
    if outcome.timed:
        yield idle_time(pair, outcome.timed, [finding.subject for finding in outcome.findings])
    calls = None
    if trees and modules:
        calls = Context(trees, pair, modules, options.use_input_shape, options.max_kernel_num, options.all_details)
    plan = _plan(judgement, pair, calls, options, keywords)
    for done, (wanted, name, obstacle, make) in enumerate(plan, 1):
        if wanted:
            sheet = Sheet(name, note=obstacle) if obstacle else make()
            if sheet.columns and any(profile.recordings > 1 for profile in pair):
                sheet = replace(sheet, note=f"{sheet.note} {_FIRST_RECORDING}".strip())
            # What cannot be judged is not coloured either.
            yield (
                replace(sheet, columns=[replace(c, tones=None) for c in sheet.columns])
                if outcome.timing_unfit
                else sheet
            )
        progress("Comparing", done / len(plan))


def _host_signs(judgement: Judgement) -> list[int]:
    """The directions in which the host is shown to have changed: 1 for slower, -1 for faster."""
    timed = judgement.outcome.timed
    answers = {finding.timing for finding in judgement.outcome.findings if finding.kind == "idle"}
    answers |= {timed.measured.step.answer} if timed else set()
    return [sign for sign, answer in ((1, "slower"), (-1, "faster")) if answer in answers]


def _plan(
    judgement: Judgement, pair: ProfilePair, calls: Context | None, options: Options, keywords: Keywords
) -> SheetPlan:
    def lacking(has: Callable[[Profile], object], what: str, advice: str, needs_both: bool = True) -> str:
        sides = [side for side in SIDES if not has(pair[side])]
        return who_lacks(sides, what) + (advice and f"; {advice}") if len(sides) >= (1 if needs_both else 2) else ""

    def from_trees(make: Callable[[Context], Sheet]) -> Callable[[], Sheet]:
        return lambda: make(cast(Context, calls))  # `no_trees` keeps it from being called without

    @cache
    def by_top_operator() -> ProfilePair:
        if calls is None or options.max_kernel_num is None:
            return pair
        split = both(lambda side: profile_of(calls.trees[side], calls.compared_operators[side]))
        return ProfilePair(split, pair.name_map, pair.chosen_floors)

    host_advice = "record with ProfilerActivity.CPU, and keep the timeline or database"
    no_trees = "" if calls else "it needs both traces, and a saved profile holds no single calls"
    no_work = lacking(lambda run: len(run.sites), "device work", "record with the device's ProfilerActivity")
    no_modules = lacking(
        lambda run: run.has_model, "modules", "record with with_stack=True (on Ascend, or with_modules=True)"
    )
    no_operators = lacking(lambda run: run.top_operators.calls.any(), "operators", host_advice, needs_both=False)
    no_api = lacking(lambda run: len(run.host_calls), "host calls", host_advice)
    no_memory = lacking(
        lambda run: run.top_operators.allocations.any(),
        "memory records",
        "record with profile_memory=True",
        needs_both=False,
    )
    no_collectives = lacking(
        lambda run: (run.sites.kind == Kind.COMMUNICATION).any(), "collectives", "", needs_both=False
    )
    no_shapes = lacking(
        efficiency.has_shapes, "shapes", "record with record_shapes=True (on Ascend, or at Level1)", needs_both=False
    )
    by_operator, by_memory, details = options.wants("operator"), options.wants("memory"), not options.disable_details
    by_module, by_type = by_operator and not options.disable_module, options.use_kernel_type
    totals = judgement.outcome.timed and judgement.outcome.timed.measured
    step, device = (totals.profiled or totals.step, totals.device) if totals else (None, None)
    return [
        (
            by_operator,
            efficiency.NAME,
            no_work or no_shapes,
            lambda: efficiency.efficiency(pair, options.peak_tflops, options.peak_gbps),
        ),
        (
            options.wants("profiling"),
            overall.NAME,
            no_work or no_trees,
            from_trees(lambda c: overall.overall(c, keywords, step, device)),
        ),
        (options.wants("communication"), communication.NAME, no_collectives, lambda: communication.communication(pair)),
        (by_module, module_statistic.NAME, no_modules, lambda: module_statistic.module_statistic(pair)),
        (by_module and details, module_compare.NAME, no_modules, lambda: module_steps(pair, options.all_details))
        if any(is_placed(pair))
        else (
            by_module and details,
            module_compare.NAME,
            no_modules or no_trees,
            from_trees(module_calls.module_detail),
        ),
        (by_operator, operators.STATISTIC, no_operators, lambda: operators.operator_statistic(by_top_operator())),
        (
            by_operator and details,
            operator_calls.NAME,
            no_operators or no_trees,
            from_trees(operator_calls.operator_detail),
        ),
        (by_memory, operators.MEMORY_STATISTIC, no_memory, lambda: operators.memory_statistic(by_top_operator())),
        (
            by_memory and details,
            memory_calls.NAME,
            no_memory or no_operators or no_trees,
            from_trees(memory_calls.memory_detail),
        ),
        (options.wants("api"), api.NAME, no_api, lambda: api.api(pair, _host_signs(judgement))),
        (options.wants("kernel") and not by_type, kernels.BY_SHAPE, no_work, lambda: kernels.kernels(pair)),
        (options.wants("kernel") and by_type, kernels.BY_TYPE, no_work, lambda: kernels.kernel_types(pair)),
    ]
