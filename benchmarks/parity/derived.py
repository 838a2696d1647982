"""Diffs, ratios and averages: both tools must get them from their other cells by the same formula."""

from parity.audit import ROUNDING, Audit
from parity.workbooks import Row, Table

_DURATION = ("Duration(ms)", "Total Duration(us)", "Device Duration(ms)", "Device Duration(us)")
_SOURCES = {  # of each, the first that a row has filled in
    "Diff Duration(ms)": _DURATION,
    "Diff Duration(us)": _DURATION,
    "Diff Memory(MB)": ("Allocated Memory(MB)",),
    "Diff Size(KB)": ("Size(KB)",),
    "Diff Ratio": (*_DURATION, "Allocated Memory(MB)", "Size(KB)"),
    "Device Total Time Diff(ms)": ("Device Total Time(ms)",),
    "Device Total Time Diff(us)": ("Device Total Time(us)",),
    "Device Self Time Diff(ms)": ("Device Self Time(ms)",),
    "Device Self Time Diff(us)": ("Device Self Time(us)",),
    "Diff Total Ratio": (
        *("Total Duration(ms)", "Total Duration(us)", "Device Total Time(ms)", "Device Total Time(us)"),
        *("Device Self Time(ms)", "Device Self Time(us)"),
    ),
    "Diff Self Ratio": ("Self Time(ms)",),
    "Diff Avg Ratio": ("Avg Duration(ms)", "Avg Duration(us)"),
    "Diff Calls Ratio": ("Calls",),
}


def check_derived(audit: Audit, table: Table, rounding: float) -> None:
    """`rounding` is how far a shown average may be from total / calls."""
    sides = table.side(0), table.side(1)
    for number, rows in enumerate(zip(*sides, strict=True), 1):
        for header in _SOURCES.keys() & rows[0].keys():
            _check_change(audit, f"row {number} {header}", header, rows)
        for side, row in enumerate(rows):
            for unit in ("ms", "us"):
                if row.get(f"Avg Duration({unit})"):
                    average = row[f"Total Duration({unit})"] / row["Calls"]
                    audit.equal(f"row {number} average", average, row[f"Avg Duration({unit})"], rounding)
            if "Duration Ratio" in row:
                share = row["Duration(ms)"] / sides[side][-1]["Duration(ms)"]
                audit.equal(f"row {number} share", share, row["Duration Ratio"], 1e-4)


def _check_change(audit: Audit, what: str, header: str, rows: tuple[Row, ...]) -> None:
    source = next((name for name in _SOURCES[header] if any(row.get(name) is not None for row in rows)), None)
    if source is None or any(row.get("Task Name") for row in rows):
        audit.require(rows[0][header] is None, f"{what} should be blank")
        return
    base, comparison = (row[source] or 0 for row in rows)
    if "Ratio" not in header:
        audit.equal(what, comparison - base, rows[0][header], ROUNDING)
    else:
        audit.equal(what, comparison / base if base else "INF" if comparison else 1, rows[0][header], 1e-4)
