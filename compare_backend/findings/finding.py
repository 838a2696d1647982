"""Defines a finding, which is one thing that changed between the runs, such as a module that got slower."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field, replace
from typing import Literal

import numpy as np

from compare_backend.accuracy.outcome import StepPhase
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Phase
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Placement

FindingKind = Literal["module", "module_class", "operator", "kernel", "communication", "idle"]
Timing = Literal["slower", "faster", "same", "added", "removed", "unknown"]
Accuracy = Literal["origin", "inherited", "ok", "unknown"]
Subject = str | Notice  # a name from the runs, or something that needs words

_PHASES = ("forward", "backward", "update", None)
WORSE, BETTER = ("slower", "added"), ("faster", "removed")


class Link(Frozen):
    """Where the workbook shows a finding. `row` is the name of a row in that table, or the number of a tensor's row."""

    table: Literal["modules", "outside_modules", "operators", "kernels", "collectives", "idle", "tensors", "workloads"]
    row: Subject | int = ""
    further: tuple[str, ...] = ()  # tell rows of that name apart, as an operator's shapes do


class Finding(Frozen):
    """One thing that changed, with its size and its reasons. Times are nanoseconds in the mean step."""

    kind: FindingKind
    subject: Subject
    timing: Timing
    reasons: tuple[Notice, ...]
    times: Both[float] | None = None
    cost: float | None = None  # what it adds to the mean step
    accuracy: Accuracy = "unknown"
    phase: StepPhase | None = None  # of its error
    inferred: bool = False  # its module was not in the trace
    serving: Phase = Phase.NONE  # the serving steps that it is about
    hidden: bool = False  # a collective whose change lies behind compute
    rank: int | None = None  # None in a single run, and in a job if every rank shares it
    link: Link | None = None
    source: str | None = None  # the file and line of the user's function that is behind it
    base_subject: Subject | None = None  # what it would be called with the sides swapped, if that differs
    sites: Both[np.ndarray] | None = field(default=None, repr=False, compare=False)

    @property
    def diff(self) -> float:
        return self.times[1] - self.times[0] if self.times else 0

    def of_sites(self, pair: ProfilePair, sites: Both[np.ndarray]) -> Finding:
        """Attach the sites whose work this finding is about, and take its size from their share of the step."""
        walls = both(lambda side: float(pair.site_wall[side][sites[side]].sum()))
        inferred = any((pair[side].sites.placement[own] >= Placement.BORROWED).any() for side, own in enumerate(sites))
        # Its size is its bridge row's. A collective keeps its own time, since most of that may be hidden.
        cost = walls[1] - walls[0]
        is_row = self.kind != "communication" and cost * self.diff > 0 and not pair.unequal_work
        inferred = inferred and self.kind.startswith("module")
        return replace(self, sites=sites, times=walls if is_row else self.times, cost=cost, inferred=inferred)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings: origins of error in the order in which a step runs, then the largest changes in time."""
    return sorted(findings, key=lambda finding: (_PHASES.index(finding.phase), -abs(finding.diff)))
