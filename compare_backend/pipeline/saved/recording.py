"""Converts one recording's `Profile` to JSON and back, following `schema.py`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson
from msgspec.structs import asdict

from compare_backend.findings.fitness.notices import SavedRemark
from compare_backend.model.columns import Columns, find, inverse
from compare_backend.model.trace import Capture
from compare_backend.model.unprofiled import UnprofiledSteps
from compare_backend.pipeline.saved.migration import from_format_1
from compare_backend.pipeline.saved.schema import TABLES, StoredCapture, StoredColumn, StoredFacts, StoredRecording
from compare_backend.profiles.profile import Profile
from compare_backend.report.words import say
from compare_backend.trees.ledger import KINDS, ORIGINS, Ledger

_JSON_TYPES = {"number": list[float], "flag": list[bool]}


def recording_json(profile: Profile) -> bytes:
    """Write a profile as JSON. The same run gives the same bytes, wherever its files lie and however they were read."""
    columns = [
        (name, key, column, getattr(getattr(profile, table.field or name), column.field or key))
        for name, table in TABLES.items()
        for key, column in table.columns.items()
    ]
    used = np.unique(np.concatenate([[0], *(values for _, _, column, values in columns if column.type == "text")]))
    order = np.array(sorted(used.tolist(), key=profile.text.__getitem__))
    new_ids, tables = inverse(order, len(profile.text)), {name: dict[str, Any]() for name in TABLES}
    for name, key, column, values in columns:
        stored = find(np.array(column.codes), values) if column.codes else values
        tables[name][key] = np.ascontiguousarray(new_ids[stored] if column.type == "text" else stored)
    folder = f"{Path(profile.capture.path).parent}/"
    recording = {
        "capture": msgspec.to_builtins(msgspec.convert(profile.capture, StoredCapture, from_attributes=True)),
        "facts": msgspec.to_builtins(msgspec.convert(profile, StoredFacts, from_attributes=True)),
        "warnings": [say(one).replace(folder, "") if len(folder) > 2 else say(one) for one in profile.capture.warnings],
        "lost_work": profile.lost_work and say(profile.lost_work),
        "text": [text.encode(errors="replace").decode() for text in profile.text[order]],
        "dims": {str(new_ids[old]): profile.dims[old] for old in order.tolist() if old in profile.dims},
        "tables": tables,
    }
    return orjson.dumps(recording, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_SORT_KEYS)


def profile_in(content: bytes, format_version: int, path: Path) -> Profile:
    """Read a profile from JSON, migrating format 1.

    Raises ValueError if a table or column is missing or unknown, or if a value refers to something that does not exist.
    """
    fields = msgspec.json.decode(content)
    stored = msgspec.convert(from_format_1(fields) if format_version == 1 else fields, StoredRecording, str_keys=True)
    _check_names("table", "the recording", stored.tables, TABLES)
    facts: dict[str, Any] = asdict(stored.facts) | {
        "ledger": Ledger(**asdict(stored.facts.ledger)),
        "unprofiled": tuple(UnprofiledSteps(**asdict(one)) for one in stored.facts.unprofiled),
    }
    tables: dict[str, Any] = {table.field or name: _table(name, stored) for name, table in TABLES.items()}
    profile = Profile(
        capture=Capture(str(path), **asdict(stored.capture), warnings=tuple(map(SavedRemark, stored.warnings))),
        text=np.array(stored.text, object),
        dims=stored.dims,
        lost_work=SavedRemark(stored.lost_work) if stored.lost_work else None,
        **facts,
        **tables,
    )
    _check(profile)
    return profile


def _check_names(noun: str, holder: str, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    if missing := wanted.keys() - found.keys():
        raise ValueError(f"{holder} lacks the {noun} {min(missing)}")
    if stray := found.keys() - wanted.keys():
        raise ValueError(f"{holder} has the unknown {noun} {min(stray)}")


def _rows_in(stored: StoredRecording, table: str) -> int:
    return max(map(len, stored.tables[table].values()), default=0)


def _table(name: str, stored: StoredRecording) -> Columns:
    schema, found, rows = TABLES[name], stored.tables[name], _rows_in(stored, name)
    _check_names("column", f"the table {name}", found, schema.columns)
    columns = {}
    for key, column in schema.columns.items():
        try:
            columns[column.field or key] = _values(found[key], rows, column, stored)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"in the column {name}.{key}: {error}") from error
    table = schema.kind.of(rows, **columns)
    if overflowed := [key for key, values in columns.items() if (getattr(table, key) != values).any()]:
        raise ValueError(f"in the column {name}.{overflowed[0]}: a number is too large")
    return table


def _values(found: list[Any], rows: int, column: StoredColumn, stored: StoredRecording) -> np.ndarray:
    """Convert one stored column to an array, after checking its type, its length and what its values refer to."""
    values = np.array(
        msgspec.convert(found, _JSON_TYPES.get(column.type, list[int])), float if column.type == "number" else np.int64
    )
    if len(values) != rows:
        raise ValueError(f"there are {len(values)} values for {rows} rows")
    if column.type in ("text", "row", "code") and rows:
        size = _rows_in(stored, column.table) if column.table else len(column.codes or stored.text)
        if not -column.optional <= values.min() <= values.max() < size:
            raise ValueError(f"a value refers to a {column.type} that does not exist")
    return np.array(column.codes)[values] if column.codes else values


def _check(profile: Profile) -> None:
    """Raise ValueError if the profile breaks a rule that later code relies on, such as parents before children."""
    modules, steps, ledger = profile.modules, profile.steps, profile.ledger
    sound = (
        len(modules) and len(steps) and not steps.recording.any(),
        (modules.parent < np.arange(len(modules))).all(),
        all(0 <= shapes < len(profile.text) for shapes in profile.dims),
        (set(ledger.by_kind), set(ledger.by_origin)) == (set(KINDS), set(ORIGINS)),
    )
    if not all(sound):
        raise ValueError("its modules, steps or ledger are incomplete")
    if any((times < 0).any() for times in (steps.duration, profile.costs.device, profile.costs.busy)):
        raise ValueError("a step's or a kernel's time is negative")
    if len(profile.sites) and not len(profile.costs):
        raise ValueError("its kernels' times are missing")
