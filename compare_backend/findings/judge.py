"""Puts the findings of one pair of runs together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.beans.figures import Floors
from compare_backend.findings.accuracy_join import AccuracyJoin, join_accuracy
from compare_backend.findings.changes import StepSamples
from compare_backend.findings.comparability import SIDE_NAMES, noise_note, pairing_warnings, setup_warnings
from compare_backend.findings.finding import Finding, ranked
from compare_backend.findings.idle import idle_findings
from compare_backend.findings.levels import Level, choose_levels
from compare_backend.findings.module_times import module_times
from compare_backend.findings.modules import SHEET, ModuleFindings
from compare_backend.findings.operators import communication_findings, kernel_findings, operator_findings
from compare_backend.findings.outcome import Outcome, RunSummary
from compare_backend.findings.step_times import step_split
from compare_backend.findings.tensors import failure_findings, missing_tensors, origin_findings
from compare_backend.findings.timing_vs_accuracy import timing_vs_accuracy
from compare_backend.model.sheet import Sheet
from compare_backend.trees.ledger import ledger_of
from compare_backend.trees.pair import Both, TreePair, both
from compare_backend.trees.tree import Tree

_NO_MODULES = "it needs modules that pair (record with with_stack=True) or tensors by module"


@dataclass
class _Timing:
    judged: bool = False
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    modules: ModuleFindings | None = None


def judge(paths: Both[str], pair: TreePair | None, floors: Floors, accuracy: AccuracyReport | None) -> Outcome:
    """The outcome, with TimingVsAccuracy as its only sheet."""
    runs = both(lambda side: _summary(paths[side], pair[side]) if pair else RunSummary(paths[side]))
    join = join_accuracy(pair if pair and pair.has_modules else None, accuracy)
    timing = _judge_timing(StepSamples(pair, floors), join) if pair else _Timing()
    if pair and runs[0].ledger and runs[1].ledger:
        timing.warnings[:0] = setup_warnings(pair, (runs[0].ledger, runs[1].ledger))
    if accuracy and not timing.modules:
        join = AccuracyJoin({}, accuracy.modules)
    if accuracy:
        origins = [module for module in join.unjoined if module.verdict == "origin"]
        timing.findings += [*origin_findings(origins, accuracy), *failure_findings(accuracy)]
        timing.warnings += map(str, accuracy.warnings)
        if timing.judged and accuracy.modules and not join.by_row:
            timing.warnings.append(f"timing and accuracy are shown apart: {_missing_link(timing)}")
    idle = {finding.name: str(finding.timing) for finding in timing.findings if finding.kind == "idle"}
    sheets = []
    if timing.modules or join.unjoined:
        sheets.append(timing_vs_accuracy(timing.modules, join, idle))
    elif pair:
        sheets.append(Sheet(SHEET, note=_NO_MODULES))
    outcome = Outcome(runs, ranked(timing.findings), timing.warnings, timing.judged, sheets=sheets)
    if not accuracy:
        return outcome
    missing = missing_tensors(accuracy)
    return replace(
        outcome, tensors_compared=accuracy.compared, tensors_failed=len(accuracy.failures), tensors_missing=missing
    )


def _summary(path: str, tree: Tree) -> RunSummary:
    capture = tree.trace.capture
    shared = ("device", "rank", "world_size", "options", "peak_reserved_bytes", "bandwidths")
    facts = {name: getattr(capture, name) for name in shared}
    return RunSummary(
        path,
        steps=len(tree.trace.steps) or capture.merged_steps,
        ledger=ledger_of(tree),
        split=step_split(tree),
        **facts,
    )


def _judge_timing(samples: StepSamples, join: AccuracyJoin) -> _Timing:
    if idle := [name for name, steps in zip(SIDE_NAMES, samples.steps, strict=True) if not len(steps)]:
        advice = "record both with the device's activity on, or both on the CPU alone"
        return _Timing(warnings=[f"timing cannot be judged: the {' and the '.join(idle)} ran no device work; {advice}"])
    levels = choose_levels(samples)
    modules = ModuleFindings(samples, module_times(samples, levels), join) if levels.finest == Level.MODULE else None
    findings = [
        *(modules.findings() if modules else ()),
        *operator_findings(samples, levels),
        *kernel_findings(samples, levels),
        *communication_findings(samples, levels),
        *idle_findings(samples, modules is not None, join),
    ]
    return _Timing(True, findings, [*pairing_warnings(samples, levels), *noise_note(samples)], modules)


def _missing_link(timing: _Timing) -> str:
    if timing.modules:
        return "no modules.json beside a trace, or msprobe dump, names the trace's modules; record() writes one"
    return "the traces have no modules that pair; record both with with_stack=True"
