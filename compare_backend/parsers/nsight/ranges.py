"""Reads the NVTX ranges of an Nsight export. Those that `emit_nvtx` wrote are operators, and the rest are labels."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Columns, Growing, Interner, column, text_column
from compare_backend.model.trace import Role, map_text
from compare_backend.parsers.names.host_roles import annotation_role, role_by_name
from compare_backend.parsers.sqlite_file import Database

_TABLE = "NVTX_EVENTS"
_RANGE_TYPES = 59, 60, 70, 71  # push/pop and start/end, as recorded and as imported
_OPERATOR = re.compile(
    r"(.*?)(?=, (?:stashed seq|seq|op_id|sizes) ?= ?[-\d\[])"
    r"(?:, (?:stashed )?seq ?= ?(-?\d{1,18}))?(?:, op_id ?= ?\d+)?(?:, sizes ?= ?(\[[\d\[\], -]*\]))?",
    re.DOTALL,
)
_BARE_OPERATOR = re.compile(r"(aten|c10d|prims?)::\w+$|autograd::engine::")  # old releases add nothing to some names
_BACKWARD_FUNCTION = re.compile(r"Backward\d*$")
_LIBRARY_CALL = re.compile(r"(nccl|cublas|cudnn)[A-Z]\w+$|(cub|thrust)::")  # no part of anybody's model


class NvtxRanges(Columns):
    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    global_thread: np.ndarray = column(np.int64)
    name: np.ndarray = text_column()
    shapes: np.ndarray = text_column()
    sequence: np.ndarray = column(np.int64, -1)
    role: np.ndarray = column(np.int8)
    forward_thread: np.ndarray = column(np.int8)


def read_ranges(database: Database, where: str, text: Interner[str]) -> NvtxRanges:
    ranges = Growing(NvtxRanges)
    if _TABLE not in database.tables:
        return ranges.finished()
    label = "text"
    if "textId" in database.columns(_TABLE):
        label = "IFNULL(text, (SELECT value FROM StringIds WHERE id = textId))"
    statement = (
        f"SELECT CAST(start AS INTEGER), CAST(end AS INTEGER), CAST(globalTid AS INTEGER), CAST({label} AS TEXT) "
        f"FROM {_TABLE} WHERE eventType IN {_RANGE_TYPES} AND start + end IS NOT NULL AND {where}"
    )
    for rows in database.query(statement):
        start, end, thread, labels = zip(*rows, strict=True)
        names, sequences, shapes, role = zip(*map(_parts, labels), strict=True)
        parts = {"name": text.ids(names), "shapes": text.ids(shapes), "sequence": sequences, "role": role}
        ranges.add(NvtxRanges.of(len(rows), start=start, end=end, global_thread=thread, **parts))
    return _with_roles(ranges.finished(), text.values())


def _parts(label: str | None) -> tuple[str, int, str, int]:
    """Split `aten::mm, seq = 7, op_id = 9, sizes = [[2, 3], [3, 4]]` into name, sequence number, shapes and role."""
    if found := _OPERATOR.match(label or ""):
        return found[1], int(found[2] or -1), found[3] or "", Role.OPERATOR
    return label or "", -1, "", Role.ANNOTATION


def _with_roles(ranges: NvtxRanges, strings: list[str]) -> NvtxRanges:
    by_pytorch = (ranges.role == Role.OPERATOR) | map_text(strings, ranges.name, _BARE_OPERATOR.match, bool)
    role = np.where(
        by_pytorch, *(map_text(strings, ranges.name, of, np.int8) for of in (role_by_name, annotation_role))
    )
    # A range does not say that it is a backward node, but its number is then its forward operator's.
    is_node = (role == Role.AUTOGRAD) | map_text(strings, ranges.name, _BACKWARD_FUNCTION.search, bool)
    ranges = replace(ranges, role=role, forward_thread=(is_node & (ranges.sequence >= 0)).astype(np.int8))
    ignored = (ranges.name == 0) | (~by_pytorch & map_text(strings, ranges.name, _LIBRARY_CALL.match, bool))
    return ranges.take(~ignored) if ignored.any() else ranges
