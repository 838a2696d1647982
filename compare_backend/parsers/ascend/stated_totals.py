"""Checks a table of kernels against the vendor's totals beside it. A table that was cut looks like a faster run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.trace import DeviceWork, Kind
from compare_backend.parsers.ascend.csv_table import Field, extras, read_csv
from compare_backend.parsers.notices import CsvLacksKernels

_ROUNDING = 0.005  # of a total; the sample captures' tables hold at least 99.9% of each


def missing_from(rows: DeviceWork, folder: Path) -> CsvLacksKernels | None:
    sends = rows.kind == Kind.COMMUNICATION
    everything = np.ones(len(rows), bool)
    checks = [
        ("op_statistic*.csv", "Total Time(us)", everything),
        ("step_trace_time.csv", "Computing", ~sends),
    ]
    if sends.any():  # some releases list no collectives in the table
        checks.append(("step_trace_time.csv", "Communication", sends))
    found = [
        CsvLacksKernels(name, float(1 - rows.duration[chosen].sum() / stated))
        for pattern, column, chosen in checks
        for name, stated in _totals(folder, pattern, column)
    ]
    return max((one for one in found if one.share > _ROUNDING), key=lambda one: one.share, default=None)


def _totals(folder: Path, pattern: str, column: str) -> Iterator[tuple[str, float]]:
    """In nanoseconds. Of several exports the last counts, and a file that cannot be read states nothing."""
    for path in sorted(folder.glob(pattern))[-1:]:
        try:
            total = np.nansum(read_csv(path, {"time": Field((column,), extras, required=True)})["time"])
        except InputError:
            continue
        if total > 0:
            yield path.name, float(total) * 1000
