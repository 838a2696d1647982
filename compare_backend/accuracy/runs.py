"""The accuracy half of a run of the command: paths in, a report out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from compare_backend.accuracy.caveats import caveats, unfit
from compare_backend.accuracy.checks.comparison import Status, gate_alone
from compare_backend.accuracy.checks.distributions import distribution_named
from compare_backend.accuracy.checks.sampler import SamplerResult, check_samples
from compare_backend.accuracy.diagnosis.judging import judge
from compare_backend.accuracy.diagnosis.modules import module_verdicts
from compare_backend.accuracy.diagnosis.sheets import op_type_sheet, tensor_sheet
from compare_backend.accuracy.dumps.files import read_only_tensor
from compare_backend.accuracy.examining import examine_all
from compare_backend.accuracy.failures import failures_in_order
from compare_backend.accuracy.ignoring import accepted_origins, set_aside_ignored
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps, paired_steps
from compare_backend.accuracy.steps import over_steps
from compare_backend.model.errors import InputError
from compare_backend.model.progress import Progress, unwatched


def compare_dumps(
    base: Path, comparison: Path, options: AccuracyOptions, golden: Path | None = None, progress: Progress = unwatched
) -> AccuracyReport:
    """`golden` is a high-precision truth, against which the base is the baseline and the comparison the candidate."""
    steps = paired_steps(base, comparison, golden, options)
    return over_steps(steps, lambda paired: report_on(paired, options, progress))


def report_on(paired: PairedDumps, options: AccuracyOptions, progress: Progress = unwatched) -> AccuracyReport:
    first, second, pairs, tree = paired.base, paired.comparison, paired.pairs, paired.tree
    examined = examine_all(paired, options, progress)
    in_model = [
        pair for pair in pairs if pair.base_key not in first.beside_model and pair.key not in second.beside_model
    ]
    judged, blame = judge({pair.key: examined[pair.key] for pair in in_model}, tree, options)
    results = {key: judged[key] if key in judged else gate_alone(examined[key], options) for key in examined}
    results = set_aside_ignored(paired, results, blame, options)
    for module in accepted_origins(paired, blame, options):
        del blame.origins[module]
    differing = [
        f"The two runs were given different inputs ({key.name}), so their tensors cannot be expected to agree."
        for key in blame.differing_inputs[:1]
    ]
    return AccuracyReport(
        sheets=[tensor_sheet(pairs, results, blame, roles=tree is not None), op_type_sheet(results)],
        modules=module_verdicts(in_model, results, blame, paired.classes) if tree else [],
        compared=sum(result.judged for result in results.values()),
        failures=failures_in_order(paired, results),
        one_sided=sum(result.one_sided for result in results.values()),
        warnings=list(dict.fromkeys([*caveats(paired, results, options), *differing])),
        missing=sum(result.status is Status.ONLY_BASE for result in results.values()),
        base_calls=list(first.classes.items()) or None,
        comparison_calls=list(second.classes.items()) or None,
        unfit=unfit(results),
    )


def check_saved_samples(paths: Sequence[Path], distribution: str, parameters: dict[str, float]) -> SamplerResult:
    """`paths`: the samples, then optionally a second draw with the same seed, then one with another seed."""
    expected = distribution_named(distribution, parameters)
    if not 1 <= len(paths) <= 3:
        raise InputError("give one file of samples, then optionally one with the same seed and one with another seed")
    return check_samples(expected, *map(read_only_tensor, paths))
