"""Formats numbers and names for use in a sentence. Times are given in nanoseconds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

SIDE_NAMES = ("base", "comparison")
_BOILERPLATE = re.compile(r"^autograd::engine::evaluate_function: |^void |at::native::|\(anonymous namespace\)::")
_NAMED_RANKS = 8


def amount(nanoseconds: float, sign: str = "") -> str:
    """Write a time as milliseconds without the unit, with more digits if it is tiny. A `sign` of "+" shows its sign."""
    value = round(nanoseconds / 1e6, 9)  # a mean of equal steps may fall a hair short of them
    if abs(value) >= 0.1 or abs(value) < 1e-5:
        return f"{value + 0 if abs(value) >= 0.1 else 0:{sign},.2f}"
    return f"{value:{sign}.5f}".rstrip("0") if abs(value) < 1e-4 else f"{value:{sign}.2g}"


def milliseconds(nanoseconds: float) -> str:
    return f"{amount(nanoseconds)} ms"


def signed(nanoseconds: float) -> str:
    return f"{amount(nanoseconds, '+')} ms"


def memory(size: float) -> str:
    unit, name = next((unit for unit in ((2**30, "GiB"), (2**20, "MiB")) if abs(size) >= unit[0]), (2**10, "KiB"))
    return f"{size / unit:,.2f} {name}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 3, total: int | None = None) -> str:
    """Join names as in "a, b, c and 4 more". `total` is their number, if `names` holds only the first."""
    more = (len(names) if total is None else total) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(ranks)]
    return f"rank{'s' * (len(numbers) > 1)} {listed(numbers, _NAMED_RANKS)}"


def who_lacks(sides: Sequence[int], what: str) -> str:
    return f"neither run has {what}" if len(sides) > 1 else f"the {SIDE_NAMES[sides[0]]} has no {what}"


def short_name(name: str, limit: int = 60) -> str:
    """Drop the boilerplate from an operator's or a kernel's name, and cut it to `limit` characters."""
    name = _BOILERPLATE.sub("", name)
    if len(name) <= limit:
        return name
    # A dotted name is told from its neighbours by its end, and a kernel's signature by its start.
    return f"...{name[3 - limit :]}" if re.fullmatch(r"[\w.:]+", name) and "." in name else f"{name[: limit - 3]}..."


def as_clause(sentence: str) -> str:
    """Turn a sentence into a clause: drop its full stop, and its capital unless that begins an acronym."""
    return (sentence[:1].lower() + sentence[1:] if sentence[1:2].islower() else sentence).rstrip(".")
