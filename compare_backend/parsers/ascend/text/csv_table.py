"""Reads chosen columns of a profiler CSV. If a spreadsheet has damaged the file, the refusal says where and how."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.timestamps import nanoseconds

Converter = Callable[[Sequence[str]], np.ndarray]

_MISSING = ("", "N/A")
_ROWS_AT_ONCE = 10_000
_LINES_ABOVE_HEADER = 20
_SPREADSHEET_ROWS = 2**20
_LARGEST_NUMBER = 2**52


class Field(Frozen):
    headers: tuple[str, ...]  # its spellings
    convert: Converter
    required: bool = False


def read_csv(path: Path, fields: dict[str, Field]) -> dict[str, np.ndarray]:
    """Return an array for each of the fields that the file has."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header, delimiter, line = _find_header(path, file, fields)
        folded = _folded(header)
        places = {key: folded.index(h) for key, field in fields.items() for h in _folded(field.headers) if h in folded}
        parts = {key: [fields[key].convert([])] for key in places}
        rows = _rows(path, file, delimiter, len(header), line)
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            for key, place in places.items():
                cells = [row[place].strip() for _, row in chunk]
                try:
                    parts[key].append(fields[key].convert(cells))
                except ValueError as error:
                    raise _bad_cell(path, header[place], fields[key], chunk, cells) from error
    found = {key: np.concatenate(arrays) for key, arrays in parts.items()}
    for key, values in found.items():
        if fields[key].convert is timestamps and _rounded(values):
            cause = f"the timestamps in column {header[places[key]]} were rounded, as a spreadsheet does"
            raise InputError(f"{path}: {cause}; use the original file")
        if len(values) == _SPREADSHEET_ROWS - 1:
            raise InputError(f"{path}: ends at a spreadsheet's last row, so the rest is lost; use the original file")
    return found


def numbers(cells: Sequence[str]) -> np.ndarray:
    """Convert cells to floats, with NaN for an empty cell or a counter that overflowed."""
    values = np.array([np.nan if cell in _MISSING else float(cell) for cell in cells], np.float64)
    return np.where(np.abs(values) < _LARGEST_NUMBER, values, np.nan)


def extras(cells: Sequence[str]) -> np.ndarray:
    """Convert numbers that no time depends on. If a spreadsheet has reformatted them, all become NaN."""
    try:
        return numbers([cell.removesuffix("%") for cell in cells])
    except ValueError:
        return np.full(len(cells), np.nan)


def identifiers(cells: Sequence[str]) -> np.ndarray:
    return np.nan_to_num(numbers(cells), nan=-1).astype(np.int64)


def timestamps(cells: Sequence[str]) -> np.ndarray:
    """Convert cells to nanoseconds, with -1 for an empty cell."""
    times = np.full(len(cells), -1, np.int64)
    times[[cell not in _MISSING for cell in cells]] = nanoseconds([cell for cell in cells if cell not in _MISSING])
    return times


def _rounded(times: np.ndarray) -> bool:
    """Whether a spreadsheet has rounded these times. It keeps 15 digits, which here is 10 us, and often shows six.

    Cells that end in a tab stay text and survive, so part of a column may be intact. A few may be round by chance.
    """
    epoch = times[times > 10**18]
    six_digits, fifteen_digits = (int((epoch % unit == 0).sum()) for unit in (10**13, 10**4))
    return six_digits > 0 or fifteen_digits > max(len(epoch) // 2, 2)


def _folded(names: Sequence[str]) -> list[str]:
    return ["".join(name.lower().split()) for name in names]


def _find_header(path: Path, file: TextIO, fields: dict[str, Field]) -> tuple[list[str], str, int]:
    required = [field.headers for field in fields.values() if field.required]
    for line in range(1, _LINES_ABOVE_HEADER + 1):
        text = file.readline(1 << 16).replace("\0", "?")
        for delimiter in ",;\t":
            header = [name.strip() for name in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]
            if all(set(_folded(spellings)) & set(_folded(header)) for spellings in required):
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


def _bad_cell(path: Path, header: str, field: Field, rows: list[tuple[int, list[str]]], cells: list[str]) -> InputError:
    for (line, _), cell in zip(rows, cells, strict=True):
        try:
            field.convert([cell])
        except ValueError:
            advice = "expected a plain number such as 1234.5, as the profiler wrote it before any spreadsheet"
            return InputError(f"{path}, line {line}: cannot read {cell[:40]!r} in column {header}; {advice}")
    return InputError(f"{path}: cannot read column {header}")
