"""What a reader must know about the evidence: what was left out, and what cannot be judged."""

from __future__ import annotations

from collections.abc import Iterator

from compare_backend.accuracy.checks.comparison import Evidence, Status
from compare_backend.accuracy.diagnosis.judging import Results
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.model.notice import Notice


def unfit(results: Results) -> Notice | None:
    return None


def caveats(paired: PairedDumps, results: Results, options: AccuracyOptions) -> Iterator[str]:
    def some(condition: str, names: list[str]) -> list[str]:
        return [f"{len(names)} of {len(results)} tensors {condition}, such as {name}." for name in names[:1]]

    dumps = (paired.base, paired.comparison, paired.golden)
    yield from (warning for dump in dumps if dump for warning in dump.warnings)
    yield from (f"tensor_name_map: no base tensor starts with {name!r}." for name in paired.rename.unused)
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
    if paired.golden:
        unchecked = [row.name for row in judged if row.three_way is None and row.relative_error is not None]
        yield from some("had no golden values for the three-way check", unchecked)
    if unused := options.unused_settings():
        mode = f"verify_mode {options.verify_mode}" if options.verify_mode else "the default check; set --verify_mode"
        yield f"{', '.join(unused)}: not used by {mode}."
