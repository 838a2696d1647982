"""Declares `Sheet`, a table that says what its values mean. Each output chooses its own colours and cell formats."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from compare_backend.model.frozen import Frozen

if TYPE_CHECKING:
    import pandas as pd

Values = Sequence[Any] | np.ndarray


class Format(Enum):
    """What kind of value a column holds, from which an output decides how to show it."""

    TEXT = auto()
    NAME = auto()  # text that identifies its row
    LINES = auto()  # text with one item per line
    STACK = auto()  # as LINES, but too many to be shown unasked
    COUNT = auto()
    DECIMAL = auto()  # two decimals
    MILLISECONDS = auto()  # three decimals
    PRECISE = auto()  # six decimals, as a cosine needs
    SCIENTIFIC = auto()
    PERCENT = auto()


class ColumnSide(Enum):
    BASE = "Base"
    COMPARISON = "Comparison"


class Tone(IntEnum):
    """What a cell's colour should convey."""

    NEUTRAL = 0
    WORSE = 1
    BETTER = 2
    CAUTION = 3
    ALARM = 4


class Column(Frozen):
    """A header with its unit, a format and the values. None and NaN are blank cells."""

    header: str
    format: Format
    values: Values
    side: ColumnSide | None = None
    tones: Values | None = None  # a Tone per row

    @property
    def key(self) -> str:
        """The column's name in a DataFrame, where both sides' headers must differ."""
        if self.side is None or self.header.startswith(self.side.value):
            return self.header
        return f"{self.side.value} {self.header}"


class Sheet(Frozen):
    """One table of the report. Without columns it could not be made, and `note` says why."""

    name: str
    columns: Sequence[Column] = ()
    note: str = ""
    frozen_columns: int = 1
    outline: Values | None = None  # per row, how deep it folds away
    headings: Values | None = None  # per row, whether it heads the rows below it

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    def column(self, key: str) -> Column:
        return {column.key: column for column in self.columns}[key]

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({column.key: column.values for column in self.columns})
