"""Warnings and remarks travel as values. Each stage declares its own, and `report/words/` says them."""

from importlib import import_module

from msgspec import Struct


class Notice(Struct, frozen=True, tag=True):
    """Fields are plain facts: numbers, names, and tuples of them."""

    def __str__(self) -> str:
        return import_module("compare_backend.report.words").say(self)
