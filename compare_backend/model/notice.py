"""Warnings and remarks travel as values. Each stage declares its own, and `report/words/` says them."""

from msgspec import Struct


class Notice(Struct, frozen=True, tag=True):
    """Fields are plain facts: numbers, names, and tuples of them."""
