"""Compares two dumps from start to finish: takes their paths, and returns an `AccuracyReport`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.caveats import caveats, unfit
from compare_backend.accuracy.checks.comparison import gate_alone
from compare_backend.accuracy.checks.distributions import distribution_named
from compare_backend.accuracy.checks.sampler import SamplerResult, check_samples
from compare_backend.accuracy.diagnosis.judging import judge
from compare_backend.accuracy.diagnosis.modules import module_verdicts
from compare_backend.accuracy.diagnosis.notices import DifferentDraws, DifferentInputs
from compare_backend.accuracy.diagnosis.sheets import op_type_sheet, tensor_sheet
from compare_backend.accuracy.dumps.files import read_only_tensor
from compare_backend.accuracy.examining import examine_all
from compare_backend.accuracy.failures import count_missing, failures_in_order
from compare_backend.accuracy.ignoring import accepted_origins, set_aside_ignored
from compare_backend.accuracy.measuring.comparable import comparable
from compare_backend.accuracy.measuring.measurements import measure_model
from compare_backend.accuracy.notices import DumpStepsCompared, SomeTensors
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import AccuracyReport, TensorFailure
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps, paired_steps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.model.progress import Progress, unwatched


def compare_dumps(
    base: Path, comparison: Path, options: AccuracyOptions, golden: Path | None = None, progress: Progress = unwatched
) -> AccuracyReport:
    """Compare every step that both dumps have. `golden` is a high-precision truth for the three-way check."""
    steps = paired_steps(base, comparison, golden, options)
    return _over_steps(steps, lambda paired: report_on(paired, options, progress))


def report_on(paired: PairedDumps, options: AccuracyOptions, progress: Progress = unwatched) -> AccuracyReport:
    """Measure and judge the tensors of one step, and lay the results out as a report."""
    paired = comparable(paired)
    first, second, tree = paired.base, paired.comparison, paired.tree
    examined = examine_all(paired, options, progress)
    pairs = {pair.key: pair for pair in paired.pairs}
    in_model = {
        key: examined[key]
        for key, pair in pairs.items()
        if tree and pair.base_key not in first.from_loose_files and key not in second.from_loose_files
    }
    measured = measure_model(paired, in_model, options)
    found = judge(measured)
    pairs |= {key: Pair(key, key, None, None, None) for key in found.rows if key not in pairs}
    paired = replace(paired, pairs=list(pairs.values()))
    results = {key: found.rows[key] if key in found.rows else gate_alone(examined[key], options) for key in pairs}
    results = set_aside_ignored(paired, results, found.origins, options)
    found = found.without_origins(accepted_origins(paired, found.origins, options))
    own_errors = {key: figures.error for key, figures in measured.own.items()}
    rows = tensor_sheet(paired.pairs, results, found.origins, own_errors, tree is not None)
    return AccuracyReport(
        sheets=[rows, op_type_sheet(results)],
        modules=module_verdicts(measured, found, results),
        compared=sum(result.judged for result in results.values()),
        failures=[] if found.unfit else failures_in_order(paired, results),
        one_sided=sum(result.one_sided for result in results.values()),
        warnings=list(dict.fromkeys([*found.warnings, *caveats(paired, results, options)])),
        missing=count_missing(paired, results),
        base_calls=list(first.classes.items()) or None,
        comparison_calls=list(second.classes.items()) or None,
        unfit=found.unfit or unfit(results),
        highlights=found.highlights,
        quality=None if isinstance(found.unfit, DifferentInputs | DifferentDraws) else measured.quality,
        quantised=found.quantised,
    )


def check_saved_samples(paths: Sequence[Path], distribution: str, parameters: dict[str, float]) -> SamplerResult:
    """Check saved draws against a distribution.

    `paths` are the samples, then optionally a second draw with the same seed, then one with another seed.
    """
    expected = distribution_named(distribution, parameters)
    if not 1 <= len(paths) <= 3:
        raise InputError("give one file of samples, then optionally one with the same seed and one with another seed")
    return check_samples(expected, *map(read_only_tensor, paths))


def _over_steps(steps: Iterable[PairedDumps], report_on: Callable[[PairedDumps], AccuracyReport]) -> AccuracyReport:
    """Report on each step, and add up the counts. The sheets and modules are those of the first step that fails."""
    numbers: list[int] = []
    brief: list[AccuracyReport] = []  # without their sheets, which are large
    shown, place = None, 0
    for paired in steps:
        report = report_on(paired)
        if paired.step is None:
            return report
        if shown is None or _gravity(report) > _gravity(shown):
            shown, place = report, len(numbers)
        numbers.append(paired.step)
        brief.append(replace(report, sheets=[], modules=[]))
    assert shown is not None
    if len(numbers) == 1:
        return shown

    rows = {name: row for row, name in enumerate(shown.sheets[0].columns[0].values)}
    failures = [
        _in_step(failure, number, failure.row if report is brief[place] else rows.get(failure.name, 0))
        for number, report in zip(numbers, brief, strict=True)
        for failure in report.failures
    ]
    failing = tuple(number for number, report in zip(numbers, brief, strict=True) if report.failures)
    summary = DumpStepsCompared(tuple(numbers), failing, numbers[place])
    warnings: dict[object, Notice] = {}
    for notice in (notice for report in (shown, *brief) for notice in report.warnings):
        warnings.setdefault(notice.circumstance if isinstance(notice, SomeTensors) else notice, notice)
    return replace(
        shown,
        compared=sum(report.compared for report in brief),
        failures=failures,
        one_sided=sum(report.one_sided for report in brief),
        missing=sum(report.missing for report in brief),
        warnings=[*warnings.values()],
        highlights=(summary, *shown.highlights),
    )


def _gravity(report: AccuracyReport) -> tuple[bool, bool]:
    """Rank a step's report: a failure outranks missing tensors, which outrank a pass."""
    wrong = bool(report.failures or report.unfit)
    return wrong, wrong or bool(report.missing) or not report.compared


def _in_step(failure: TensorFailure, number: int, row: int) -> TensorFailure:
    return replace(failure, name=f"{failure.name} in step {number}", row=row)
