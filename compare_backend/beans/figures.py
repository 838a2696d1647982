"""The arithmetic and the column pairs that all timing sheets share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.sheet import Column, ColumnSide, Format, Values
from compare_backend.model.sides import Both, both

US, MS = 1e3, 1e6
SIDE_LABELS = (ColumnSide.BASE, ColumnSide.COMPARISON)


class Joined(Frozen):
    """An outer join of both sides' items, with a row for each distinct key.

    The base's keys come first, in order of appearance, and then those that only the comparison has.
    """

    size: int
    rows: Both[np.ndarray]  # each item's row
    first: Both[np.ndarray]  # per row, its first item or -1

    @classmethod
    def by(cls, *keys: Both[np.ndarray]) -> Joined:
        groups, first = group(*map(np.concatenate, keys))
        rows = groups[: len(keys[0][0])], groups[len(keys[0][0]) :]
        items = both(lambda side: extreme_by(np.minimum, rows[side], np.arange(len(rows[side])), len(first), -1))
        return cls(len(first), rows, items)

    def sums(self, values: Both[np.ndarray]) -> Both[np.ndarray]:
        return both(lambda side: sum_by(self.rows[side], values[side], self.size))

    def counts(self) -> Both[np.ndarray]:
        return both(lambda side: count_by(self.rows[side], self.size))

    def extremes(self, extreme: np.ufunc, values: Both[np.ndarray]) -> Both[np.ndarray]:
        return both(lambda side: extreme_by(extreme, self.rows[side], values[side], self.size, np.nan))

    def firsts(self, values: Both[np.ndarray], missing: object = None) -> Both[np.ndarray]:
        """On each side, the value of each row's first item, or `missing` if the side has none."""
        return both(lambda side: pick(values[side], self.first[side], missing))

    def either(self, values: Both[np.ndarray]) -> np.ndarray:
        """Each row's first value: the base's, if it has one."""
        return np.where(self.first[0] >= 0, *self.firsts(values, 0))


def ratio(values: Both[np.ndarray]) -> np.ndarray:
    base, comparison = (np.asarray(side, np.float64) for side in values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((base == 0) & (comparison == 0), 1.0, comparison / base)


def diff(values: Both[np.ndarray]) -> np.ndarray:
    return values[1] - values[0]


def averages(totals: Both[np.ndarray], counts: Both[np.ndarray]) -> Both[np.ndarray]:
    return both(lambda side: totals[side] / np.maximum(counts[side], 1))


def order_id(size: int, header: str = "Order Id") -> Column:
    return Column(header, Format.COUNT, np.arange(1, size + 1))


def per_side(make: Callable[[int], Iterable[tuple[str, Format, Values]]]) -> list[Column]:
    """The base's columns, then the comparison's. `{side}` in a header becomes the side's name."""
    return [
        Column(header.format(side=label.value), format_, values, label)
        for side, label in enumerate(SIDE_LABELS)
        for header, format_, values in make(side)
    ]


def per_side_at_end(make: Callable[[int], Iterable[tuple[str, Format, Values]]]) -> list[Column]:
    """Like `per_side`, for columns that are not under their side's banner, and so name the side in their header."""
    return [Column(column.key, column.format, column.values) for column in per_side(make)]


def reordered(columns: Sequence[Column], order: np.ndarray) -> list[Column]:
    """The columns with their rows in this order."""

    def take(values: Values | None) -> np.ndarray | None:
        return None if values is None else np.asarray(values)[order]

    return [Column(c.header, c.format, np.asarray(c.values)[order], c.side, take(c.tones)) for c in columns]


def where_different(shown: np.ndarray, comparison: np.ndarray) -> np.ndarray:
    """The comparison's values, with a blank wherever they equal those already shown."""
    return np.where(shown == comparison, None, comparison)  # type: ignore[call-overload]


def lines_by_row(rows: np.ndarray, lines: Iterable[str], size: int) -> np.ndarray:
    """A cell per row, holding that row's lines; None where there are none."""
    grouped = defaultdict(list)
    for row, line in zip(rows.tolist(), lines, strict=True):
        grouped[row].append(line)
    cells = np.full(size, None)
    cells[list(grouped)] = np.array(list(map("\n".join, grouped.values())), object)
    return cells
