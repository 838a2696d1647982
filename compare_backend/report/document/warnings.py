"""The summary's warnings, each said once."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"(?<![\w.\-/=])(\d+(?:[,.]\d+)*%?)(?![\w/])")
# How a warning about the base begins, how the same about the comparison does, and how one about both does.
_OPENINGS = (("base: ", "comparison: ", "each run: "), ("the base's ", "the comparison's ", "each run's "))


def said_once(warnings: Iterable[str], sentence: str) -> list[str]:
    """Without those that the verdict's `sentence` holds already. What is so of both runs becomes one warning."""
    lines = [line for line in dict.fromkeys(warnings) if line not in sentence]
    for place, line in enumerate(lines):
        for other in range(len(lines)):
            if joined := _of_both(line, lines[other]):
                lines[place], lines[other] = joined, ""
                break
    return list(filter(None, lines))


def _of_both(base: str, comparison: str) -> str | None:
    """Two warnings may differ in their numbers, which are then given as the base's / the comparison's."""
    for of_base, of_comparison, of_both in _OPENINGS:
        if base.startswith(of_base) and comparison.startswith(of_comparison):
            first, second = _NUMBER.split(base[len(of_base) :]), _NUMBER.split(comparison[len(of_comparison) :])
            if first[::2] == second[::2]:
                parts = (one if one == other else f"{one} / {other}" for one, other in zip(first, second, strict=True))
                return (of_both if first == second else f"{of_base[:-1].rstrip(':')} / {of_comparison}") + "".join(
                    parts
                )
    return None
