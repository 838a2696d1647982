"""One profile as JSON. A table is an object of columns; whatever an older file lacks takes its default."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import numpy as np
import orjson

from compare_backend.findings.notices import SavedRemark
from compare_backend.model.columns import Columns, inverse
from compare_backend.model.problems import WorkKind
from compare_backend.model.shapes import Dims
from compare_backend.model.trace import Capture, Kind, Phase
from compare_backend.profiles.memory.tables import Purpose, StepPass
from compare_backend.profiles.profile import IdleCause, Placement, Profile
from compare_backend.report.words import say
from compare_backend.trees.ledger import KINDS, ORIGINS

_APART = ("capture", "text", "dims", "lost_work")


class _Document(msgspec.Struct):
    capture: dict[str, Any]
    facts: dict[str, Any]
    warnings: list[str]  # in words, which outlive the types that they were made from
    lost_work: str | None
    text: list[str]
    dims: dict[int, Dims]
    tables: dict[str, dict[str, list[Any]]]


def document_of(profile: Profile) -> bytes:
    """The same for the same run, wherever it lies and however it was read."""
    tables = {name: table for name, table in vars(profile).items() if name in _table_types()}
    used = np.unique(
        np.concatenate([np.zeros(1, np.int32), *(ids for table in tables.values() for ids in _text_columns(table))])
    )
    order = np.array(sorted(used.tolist(), key=profile.text.__getitem__))
    new_ids = inverse(order, len(profile.text))
    folder = f"{Path(profile.capture.path).parent}/"
    document = {
        "capture": dataclasses.asdict(dataclasses.replace(profile.capture, path="", warnings=())),
        "facts": {name: getattr(profile, name) for name in _fact_types()},
        "warnings": [
            say(warning).replace(folder, "") if len(folder) > 2 else say(warning)
            for warning in profile.capture.warnings
        ],
        "lost_work": profile.lost_work and say(profile.lost_work),
        "text": [text.encode(errors="replace").decode() for text in profile.text[order]],
        "dims": {str(new_ids[old]): profile.dims[old] for old in order.tolist() if old in profile.dims},
        "tables": {
            name: {key: np.ascontiguousarray(values) for key, values in _columns(table.translated(new_ids))}
            for name, table in tables.items()
        },
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_SORT_KEYS)


def profile_in(content: bytes) -> Profile:
    """Raises ValueError unless every reference in it holds."""
    document = msgspec.json.decode(content, type=_Document)
    capture = msgspec.convert(document.capture, Capture)
    try:
        profile = Profile(
            capture=dataclasses.replace(capture, warnings=tuple(map(SavedRemark, document.warnings))),
            text=np.array(document.text, object),
            dims=document.dims,
            lost_work=SavedRemark(document.lost_work) if document.lost_work else None,
            **{name: _table(kind, document.tables.get(name, {})) for name, kind in _table_types().items()},
            **{
                name: msgspec.convert(document.facts[name], kind)
                for name, kind in _fact_types().items()
                if name in document.facts
            },
        )
    except TypeError as error:
        raise ValueError(str(error)) from error
    _check(profile)
    return profile


def _table_types() -> dict[str, type[Columns]]:
    return {
        name: kind
        for name, kind in get_type_hints(Profile).items()
        if isinstance(kind, type) and issubclass(kind, Columns)
    }


def _fact_types() -> dict[str, Any]:
    return {name: kind for name, kind in get_type_hints(Profile).items() if name not in (*_APART, *_table_types())}


def _columns(table: Columns) -> Iterator[tuple[str, np.ndarray]]:
    return ((field.name, getattr(table, field.name)) for field in dataclasses.fields(table))


def _text_columns(table: Columns) -> Iterator[np.ndarray]:
    return (getattr(table, field.name) for field in dataclasses.fields(table) if field.metadata.get("text"))


def _table(kind: type[Columns], stored: dict[str, list[Any]]) -> Any:
    dtypes = {field.name: field.metadata["dtype"] for field in dataclasses.fields(kind)}
    if len(sizes := {len(values) for values in stored.values()} or {0}) > 1:
        raise ValueError(f"the columns of {kind.__name__} differ in length")
    return kind.of(
        sizes.pop(), **{name: np.array(stored[name], dtypes[name]) for name in dtypes.keys() & stored.keys()}
    )


def _check(profile: Profile) -> None:
    modules, steps, ledger = profile.modules, profile.steps, profile.ledger
    ranges = {
        "site": (0, len(profile.sites)),
        "module": (0, len(modules)),
        "step": (-1, len(steps)),
        "kind": (0, len(Kind)),
        "cause": (0, len(IdleCause)),
        "placement": (0, len(Placement)),
        "phase": (0, len(Phase)),
        "recording": (0, 1),
        "workload": (-1, len(profile.workloads)),
        "work_kind": (0, len(WorkKind)),
        "owner": (0, len(profile.memory_owners)),
        "step_pass": (0, len(StepPass)),
        "purpose": (0, len(Purpose)),
    }
    for name in _table_types():
        table = getattr(profile, name)
        bounded = [(values, *ranges[key]) for key, values in _columns(table) if key in ranges]
        for values, low, high in [*bounded, *((ids, 0, len(profile.text)) for ids in _text_columns(table))]:
            if len(values) and not low <= values.min() <= values.max() < high:
                raise ValueError(f"its table {name} refers to a row that does not exist")
    sound = (
        len(modules) and len(steps),
        ((modules.parent >= -1) & (modules.parent < np.arange(len(modules)))).all(),
        all(0 <= shapes < len(profile.text) for shapes in profile.dims),
        np.isfinite(profile.costs.wall).all(),
        (set(ledger.by_kind), set(ledger.by_origin)) == (set(KINDS), set(ORIGINS)),
    )
    if not all(sound):
        raise ValueError("its modules, steps or ledger are incomplete")
