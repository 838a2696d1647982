"""The whole answer, ready to be shown. Without its sheets it is small enough to keep for every rank of a job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.step_times import StepSplit
from compare_backend.model.sheet import Sheet
from compare_backend.trees.ledger import Ledger

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive"]


@dataclass(frozen=True)
class RunSummary:
    """All but the path are absent for a run that is only tensors."""

    path: str
    device: str | None = None
    rank: int | None = None
    world_size: int | None = None
    steps: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    ledger: Ledger | None = None
    split: StepSplit | None = None
    peak_reserved_bytes: int = 0
    bandwidths: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RankSummary:
    rank: int
    verdict: Verdict
    role: str
    splits: tuple[StepSplit | None, StepSplit | None]


@dataclass(frozen=True)
class Outcome:
    runs: tuple[RunSummary, RunSummary]
    findings: list[Finding]
    warnings: list[str]
    timed: bool  # whether there was timing to judge
    tensors_compared: int = 0
    tensors_failed: int = 0
    tensors_missing: int = 0  # the base has them, and the comparison does not
    sheets: list[Sheet] = field(default_factory=list)  # with those that could not be made
    ranks: list[RankSummary] = field(default_factory=list)
    detailed_rank: int | None = None

    @property
    def sheets_not_made(self) -> dict[str, str]:
        return {sheet.name: sheet.note for sheet in self.sheets if not sheet.columns}

    @property
    def slower(self) -> bool:
        return any(finding.timing in WORSE for finding in self.findings)

    @property
    def inaccurate(self) -> bool:
        return self.tensors_failed > 0 or any(finding.accuracy == "origin" for finding in self.findings)

    @property
    def verdict(self) -> Verdict:
        if self.slower or self.inaccurate:
            return "regressed"
        if any(finding.timing in BETTER for finding in self.findings):
            return "improved"
        return "unchanged" if self.timed or self.tensors_compared else "inconclusive"
