"""Keeps the score: numbers checked, reasons that were needed, and what is left unexplained."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ROUNDING = 0.0051  # theirs are rounded to two decimals in places
EXACT = 1e-3


@dataclass
class Audit:
    place: str = ""
    numbers: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def because(self, reason: str, applies: object = True) -> bool:
        """Notes that the difference which docs/migration.md names `reason` was applied."""
        self.reasons.update([reason] if applies else [])
        return bool(applies)

    def require(self, holds: object, complaint: str) -> bool:
        if not holds:
            self.failures.append(f"{self.place}: {complaint}")
        return bool(holds)

    def agree(self, expected: Any, found: Any) -> bool:
        """`equal`, as a question."""
        trial = Audit()
        trial.equal("", expected, found)
        self.numbers += 0 if trial.failures else trial.numbers
        return not trial.failures

    def equal(self, what: object, expected: Any, found: Any, tolerance: float = EXACT) -> None:
        """Numbers, text, and lists or dicts of them. A blank cell is zero."""
        if isinstance(expected, Mapping):
            self.require(expected.keys() == found.keys(), f"{what}: rows differ: {expected.keys() ^ found.keys()}")
            for key in expected.keys() & found.keys():
                self.equal(f"{what} {key}", expected[key], found[key], tolerance)
        elif isinstance(expected, Sequence) and not isinstance(expected, str):
            if self.require(len(expected) == len(found), f"{what}: {len(expected)} items, found {len(found)}"):
                for place, both in enumerate(zip(expected, found, strict=True)):
                    self.equal(f"{what} [{place}]", *both, tolerance)
        elif isinstance(expected, str) or isinstance(found, str):
            self.require(expected == found, f"{what}: expected {expected!r}, found {found!r}")
        else:
            self.numbers += 1
            close = math.isclose(expected or 0, found or 0, abs_tol=tolerance, rel_tol=1e-7)
            self.require(close, f"{what}: expected {expected}, found {found}")
