"""The base class of warnings and remarks. Each stage declares its own, and `report/words/` turns them into text."""

from msgspec import Struct


class Notice(Struct, frozen=True, tag=True):
    """Fields are plain facts: numbers, names, and tuples of them."""
