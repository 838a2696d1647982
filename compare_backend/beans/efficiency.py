"""OperatorEfficiency: each operator, shapes and types, with its rates and its distance from the device's limit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from compare_backend.beans.figures import MS, US, diff, per_side, reordered, where_different
from compare_backend.beans.kernel_names import kernel_name
from compare_backend.beans.rooflines import chosen_peaks, roofline
from compare_backend.beans.tones import device_tones
from compare_backend.model.columns import Interner, inverse, pick
from compare_backend.model.problems import size_text
from compare_backend.model.sheet import Column, Format, Sheet, Values
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.parsers.peaks import Peaks
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Profile

_UNLISTED_SHARE = 0.1  # of compute time; with more that has no shapes, a missing row does not mean missing work
NAME = "OperatorEfficiency"
TOTAL, TFLOPS, GBPS, PEAK_TFLOPS, PEAK_GBPS = "Step Total(ms)", "TFLOP/s", "GB/s", "Peak TFLOP/s", "Peak GB/s"


def has_shapes(profile: Profile) -> bool:
    return bool(profile.workloads.shapes.any())


def efficiency(pair: ProfilePair, peak_tflops: float | None, peak_gbps: float | None) -> Sheet:
    rows, peaks = pair.workloads.rows, chosen_peaks(pair.profiles, peak_tflops, peak_gbps)
    size, tables = len(rows[0]), both(lambda side: pair[side].workloads)
    site_rows = both(lambda side: pick(_rows_of_workloads(pair, side), pair[side].sites.workload))
    totals = both(lambda side: np.bincount(site_rows[side] + 1, pair.site_time[side], size + 1)[1:] / MS)

    def texts(column: str) -> Both[np.ndarray]:
        def of(side: int) -> np.ndarray:
            ids = pick(getattr(tables[side], column), rows[side], 0)
            return np.where(ids > 0, pair[side].text[ids], np.array(None))

        return both(of)

    def either(values: Both[np.ndarray]) -> np.ndarray:
        return np.where(rows[0] >= 0, *values)

    def figures(side: int) -> Iterator[tuple[str, Format, Values]]:
        def own(values: np.ndarray, missing: object = np.nan) -> np.ndarray:
            return pick(values, rows[side], missing)

        kernels = _kernels(pair[side])
        rates = roofline(pair[side], peaks[side], kernels)
        yield "Calls", Format.COUNT, own(tables[side].calls, 0)
        yield "Duration(us)", Format.DECIMAL, own(tables[side].median / US)
        yield TOTAL, Format.MILLISECONDS, totals[side]
        yield TFLOPS, Format.DECIMAL, own(rates.tflops)
        yield GBPS, Format.COUNT, own(rates.gbps)
        yield "Share of Peak", Format.PERCENT, own(rates.share)
        yield "Bound", Format.TEXT, own(rates.bound, None)
        yield "Kernels", Format.LINES, own(kernels, None)
        yield PEAK_TFLOPS, Format.COUNT, own(rates.peak_tflops)
        yield PEAK_GBPS, Format.COUNT, own(np.where(rates.gbps > 0, peaks[side].gbps or np.nan, np.nan))

    operators, dtypes = texts("operator"), texts("dtype")
    durations = both(lambda side: pick(tables[side].median, rows[side], np.nan))
    unlisted = both(lambda side: _unlisted_share(pair, side))
    # Where one run shows less of its work than the other, what it lacks here has not gone.
    comparable = (np.minimum(*rows) >= 0) | (abs(unlisted[1] - unlisted[0]) <= _UNLISTED_SHARE)
    change = np.where(comparable, diff(totals), np.nan)
    columns = [
        Column("Operator", Format.NAME, either(operators)),
        Column("Size", Format.TEXT, either(both(lambda side: pick(_sizes(pair[side]), rows[side], None)))),
        Column("Diff(ms)", Format.MILLISECONDS, change, tones=device_tones(pair, site_rows, size) * comparable),
        Column("Diff Ratio", Format.PERCENT, durations[1] / np.where(durations[0] > 0, durations[0], np.nan)),
        *per_side(figures),
        Column("Input Shape", Format.LINES, either(texts("shapes"))),
        Column("Input Type", Format.LINES, either(texts("dtypes"))),
        Column("Comparison Operator", Format.TEXT, where_different(either(operators), operators[1])),
        Column("Comparison Type", Format.TEXT, where_different(either(dtypes), dtypes[1])),
    ]
    order = np.lexsort((-np.maximum(*totals), -np.abs(np.nan_to_num(change))))
    return Sheet(NAME, reordered(columns, order), " ".join(_notes(pair, peaks, max(unlisted))), frozen_columns=2)


def _rows_of_workloads(pair: ProfilePair, side: int) -> np.ndarray:
    """Each workload's row in the sheet. A repeat's workload shares the row of its equal in the first recording."""
    table, alike = pair[side].workloads, Interner[tuple[float, ...]]()
    rows = inverse(pair.workloads.rows[side], len(table))
    if pair[side].recordings == 1:
        return rows
    facts = table.operator, table.shapes, table.dtypes, table.flops, table.bytes
    ids = alike.ids(zip(*(fact.tolist() for fact in facts), strict=True))
    return rows[np.unique(ids, return_index=True)[1][ids]]


def _sizes(profile: Profile) -> np.ndarray:
    table = profile.workloads
    facts = zip(table.work_kind.tolist(), table.size.tolist(), table.shapes.tolist(), strict=True)
    sizes = (size_text(kind, profile.dims.get(size, ()), profile.dims.get(shapes, ())) for kind, size, shapes in facts)
    return np.array([size or None for size in sizes], object)


def _kernels(profile: Profile) -> np.ndarray:
    """Per workload, its kernels' names, the costliest first."""
    sites, names = profile.sites, [dict[str, None]() for _ in range(len(profile.workloads))]
    order = np.argsort(-profile.site_device, kind="stable")
    order = order[sites.workload[order] >= 0]
    for row, label, family in dict.fromkeys(
        zip(*(column[order].tolist() for column in (sites.workload, sites.label, sites.type)), strict=True)
    ):
        names[row][kernel_name(profile.text[label], profile.text[family])] = None
    return np.array([", ".join(some) for some in names], object)


def _notes(pair: ProfilePair, peaks: Both[Peaks], unlisted: float) -> Iterator[str]:
    yield "Duration and rates are those of the median call."
    for device, (tflops, gbps) in {pair[side].capture.device: own for side, own in enumerate(peaks)}.items():
        if lacking := ["--peak_tflops"] * (not tflops) + ["--peak_gbps"] * (not gbps):
            partly = "Share of Peak is of one limit only" if len(lacking) == 1 else "Peaks are not known"
            yield f"{partly} for {device or 'an unnamed device'}: give {' and '.join(lacking)}."
    if unlisted > _UNLISTED_SHARE:
        yield f"Up to {unlisted:.0%} of a run's compute time has no operator with shapes, and so no rate."


def _unlisted_share(pair: ProfilePair, side: int) -> float:
    """The share of a side's compute time that has no recorded shapes, and so no rate."""
    sites = pair[side].sites
    time = pair.site_time[side] * (sites.kind == Kind.COMPUTE)
    return float(time[pick(pair[side].workloads.shapes, sites.workload, 0) == 0].sum() / max(time.sum(), 1))
