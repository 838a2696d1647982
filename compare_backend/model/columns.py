"""Tables held as one numpy array per field, and the joins and sums that every stage runs on them."""

from __future__ import annotations

import dataclasses
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from typing import Any, Generic, TypeVar

import numpy as np

from compare_backend.model.frozen import Frozen

T = TypeVar("T", bound="Columns")
Label = TypeVar("Label", bound=Hashable)


def column(dtype: type, fill: int = 0) -> Any:
    """Declare a field of a `Columns` dataclass; `fill` stands in wherever a source lacks it."""
    return dataclasses.field(metadata={"dtype": dtype, "fill": fill})


def text_column() -> Any:
    """Declare a field that holds ids of interned strings."""
    return dataclasses.field(metadata={"dtype": np.int32, "fill": 0, "text": True})


class Columns(Frozen):
    """The base class of tables, whose fields are arrays of equal length."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays do not compare as a whole

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    @classmethod
    def of(cls: type[T], size: int = 0, /, **given: Any) -> T:
        """A table of `size` rows from arrays or scalars; fields not given take their fill value."""
        arrays = {}
        for field in cls._fields.values():
            arrays[field.name] = np.empty(size, field.metadata["dtype"])
            arrays[field.name][:] = given.pop(field.name, field.metadata["fill"])
        return cls(**arrays, **given)

    @classmethod
    def lean(cls: type[T], **given: np.ndarray) -> T:
        """Like `of`, but it copies nothing, and a field that is not given takes no memory and cannot be written."""
        size = len(next(iter(given.values())))
        arrays = {}
        for field in cls._fields.values():
            values = np.asarray(given.get(field.name, field.metadata["fill"]), field.metadata["dtype"])
            arrays[field.name] = values if values.ndim else np.broadcast_to(values, size)
        return cls(**arrays)

    @classmethod
    def concat(cls: type[T], parts: Sequence[T]) -> T:
        parts = parts or [cls.of()]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._fields})

    def take(self: T, rows: np.ndarray) -> T:
        """The rows that an array of indices, or a mask, selects."""
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows  # or each column would scan the mask
        constant = {name: values for name, values in vars(self).items() if len(values) > 1 and values.strides == (0,)}
        taken = {name: values.take(rows) for name, values in vars(self).items() if name not in constant}
        size = len(next(iter(taken.values())))
        return type(self)(**taken, **{name: np.broadcast_to(values[0], size) for name, values in constant.items()})

    def translated(self: T, new_ids: np.ndarray) -> T:
        """The same table with its text fields moved to another list of strings."""
        names = [name for name, field in self._fields.items() if field.metadata.get("text")]
        return dataclasses.replace(self, **{name: new_ids.take(getattr(self, name)) for name in names})


class Growing(Generic[T]):
    """Builds a table by appending parts in place. Concatenating them at the end would need twice the memory."""

    def __init__(self, kind: type[T]) -> None:
        self._empty = kind.of()
        self._buffers = {name: bytearray() for name in vars(self._empty)}

    def add(self, part: T) -> None:
        for name, buffer in self._buffers.items():
            buffer += np.ascontiguousarray(getattr(part, name), getattr(self._empty, name).dtype).data

    def finished(self) -> T:
        empty = vars(self._empty)
        return type(self._empty)(
            **{name: np.frombuffer(data, empty[name].dtype) for name, data in self._buffers.items()}
        )


class Interner(Generic[Label]):
    """Numbers distinct values in order of first appearance."""

    def __init__(self, *first: Label) -> None:
        self._ids: dict[Label, int] = defaultdict(count().__next__)
        self.id: Callable[[Label], int] = self._ids.__getitem__  # no method, so that `map` runs it at C's speed
        self.ids(first)

    def __len__(self) -> int:
        return len(self._ids)

    def ids(self, values: Iterable[Label]) -> np.ndarray:
        return as_array(list(map(self.id, values)), "i")

    def values(self) -> list[Label]:
        return list(self._ids)


def as_array(numbers: Sequence[Any], code: str) -> np.ndarray:
    """Python numbers as an array with this type code, in half of numpy's time. Raises `struct.error` for a misfit."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{code}").pack(*numbers), code).copy()


def pick(values: np.ndarray, rows: np.ndarray, missing: Any = -1) -> np.ndarray:
    """`values[rows]`, with `missing` where a row is -1."""
    if not len(values):
        return np.full(len(rows), missing, np.result_type(values, np.asarray(missing)))
    return np.where(rows >= 0, values.take(rows), missing)


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted value, the first row of `keys` that equals it, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def group(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct key tuples in order of first appearance: each row's group, and each group's first row."""
    first = _first_alike(keys)
    opening = np.flatnonzero(first == np.arange(len(first)))
    return inverse(opening, len(first)).take(first), opening


def _first_alike(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the first row with the same keys."""
    label, labels = _labelled(keys)
    earliest = np.full(labels, len(label))
    np.minimum.at(earliest, label, np.arange(len(label)))
    return earliest.take(label)


def _labelled(keys: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """One label for each row, equal where all integer keys are, and a bound on the labels of at most twice the rows.

    The keys become the digits of one number, since sorting by each would take a pass for each.
    """
    label, labels, few = np.zeros(len(keys[0]), np.int64), 1, 2 * len(keys[0])
    for key in keys if few else ():
        least = key.min()
        if (base := int(key.max()) - int(least) + 1) == 1:
            continue
        digit = np.subtract(key, least, dtype=np.int64)
        if labels * base > few and (base <= few or labels * base >= 2**62):
            digit, base = _ranked(digit, base)
        if labels * base > few and (labels <= few or labels * base >= 2**62):
            label, labels = _ranked(label, labels)
        label *= base
        label += digit
        labels *= base
    return _ranked(label, labels) if labels > few else (label, labels)


def _ranked(values: np.ndarray, bound: int) -> tuple[np.ndarray, int]:
    """Renumber values under `bound` without gaps, and count them. Only a wide range needs sorting."""
    if bound > 2 * len(values):
        distinct, ranks = np.unique(values, return_inverse=True)
        return ranks, len(distinct)
    used = used_ids(values)
    return inverse(used, bound).take(values), len(used)


def order_by(first: np.ndarray, *ties: np.ndarray) -> np.ndarray:
    """The stable order of rows by `first`, then by each of `ties`. Quicker than `np.lexsort` if few rows are tied."""
    order = np.argsort(first, kind="stable")
    equal = np.diff(first[order]) == 0
    tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    rows = order[tied]
    order[tied] = rows[np.lexsort([key[rows] for key in (*reversed(ties), first)])]
    return order


def used_ids(*columns: np.ndarray) -> np.ndarray:
    """The distinct ids in these columns, ascending. Ids are small, so marking them is quicker than `np.unique`."""
    used = np.zeros(max(int(ids.max(initial=0)) for ids in columns) + 1, bool)
    for ids in columns:
        used[ids.astype(np.intp, copy=False)] = True
    return np.flatnonzero(used)


def find_rows(keys: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> np.ndarray:
    """`find` for keys of several columns."""
    size = len(keys[0])
    if not size or not len(wanted[0]):
        return np.full(len(wanted[0]), -1)
    rows = _first_alike([np.concatenate(both) for both in zip(keys, wanted, strict=True)])[size:]
    return np.where(rows < size, rows, -1)


def inverse(order: np.ndarray, size: int | None = None) -> np.ndarray:
    """Where each of `size` rows stands in `order`, or -1."""
    places = np.full(len(order) if size is None else size, -1)
    present = np.flatnonzero(order >= 0)
    places[order[present]] = present
    return places


def occurrence(groups: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows are in its group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    return (np.arange(len(order)) - np.searchsorted(ordered, ordered))[inverse(order)]


def sum_by(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The sum of each group's values; rows in group -1 are left out. Exact for up to 104 days of nanoseconds."""
    return np.bincount(groups + 1, values, size + 1)[1:].astype(np.int64)


def count_by(groups: np.ndarray, size: int) -> np.ndarray:
    """The number of rows in each group; rows in group -1 are left out."""
    return np.bincount(groups + 1, minlength=size + 1)[1:]


def extreme_by(extreme: np.ufunc, groups: np.ndarray, values: np.ndarray, size: int, empty: Any) -> np.ndarray:
    """Each group's `np.minimum` or `np.maximum`, and `empty` for a group without rows."""
    result = np.full(size, empty, np.result_type(values, np.asarray(empty)))
    rows = np.flatnonzero(groups >= 0)
    result[groups[rows]] = values[rows]
    extreme.at(result, groups[rows], values[rows])
    return result


def members(groups: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
    """Each group with its rows, in the order of the groups' numbers."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    parts = np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    return [(groups[rows[0]].item(), rows) for rows in parts if len(rows)]
