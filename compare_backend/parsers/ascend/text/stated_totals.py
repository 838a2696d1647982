"""Checks a table of kernels against the vendor's totals beside it. A table that was cut looks like a faster run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.errors import InputError
from compare_backend.model.trace import DeviceWork, Kind
from compare_backend.parsers.ascend.text.csv_table import Field, extras, read_csv
from compare_backend.parsers.notices import CsvLacksKernels

_ROUNDING = 0.005  # of a total; the sample captures' tables hold at least 99.9% of each


def missing_from(rows: DeviceWork, text: Interner[str], folder: Path) -> CsvLacksKernels | None:
    """Return a warning if the kernels add up to less than one of the vendor's totals."""
    found = [
        CsvLacksKernels(name, float(1 - rows.duration[chosen].sum() / (1000 * stated)))
        for name, microseconds, chosen in _totals(rows, text, folder)
        if (stated := np.nansum(microseconds)) > 0
    ]
    return max((one for one in found if one.share > _ROUNDING), key=lambda one: one.share, default=None)


def _totals(rows: DeviceWork, text: Interner[str], folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each file's name, its times, and the rows that should add up to them. An unreadable file is skipped."""
    by_type = {"type": Field(("OP Type",), text.ids, True), "time": Field(("Total Time(us)",), extras, True)}
    by_step = {name: Field((name,), extras, True) for name in ("Computing", "Communication")}
    sends = rows.kind == Kind.COMMUNICATION
    for path in sorted(folder.glob("op_statistic*.csv"))[-1:] if rows.type.any() else ():  # the newest export
        with suppress(InputError):
            stated = read_csv(path, by_type)
            yield path.name, stated["time"], ~sends | np.isin(rows.type, stated["type"])
    for path in folder.glob("step_trace_time.csv"):
        with suppress(InputError):
            stated = read_csv(path, by_step)
            yield path.name, stated["Computing"], ~sends
            if sends.any():  # a table may list no collectives at all
                yield path.name, stated["Communication"], sends
