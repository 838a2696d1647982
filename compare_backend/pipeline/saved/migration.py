"""Turns a recording of format 1 into one of format 2, with "not recorded" for all that format 1 lacks."""

from __future__ import annotations

from typing import Any

from compare_backend.pipeline.saved.schema import TABLES


def from_format_1(recording: dict[str, Any]) -> dict[str, Any]:
    """Add the tables and columns that format 1 never had. Nothing else is filled in, so a damaged file is refused."""
    tables = dict(recording["tables"])
    del tables["gaps"]  # the longest gaps, whose time, cause and place are all in `idle` too
    for name, table in TABLES.items():
        if table.is_new:
            tables[name] = {key: [] for key in table.columns}
        elif name in tables:
            rows = max(map(len, tables[name].values()), default=0)
            added = {key: column.in_format_1 for key, column in table.columns.items() if column.in_format_1 is not None}
            tables[name] = tables[name] | {key: [value] * rows for key, value in added.items()}
    capture = {key: value for key, value in recording["capture"].items() if key not in ("path", "warnings")}
    facts = recording["facts"] | {"warm_up": 0, "cold_start": False, "unprofiled": []}
    return recording | {"capture": capture, "facts": facts, "tables": tables}
