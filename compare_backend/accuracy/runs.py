"""The accuracy half of a run of the command: paths in, a report out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.comparison import Evidence, Status, examine, gate_alone
from compare_backend.accuracy.distributions import distribution_named
from compare_backend.accuracy.dumps.files import named_as_shards, read_only_tensor
from compare_backend.accuracy.dumps.opening import open_dump
from compare_backend.accuracy.judging import Results, judge
from compare_backend.accuracy.modules import module_verdicts
from compare_backend.accuracy.op_types import op_type
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.origins import Blame
from compare_backend.accuracy.outcome import AccuracyReport, TensorFailure
from compare_backend.accuracy.pairing import NameMap, Pair, pair_up, tree_source
from compare_backend.accuracy.sampler import SamplerResult, check_samples
from compare_backend.accuracy.sheets import op_type_sheet, tensor_sheet
from compare_backend.model.errors import InputError
from compare_backend.model.progress import Progress, unwatched


def compare_dumps(
    base: Path, comparison: Path, options: AccuracyOptions, golden: Path | None = None, progress: Progress = unwatched
) -> AccuracyReport:
    """`golden` is a high-precision truth, against which the base is the baseline and the comparison the candidate."""
    first, second, truth = open_dump(base), open_dump(comparison), open_dump(golden) if golden else None
    if sharded := {stem for dump in (first, second, truth) if dump for stem in dump.sharded}:
        first, second = named_as_shards(first, sharded), named_as_shards(second, sharded)
        truth = truth and named_as_shards(truth, sharded)
    rename = NameMap(options.tensor_name_map)
    pairs = pair_up(first, second, truth, rename)
    if golden and not any(pair.truth for pair in pairs):
        raise InputError(f"{golden}: none of its tensors has the name of one in the base or the comparison")
    classes = {**{rename(name): kind for name, kind in first.classes.items()}, **second.classes}
    tree = rename.tree(first.tree) if first.tree and tree_source(first, second) is first else second.tree

    examined = _examine_all(pairs, classes, options, progress)
    in_model = [
        pair for pair in pairs if pair.base_key not in first.beside_model and pair.key not in second.beside_model
    ]
    judged, blame = judge({pair.key: examined[pair.key] for pair in in_model}, tree, options)
    results = {key: judged[key] if key in judged else gate_alone(examined[key], options) for key in examined}
    failed = [(row, key, result) for row, (key, result) in enumerate(results.items()) if result.failed]
    failed.sort(key=lambda failure: -failure[2].severity)
    warnings = [warning for dump in (first, second, truth) if dump for warning in dump.warnings]
    warnings += [f"tensor_name_map: no base tensor starts with {name!r}." for name in rename.unused]
    return AccuracyReport(
        sheets=[tensor_sheet(pairs, results, blame, roles=tree is not None), op_type_sheet(results)],
        modules=module_verdicts(in_model, results, blame, classes) if tree else [],
        compared=sum(result.judged for result in results.values()),
        failures=[TensorFailure(result.name, key.call.module, result.reason, row) for row, key, result in failed],
        one_sided=sum(result.one_sided for result in results.values()),
        warnings=list(dict.fromkeys([*warnings, *_caveats(results, blame, options, golden)])),
        missing=sum(result.status is Status.ONLY_BASE for result in results.values()),
        base_calls=list(first.classes.items()) or None,
        comparison_calls=list(second.classes.items()) or None,
    )


def check_saved_samples(paths: Sequence[Path], distribution: str, parameters: dict[str, float]) -> SamplerResult:
    """`paths`: the samples, then optionally a second draw with the same seed, then one with another seed."""
    expected = distribution_named(distribution, parameters)
    if not 1 <= len(paths) <= 3:
        raise InputError("give one file of samples, then optionally one with the same seed and one with another seed")
    return check_samples(expected, *map(read_only_tensor, paths))


def _examine_all(pairs: list[Pair], classes: dict[str, str], options: AccuracyOptions, progress: Progress) -> Results:
    sizes = [math.prod(pair.base.shape) if pair.base and pair.comparison else 0 for pair in pairs]
    results, done, total = {}, 0, sum(sizes) or 1
    for pair, size in zip(pairs, sizes, strict=True):
        progress("Comparing tensors", done / total)
        module = pair.key.call.module
        result = examine(pair.key.name, pair.base, pair.comparison, options, pair.truth)
        results[pair.key] = replace(result, op_type=op_type(module, classes.get(module, "")))
        done += size
    progress("Comparing tensors", 1.0)
    return results


def _caveats(results: Results, blame: Blame, options: AccuracyOptions, golden: Path | None) -> Iterator[str]:
    def some(condition: str, names: list[str]) -> list[str]:
        return [f"{len(names)} of {len(results)} tensors {condition}, such as {name}." for name in names[:1]]

    rows = list(results.values())
    judged = [row for row in rows if row.judged]
    if not judged:
        yield "No tensors could be compared. If modules were renamed, give --tensor_name_map."
    for status, condition in (
        (Status.ONLY_BASE, "are only in the base"),
        (Status.ONLY_COMPARISON, "are only in the comparison"),
    ):
        yield from some(condition, [row.name for row in rows if row.status is status])
    skipped = [f"{row.name} ({row.reason})" for row in rows if row.status is Status.NOT_COMPARED]
    yield from some("could not be compared", skipped)
    yield from some(
        "were compared on a sample of their values", [r.name for r in rows if r.evidence is Evidence.SAMPLE]
    )
    if any(row.evidence is Evidence.STATISTICS for row in rows):
        yield "Statistics alone can miss a fault: equal max, min, mean and norm do not prove equal tensors."
    if options.verify_mode:
        unverified = [row.name for row in judged if row.evidence in (Evidence.STATISTICS, Evidence.CHECKSUM)]
        yield from some(f"have no values for verify_mode {options.verify_mode} to check", unverified)
    if golden:
        unchecked = [row.name for row in judged if row.three_way is None and row.relative_error is not None]
        yield from some("had no golden values for the three-way check", unchecked)
    for key in blame.differing_inputs[:1]:
        yield f"The two runs were given different inputs ({key.name}), so their tensors cannot be expected to agree."
    if unused := options.unused_settings():
        mode = f"verify_mode {options.verify_mode}" if options.verify_mode else "the default check; set --verify_mode"
        yield f"{', '.join(unused)}: not used by {mode}."
