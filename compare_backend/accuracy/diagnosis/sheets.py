"""Builds the sheets AccuracyCompare and AccuracyByOpType from the judged tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compare_backend.accuracy.checks.comparison import TensorComparison
from compare_backend.accuracy.checks.tensor_sets import by_op_type
from compare_backend.accuracy.diagnosis.modules import phase_of
from compare_backend.accuracy.diagnosis.result import Origin
from compare_backend.accuracy.dumps.dump import ROOT_KEY, Key
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.sheet import Column, ColumnSide, Format, Sheet, Tone


def tensor_sheet(
    pairs: Sequence[Pair],
    judged: Mapping[Key, TensorComparison],
    origins: Mapping[str, Origin],
    own_errors: Mapping[Key, float | None],
    roles: bool,
) -> Sheet:
    """A row per tensor, in execution order. Columns that no row fills are left out, apart from the main ones."""
    results = list(judged.values())
    origin_of = {origin.key: module or ROOT_KEY for module, origin in origins.items()}
    tones = [Tone.ALARM if key in origin_of else _tone(result) for key, result in judged.items()]

    def column(header: str, style: Format, value: Callable[[Any], Any], side: ColumnSide | None = None) -> Column:
        return Column(header, style, [value(result) for result in results], side)

    def of_three_way(header: str, style: Format, figure: str) -> Column:
        return column(header, style, lambda result: getattr(result.three_way, figure, None))

    def of_verifier(header: str, figure: str) -> Column:
        return column(header, Format.SCIENTIFIC, lambda r: getattr(r.verification, "figures", {}).get(figure))

    base_names = [
        pair.base_key.name if pair.base_key and pair.base_key.name != pair.key.name else None for pair in pairs
    ]
    optional = [
        Column("Name", Format.TEXT, base_names, ColumnSide.BASE),
        column("Elements Beyond Limit", Format.COUNT, lambda r: getattr(r.verification, "failures", None)),
        of_verifier("Max Element Relative Error", "max_relative_error"),
        of_verifier("MERE", "mere"),
        of_verifier("MARE", "mare"),
        column("Three-Way", Format.TEXT, lambda r: None if r.three_way is None else "pass" if r.three_way else "FAIL"),
        of_three_way("MARE Ratio", Format.DECIMAL, "mare_ratio"),
        of_three_way("MERE Ratio", Format.DECIMAL, "mere_ratio"),
        of_three_way("RMSE Ratio", Format.DECIMAL, "rmse_ratio"),
        of_three_way("Relative Error Ratio", Format.DECIMAL, "relative_error_ratio"),
        of_three_way("Error Balance", Format.SCIENTIFIC, "error_balance"),
        of_three_way("Error Balance To Baseline", Format.SCIENTIFIC, "error_balance_to_baseline"),
    ]
    columns = [
        column("Tensor", Format.NAME, lambda r: r.name),
        Column("Kind", Format.TEXT, [key.role.value if roles else "tensor" for key in judged]),
        Column("Result", Format.TEXT, [result.status.value for result in results], tones=tones),
        Column(
            "Origin",
            Format.TEXT,
            [origin_of.get(key) for key in judged],
            tones=[tone if tone is Tone.ALARM else Tone.NEUTRAL for tone in tones],
        ),
        column("Cosine", Format.PRECISE, lambda r: r.cosine),
        Column("Relative Error", Format.SCIENTIFIC, [result.relative_error for result in results], tones=tones),
        *filter(_is_filled, [Column("Own Error", Format.SCIENTIFIC, [own_errors.get(key) for key in judged])]),
        column("Limit", Format.SCIENTIFIC, lambda r: r.limit),
        column("Max Difference", Format.SCIENTIFIC, lambda r: r.max_difference),
        column("Mean Difference", Format.SCIENTIFIC, lambda r: r.mean_difference),
        column("Reason", Format.TEXT, lambda r: r.reason),
        column("Flags", Format.TEXT, _flags),
        column("Worst Index", Format.TEXT, lambda r: _bracketed(r.first_unmatched or r.worst_index)),
        column("Op Type", Format.TEXT, lambda r: r.op_type),
        column("Compared By", Format.TEXT, lambda r: r.evidence.value or None),
        *(extra for extra in optional[1:] if _is_filled(extra)),
        *filter(_is_filled, optional[:1]),
        column("Dtype", Format.TEXT, lambda r: r.base_dtype, ColumnSide.BASE),
        column("Shape", Format.TEXT, lambda r: _bracketed(r.base_shape), ColumnSide.BASE),
        column("Norm", Format.SCIENTIFIC, lambda r: r.base_norm, ColumnSide.BASE),
        column("Dtype", Format.TEXT, lambda r: r.comparison_dtype, ColumnSide.COMPARISON),
        column("Shape", Format.TEXT, lambda r: _bracketed(r.comparison_shape), ColumnSide.COMPARISON),
        column("Norm", Format.SCIENTIFIC, lambda r: r.comparison_norm, ColumnSide.COMPARISON),
    ]
    return Sheet("AccuracyCompare", columns)


def op_type_sheet(judged: Mapping[Key, TensorComparison]) -> Sheet:
    """A row for each type of operation in each pass. Gradients are kept apart, since their errors are larger."""
    groups = [
        (kind, direction, statistics)
        for direction in ("forward", "backward", "update")
        for kind, statistics in by_op_type(judged[key] for key in judged if phase_of(key.role) == direction).items()
    ]

    def column(header: str, style: Format, figure: str, tones: list[Tone] | None = None) -> Column:
        return Column(header, style, [getattr(statistics, figure) for *_, statistics in groups], tones=tones)

    columns = [
        Column("Op Type", Format.NAME, [kind for kind, *_ in groups]),
        Column("Pass", Format.TEXT, [direction for _, direction, _ in groups]),
        column("Tensors", Format.COUNT, "count"),
        column(
            "Failed", Format.COUNT, "failed", [Tone.WORSE if group.failed else Tone.NEUTRAL for *_, group in groups]
        ),
        column("Not Compared", Format.COUNT, "not_compared"),
        column("Mean Cosine", Format.PRECISE, "mean_cosine"),
        column("Min Cosine", Format.PRECISE, "min_cosine"),
        column("Max Relative Error", Format.SCIENTIFIC, "max_relative_error"),
        column("Max Difference", Format.SCIENTIFIC, "max_difference"),
        column("Mean Difference", Format.SCIENTIFIC, "mean_difference"),
        column("Worst Tensor", Format.TEXT, "worst"),
    ]
    return Sheet("AccuracyByOpType", columns)


def _tone(result: TensorComparison) -> Tone:
    return Tone.NEUTRAL if result.passed else Tone.WORSE if result.failed else Tone.CAUTION


def _flags(result: TensorComparison) -> str | None:
    flags = {"NaN": result.has_nan, "Inf": result.has_inf, "zero norm": result.zero_norm}
    return ", ".join(flag for flag, raised in flags.items() if raised) or None


def _bracketed(numbers: tuple[int, ...] | None) -> str | None:
    return None if numbers is None else str(list(numbers))


def _is_filled(column: Column) -> bool:
    return any(value is not None for value in column.values)
