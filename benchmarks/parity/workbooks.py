"""Reads either tool's workbook."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl

Row = dict[str, Any]
_KERNEL = re.compile(r"(.*?)(?:, (?:\d+|None), \w+(?:, \[input shapes: .*\])?)? \[duration: ([\d.e-]+)\]")
_KERNEL_TOTAL = re.compile(r"(.*), \[number: (\d+)\], \[duration_ms: ([\d.e-]+)\]")
_ALLOCATION = re.compile(r"(.*), \(.*\), \[duration: ([\d.e-]+)\], \[size: ([\d.e-]+)\]")


@dataclass(frozen=True)
class Table:
    banners: list[tuple[str, str]]  # range and text
    headers: list[str]
    rows: list[tuple]
    columns: list[range]  # under each side's banner

    def side(self, side: int) -> list[Row]:
        """Each row without the other side's cells, by header less `Base ` or `Comparison `."""
        kept = [place for place in range(len(self.headers)) if place not in self.columns[1 - side]]
        names = {
            place: re.sub("^(Base|Comparison) ", "", self.headers[place])
            if place in self.columns[side]
            else self.headers[place]
            for place in kept
        }
        stack = ("Base Call Stack", "Comparison Call Stack")[side]
        names |= {place: "Call Stack" for place, name in names.items() if name == stack}
        return [{name: row[place] for place, name in names.items()} for row in self.rows]


def read_workbook(path: Path) -> dict[str, Table]:
    tables = {}
    for sheet in openpyxl.load_workbook(path):
        spans = sorted(sheet.merged_cells.ranges, key=lambda span: span.min_col)
        headers, *rows = sheet.iter_rows(min_row=3, values_only=True)
        banners = [(span.coord, sheet.cell(span.min_row, span.min_col).value) for span in spans]
        tables[sheet.title] = Table(banners, list(headers), rows, [range(s.min_col - 1, s.max_col) for s in spans])
    return tables


def kernels_in(cell: str | None) -> list[tuple[str, float]]:
    """Name and microseconds."""
    return [(name, float(duration)) for name, duration in _lines(_KERNEL, cell)]


def kernel_totals_in(cell: str | None) -> dict[str, list[float]]:
    """Name -> number and milliseconds."""
    return {name: [int(number), float(duration)] for name, number, duration in _lines(_KERNEL_TOTAL, cell)}


def allocations_in(cell: str | None) -> list[tuple[str, float, float]]:
    """Name, kilobytes and microseconds held."""
    return [(name, float(size), float(held)) for name, held, size in _lines(_ALLOCATION, cell)]


def _lines(pattern: re.Pattern, cell: str | None) -> list[tuple[str, ...]]:
    found = [pattern.fullmatch(line) for line in (cell or "").splitlines()]
    if not all(found):
        raise ValueError(f"a detail cell has a line of unknown form: {cell!r}")
    return [match.groups() for match in found if match]
