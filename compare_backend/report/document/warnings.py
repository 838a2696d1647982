"""Removes repetition from the summary's warnings."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"(?<![\w.\-/=])(\d+(?:[,.]\d+)*%?)(?![\w/])")
# How a warning about the base begins, how the same about the comparison does, and how one about both does.
_OPENINGS = (("base: ", "comparison: ", "each run: "), ("the base's ", "the comparison's ", "each run's "))


def said_once(warnings: Iterable[str], sentence: str) -> list[str]:
    """Drop the warnings that the verdict's `sentence` already gives, and join those that both runs have."""
    lines = [line for line in dict.fromkeys(warnings) if not _is_said_in(sentence, line)]
    for place, line in enumerate(lines):
        for other in range(len(lines)):
            if joined := _of_both(line, lines[other]):
                lines[place], lines[other] = joined, ""
                break
    return list(filter(None, lines))


def _is_said_in(sentence: str, warning: str) -> bool:
    """Whether the sentence has all parts of the warning. In a job, it may name the rank at another point."""
    *openings, fact = warning.partition(" (likewise rank")[0].split(": ")
    return fact in sentence and all(f"{opening}: " in sentence for opening in openings)


def _of_both(base: str, comparison: str) -> str | None:
    """Join a warning about the base with the same one about the comparison; None if they are no such pair.

    They may differ in their numbers: "base: 6 steps" and "comparison: 7 steps" give "base / comparison: 6 / 7 steps".
    """
    for of_base, of_comparison, of_both in _OPENINGS:
        if base.startswith(of_base) and comparison.startswith(of_comparison):
            first, second = _NUMBER.split(base[len(of_base) :]), _NUMBER.split(comparison[len(of_comparison) :])
            if first[::2] == second[::2]:
                parts = (one if one == other else f"{one} / {other}" for one, other in zip(first, second, strict=True))
                opening = of_both if first == second else f"{of_base[:-1].rstrip(':')} / {of_comparison}"
                return opening + "".join(parts)
    return None
