"""Reads chosen columns of a profiler CSV, also after a trip through a spreadsheet, or says what the trip broke."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.parsers.timestamps import nanoseconds

Converter = Callable[[Sequence[str]], np.ndarray]

_MISSING = ("", "N/A")
_ROWS_AT_ONCE = 10_000
_LINES_ABOVE_HEADER = 20


@dataclass(frozen=True)
class Field:
    headers: tuple[str, ...]  # its spellings
    convert: Converter
    required: bool = False


def read_csv(path: Path, fields: dict[str, Field]) -> dict[str, np.ndarray]:
    """An array for each field that the file has."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header, delimiter, line = _find_header(path, file, fields)
        places = {key: header.index(h) for key, field in fields.items() for h in _folded(field.headers) if h in header}
        parts = {key: [fields[key].convert([])] for key in places}
        rows = _rows(path, file, delimiter, len(header), line)
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            for key, place in places.items():
                cells = [row[place].strip() for _, row in chunk]
                try:
                    parts[key].append(fields[key].convert(cells))
                except ValueError as error:
                    raise _bad_cell(path, header[place], fields[key], chunk, cells, error) from error
    return {key: np.concatenate(arrays) for key, arrays in parts.items()}


def numbers(cells: Sequence[str]) -> np.ndarray:
    """NaN where a cell is empty."""
    return np.array([np.nan if cell in _MISSING else float(cell) for cell in cells], np.float64)


def identifiers(cells: Sequence[str]) -> np.ndarray:
    values = numbers(cells)
    return np.where(np.abs(values) < 2**53, values, -1).astype(np.int64)


def timestamps(cells: Sequence[str]) -> np.ndarray:
    """-1 where a cell is empty."""
    present = [cell not in _MISSING for cell in cells]
    written = [cell for cell in cells if cell not in _MISSING]
    times = np.full(len(cells), -1)
    times[present] = found = nanoseconds(written)
    # A spreadsheet keeps 15 digits, which is 10 us at the epoch, and often shows only six.
    if len(found) and found.min() > 10**18 and not (found % 10_000).any() and "." not in written[0][2:]:
        raise _RoundedError(written[0])
    return times


class _RoundedError(ValueError):
    pass


def _folded(names: Sequence[str]) -> list[str]:
    return ["".join(name.lower().split()) for name in names]


def _find_header(path: Path, file: TextIO, fields: dict[str, Field]) -> tuple[list[str], str, int]:
    required = [field.headers for field in fields.values() if field.required]
    for line in range(1, _LINES_ABOVE_HEADER + 1):
        text = file.readline(1 << 16).replace("\0", "?")
        for delimiter in ",;\t":
            header = _folded(next(csv.reader([text], delimiter=delimiter), []))
            if all(set(_folded(spellings)) & set(header) for spellings in required):
                while not header[-1]:
                    header.pop()
                return header, delimiter, line
    wanted = ", ".join(spellings[0] for spellings in required)
    raise InputError(f"{path}: no header with the columns {wanted}; it must be CSV in UTF-8, as the profiler wrote it")


def _rows(path: Path, file: TextIO, delimiter: str, width: int, above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if not any(map(str.strip, row)):
                continue
            if len(row) < width or any(row[width:]):
                cause = f"{len(row)} cells where the header has {width}; the file is cut short or was edited"
                raise InputError(f"{path}, line {above + reader.line_num}: {cause}")
            yield above + reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{path}, line {above + reader.line_num}: {error}") from error


def _bad_cell(
    path: Path, header: str, field: Field, rows: list[tuple[int, list[str]]], cells: list[str], error: ValueError
) -> InputError:
    if isinstance(error, _RoundedError):
        return InputError(f"{path}: timestamps such as {error} were rounded by a spreadsheet; use the original file")
    for (line, _), cell in zip(rows, cells, strict=True):
        try:
            field.convert([cell])
        except ValueError:
            advice = "numbers need a decimal point and no separators, which a spreadsheet may have changed"
            return InputError(f"{path}, line {line}: cannot read {cell[:40]!r} in column {header}; {advice}")
    return InputError(f"{path}: column {header}: {error}")
