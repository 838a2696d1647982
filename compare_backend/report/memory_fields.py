"""The JSON report's `peak_memory`."""

from __future__ import annotations

from typing import Any

from compare_backend.findings.memory.change import MemoryChange


def memory_fields(change: MemoryChange | None, alone: bool) -> dict[str, Any]:
    """A run that is looked at alone is the base. Whatever a side lacks is null."""
    base, comparison = change.sides if change else (None, None)
    comparison = None if alone else comparison
    return {
        "base_bytes": base and base.peak,
        "comparison_bytes": comparison and comparison.peak,
        "base_growth_bytes": base and base.growth,
        "comparison_growth_bytes": comparison and comparison.growth,
        "rows": [
            {"name": row.name, "base_bytes": base and row.sizes[0], "comparison_bytes": comparison and row.sizes[1]}
            for row in (change.rows if change else ())
        ],
    }
