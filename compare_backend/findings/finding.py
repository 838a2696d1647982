"""One thing that changed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Subject = Literal["module", "module_class", "operator", "kernel", "communication", "idle"]
Timing = Literal["slower", "faster", "same", "added", "removed", "unknown"]
Accuracy = Literal["origin", "inherited", "ok", "unknown"]

WORSE, BETTER = ("slower", "added"), ("faster", "removed")


@dataclass(frozen=True)
class Link:
    """The first row of a sheet that has this value in this column."""

    sheet: str
    column: str
    value: object


@dataclass(frozen=True)
class Finding:
    """Times are milliseconds per step, and None where there is no timing."""

    kind: Subject
    name: str
    timing: Timing
    accuracy: Accuracy
    base_ms: float | None
    comparison_ms: float | None
    diff_ms: float | None
    reason: str
    rank: int | None = None  # None in a single run, and in a job if every rank shares it
    _link: Link | None = field(default=None, repr=False, compare=False)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Error origins first, then by milliseconds."""
    return sorted(findings, key=lambda finding: (finding.accuracy != "origin", -abs(finding.diff_ms or 0)))


def as_clause(sentence: str) -> str:
    """Reasons are clauses joined by semicolons."""
    return (sentence[:1].lower() + sentence[1:] if sentence[1:2].islower() else sentence).rstrip(".")


def milliseconds(nanoseconds: float) -> str:
    """Signed, and with enough digits for a microsecond kernel."""
    value = nanoseconds / 1e6
    return f"{value:+,.2f} ms" if abs(value) >= 0.1 else f"{value:+.2g} ms"
