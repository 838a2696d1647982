"""Puts the answer for one pair of runs together: the findings, the bridge, the warnings and the verdict."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.findings.accuracy_join import AccuracyJoin, join_accuracy
from compare_backend.findings.bridge import bridge, overhead_rows
from compare_backend.findings.explain.explanation import ChangedSettings
from compare_backend.findings.finding import Finding, ranked
from compare_backend.findings.fitness.comparability import noise_notices, pairing_notices, setup_notices
from compare_backend.findings.fitness.notices import (
    NoDeviceWork,
    NotJoined,
    TimingUnfit,
    UnequalWork,
    UnrelatedModels,
    UnusedFlag,
)
from compare_backend.findings.fitness.unfit import change_outside_steps, kinship_notices, unfit_cause, unjudged_phase
from compare_backend.findings.host.changes import HostChanges, host_changes
from compare_backend.findings.host.findings import host_findings, with_launching_folded
from compare_backend.findings.outcome import Checked, Outcome, RunSummary, Timed
from compare_backend.findings.step import step_changes, step_notices, unmatched_shares
from compare_backend.findings.tensors import failure_findings, origin_findings
from compare_backend.findings.unprofiled import slow_step_remarks, unprofiled_notices
from compare_backend.findings.verdict import UNFIT, timing_verdict
from compare_backend.findings.work.across_modules import module_findings
from compare_backend.findings.work.call_counts import call_count_notices
from compare_backend.findings.work.levels import Ignores, Level, Levels, choose_levels
from compare_backend.findings.work.module_times import ModuleTimes
from compare_backend.findings.work.modules import ModuleFindings
from compare_backend.findings.work.operators import communication_findings, kernel_findings, operator_findings
from compare_backend.findings.work.ports import is_port, port_remarks
from compare_backend.findings.work.sources import with_source
from compare_backend.findings.work.unplaced import unplaced_findings
from compare_backend.findings.work.whole_device import with_whole_device
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.trees.steps.notices import ColdStart


class Judgement(Frozen):
    """An outcome, together with the results for every module, which the TimingVsAccuracy sheet lists."""

    outcome: Outcome
    modules: ModuleFindings | None
    join: AccuracyJoin


def judge(
    paths: Both[str], pair: ProfilePair | None, accuracy: AccuracyReport | None, ignores: Ignores | None
) -> Judgement:
    """Judge two runs by their profiles, their tensors or both. `ignores` tells which names the user wants left out."""
    runs = both(lambda side: RunSummary.of(paths[side], pair[side]) if pair else RunSummary(paths[side]))
    outcome, modules = Outcome(runs, [], list(setup_notices(pair)) if pair else []), None
    fit_accuracy = None if accuracy is None or accuracy.unfit else accuracy
    if pair:
        outcome, modules = _with_timing(outcome, pair, fit_accuracy, ignores)
    join = modules.accuracy if modules and fit_accuracy else join_accuracy(None, fit_accuracy)
    findings, warnings = outcome.findings, outcome.warnings
    if fit_accuracy:
        origins = [module for module in join.unjoined if module.verdict == "origin"]
        findings += [*origin_findings(origins, fit_accuracy), *failure_findings(fit_accuracy)]
        if outcome.timed and not outcome.timing_unfit and join.unjoined and not join.by_row:
            warnings.append(NotJoined(modules is not None))
    if accuracy:
        warnings += accuracy.warnings
        checked = Checked(
            accuracy.compared, len(accuracy.failures), accuracy.missing, accuracy.unfit, accuracy.highlights
        )
        checked = replace(checked, modules=accuracy.modules, quality=accuracy.quality, quantised=accuracy.quantised)
        outcome = replace(outcome, tensors=checked)
    findings = ranked(findings)
    return Judgement(replace(outcome, findings=findings, warnings=warnings), modules, join)


def _with_timing(
    outcome: Outcome, pair: ProfilePair, accuracy: AccuracyReport | None, ignores: Ignores | None
) -> tuple[Outcome, ModuleFindings | None]:
    """Add the timing half to the outcome. Runs that are unfit to compare may get findings, but no verdict."""
    on_device = both(lambda side: pair.on_cpu or pair[side].capture.platform != "CPU")
    if without_work := tuple(side for side in SIDES if not (pair[side].steps.typical.any() and on_device[side])):
        nothing = NoDeviceWork(without_work)
        return replace(outcome, timing_unfit=nothing, warnings=[TimingUnfit(nothing), *outcome.warnings]), None
    if ignores and not pair.has_modules:  # leaving a module out on one side alone would be a change
        ignores, outcome = (
            None,
            replace(outcome, warnings=[*outcome.warnings, UnusedFlag("--ignore, on timing,", "modules in both runs")]),
        )
    levels, unfit = choose_levels(pair, ignores), unfit_cause(pair)
    findings: list[Finding] = []
    modules, warnings, host = None, outcome.warnings, host_changes(pair, levels)
    settings = ChangedSettings(pair)
    if unfit is None:
        findings, modules = _timing_findings(pair, levels, host, accuracy)
        warnings += kinship_notices(pair)
        explained = [*(finding.sites for finding in findings if finding.sites), *settings.touched_sites()]
        warnings += [*pairing_notices(pair, levels), *noise_notices(pair), *call_count_notices(pair, explained)]
    elif isinstance(unfit, UnequalWork):
        findings = list(kernel_findings(pair, levels))
    elif isinstance(unfit, ColdStart | UnrelatedModels):  # the host's time means nothing, but the kernels' times stand
        findings = [finding for finding in _timing_findings(pair, levels, host, accuracy)[0] if finding.kind != "idle"]
    findings, on_the_device = (findings, ()) if unfit else with_whole_device(pair, levels, findings)
    phases = [] if unfit else pair.by_phase()
    by_phase = _phase_by_phase(findings, phases, levels, accuracy)
    measured = step_changes(pair, [*findings, *by_phase], host)
    judged = step_changes(pair, [*findings, *by_phase], host, levels) if levels.ignored_modules.any() else measured
    rows = [*bridge(pair, levels, findings, host), *overhead_rows(measured)]
    warnings += unprofiled_notices(pair)
    if unfit:
        findings, causes = (
            (settings.added_to(findings), settings.causes) if isinstance(unfit, ColdStart) else (findings, ())
        )
        timed = Timed(measured, judged, rows, UNFIT, causes)
        findings = [replace(finding, cost=None) for finding in findings]
        return replace(
            outcome, findings=findings, timed=timed, timing_unfit=unfit, warnings=[TimingUnfit(unfit), *warnings]
        ), modules
    if phases:
        findings = [*(finding for finding in findings if finding.accuracy == "origin"), *by_phase]
    findings = settings.added_to(findings)
    remarks = (*settings.causes, *on_the_device, *(port_remarks(pair, levels) if is_port(pair) else ()))
    remarks += tuple(slow_step_remarks(pair, judged.step) if judged.profiled else ())
    verdict, warnings = timing_verdict(judged, findings), [*warnings, *step_notices(pair, measured, judged)]
    unfit = None if verdict.verdict == "regressed" else unjudged_phase(pair)
    if unfit := unfit or change_outside_steps(pair, verdict.verdict):
        verdict, warnings = UNFIT, [TimingUnfit(unfit), *warnings]
    findings = with_launching_folded(pair, findings, host)
    timed = Timed(measured, judged, rows, verdict, remarks, max(unmatched_shares(pair)), host.factor)
    return replace(outcome, findings=findings, timed=timed, timing_unfit=unfit, warnings=warnings), modules


def _timing_findings(
    pair: ProfilePair, levels: Levels, host: HostChanges, accuracy: AccuracyReport | None
) -> tuple[list[Finding], ModuleFindings | None]:
    """Collect the findings on modules, operators, kernels, collectives and the host."""
    by_module = levels.finest == Level.MODULE
    join = join_accuracy(pair.module_pairs if by_module else None, accuracy)
    modules = ModuleFindings(ModuleTimes(pair, levels), join) if by_module else None
    findings = [
        *(module_findings(modules, is_port(pair)) if modules else ()),
        *operator_findings(pair, levels),
        *kernel_findings(pair, modules.remaining_levels if modules else levels),
        *communication_findings(pair, levels),
        *host_findings(host, join),
    ]
    findings += unplaced_findings(pair, levels, list(findings))
    return [with_source(finding, pair) for finding in findings], modules


def _phase_by_phase(
    overall: list[Finding], phases: list[ProfilePair], levels: Levels, accuracy: AccuracyReport | None
) -> list[Finding]:
    """Make a server's findings for each phase apart, since a decode step and a prefill have little in common."""
    findings = []
    for pair in phases:
        own = _timing_findings(pair, levels, host_changes(pair, levels), accuracy)[0] if len(phases) > 1 else overall
        findings += [replace(finding, serving=pair.phase) for finding in own if finding.accuracy != "origin"]
    return findings
