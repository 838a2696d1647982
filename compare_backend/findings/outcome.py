"""The whole answer for two runs, as values that every output is made from.

An outcome without its sheets is small, so a job keeps one for each rank.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

import numpy as np

from compare_backend.accuracy.outcome import ModuleAccuracy, Quality, QuantisedOutput
from compare_backend.accuracy.training.report import StoredSteps, TrainingReport
from compare_backend.findings.bridge import BridgeRow
from compare_backend.findings.evidence import Evidence
from compare_backend.findings.finding import WORSE, Finding
from compare_backend.findings.memory.change import MemoryChange
from compare_backend.findings.shares import Shares
from compare_backend.findings.step import StepChanges
from compare_backend.findings.verdict import Ground, TimingVerdict, Verdict, overall_verdict
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sheet import Sheet
from compare_backend.model.sides import Both
from compare_backend.model.trace import Capture
from compare_backend.profiles.building.collectives import CollectiveSplit, StepSplits
from compare_backend.profiles.profile import Profile
from compare_backend.trees.ledger import Ledger


class StepSplit(NamedTuple):
    """How the step of median length divides, in nanoseconds. Copies count as compute."""

    compute: float
    exposed_communication: float
    idle: float


class RunSummary(Frozen):
    """The facts about one side that a report shows. A run that holds only tensors has just its path."""

    path: str
    capture: Capture | None = None
    ledger: Ledger | None = None
    steps: int = 0
    whole_steps: int = 1  # what a sum over the capture is divided by
    recordings: int = 1
    split: StepSplit | None = None
    module_share: float = 0
    layers: int | None = None
    peak_memory: int | None = None  # allocated bytes; in a job, of the rank that needs most
    collectives: StepSplits = field(default_factory=dict)
    warm_up: int = 0  # nanoseconds of set-up and warm-up
    judged_steps: int = 1  # `whole_steps` without those of the warm-up
    own_times: tuple[float, ...] = ()  # each typical step less its exposed communication

    @classmethod
    def of(cls, path: str, profile: Profile) -> RunSummary:
        steps, split = profile.steps, None
        if len(typical := np.flatnonzero(steps.typical)):
            middle = typical[np.argsort(steps.duration[typical], kind="stable")[(len(typical) - 1) // 2]]
            compute, idle = round(profile.device_wall[middle]), int(profile.idle_wall[middle])
            split = StepSplit(compute, int(steps.duration[middle]) - compute - idle, idle)
        facts = (
            profile.recorded_steps,
            profile.captured_steps,
            profile.recordings,
            split,
            profile.module_share,
            profile.layers,
        )
        own_times = tuple((profile.device_wall + profile.idle_wall)[steps.typical].tolist())
        return cls(
            path,
            profile.capture,
            profile.ledger,
            *facts,
            profile.capture.peak_allocated_bytes,
            warm_up=profile.warm_up,
            judged_steps=profile.judged_steps,
            own_times=own_times,
        )


class Timed(Frozen):
    """The timing half of the answer: the totals, the bridge and their verdict."""

    measured: StepChanges
    judged: StepChanges  # the same, without what the user ignores
    bridge: list[BridgeRow]
    verdict: TimingVerdict
    remarks: tuple[Notice, ...] = ()
    unmatched: float = 0  # the share of time in serving batches that the other run lacks
    host_speed: float | None = None  # the comparison's time for the same host calls over the base's

    @property
    def is_judged(self) -> bool:
        return self.verdict.ground is not Ground.UNFIT


class Checked(Frozen):
    """The accuracy half of the answer: how many tensors were compared, and how they fared."""

    compared: int = 0
    failed: int = 0
    missing: int = 0  # outputs and parameters that the base has, and the comparison does not
    unfit: Notice | None = None
    highlights: tuple[Notice, ...] = ()
    modules: Sequence[ModuleAccuracy] = ()
    quality: Quality | None = None
    quantised: QuantisedOutput | None = None


class RankSummary(Frozen):
    """The result of one rank, as a job's table of ranks shows it."""

    rank: int
    verdict: Verdict
    roles: tuple[Notice, ...]
    splits: Both[StepSplit | None] = (None, None)
    judged: StepChanges | None = None
    is_gap: bool = False  # it was not compared as the others were
    collectives: Both[CollectiveSplit | None] = (None, None)
    memory: MemoryChange | None = None
    own_times: Both[tuple[float, ...]] = ((), ())


class Outcome(Frozen):
    """Everything that is known about the two runs. `verdict` combines timing, accuracy and memory."""

    runs: Both[RunSummary]
    findings: list[Finding]
    warnings: list[Notice]
    timed: Timed | None = None
    timing_unfit: Notice | None = None
    tensors: Checked = Checked()
    sheets: list[Sheet] = field(default_factory=list)  # with those that could not be made
    ranks: list[RankSummary] = field(default_factory=list)
    detailed_rank: int | None = None
    shares: Shares | None = None  # only for a run that is looked at alone, which then stands on both sides
    memory: MemoryChange | None = None  # in a job, of the rank that needs most
    snapshots: MemoryChange | None = None  # of allocator snapshots beside traces that have memory records too
    training: TrainingReport | None = None  # None unless both runs have curves
    stored_steps: StoredSteps | None = None  # of the tensors, if both runs are run folders
    evidence: Evidence | None = field(default=None, repr=False, compare=False)

    @property
    def memory_verdict(self) -> Verdict | None:
        """The verdict by peak memory. There is one only if two allocator snapshots are all that is compared."""
        memory = None if self.timed or self.timing_unfit else self.memory
        return memory.verdict if memory and all(one and one.is_snapshot for one in memory.sides) else None

    @property
    def no_longer_fits(self) -> bool:
        """Whether the comparison ran out of memory and the base did not. No gain in time makes up for that."""
        return any(one.ran_out == (False, True) for one in (self.memory, self.snapshots) if one)

    @property
    def timing_verdict(self) -> Verdict | None:
        if self.timed and self.timed.verdict.verdict == "regressed":
            return "regressed"  # in a job, whatever became of other ranks
        return "inconclusive" if self.timing_unfit else self.timed.verdict.verdict if self.timed else None

    @property
    def slower(self) -> bool:
        by_total = self.timed is not None and self.timed.verdict.ground is not Ground.FINDING
        return (by_total and self.timing_verdict == "regressed") or any(f.timing in WORSE for f in self.findings)

    @property
    def tensors_fail(self) -> bool:
        wrong = self.tensors.failed > 0 or any(finding.accuracy == "origin" for finding in self.findings)
        return wrong and not self.tensors.unfit

    @property
    def inaccurate(self) -> bool:
        return self.tensors_fail or bool(self.training and self.training.departure)

    @property
    def accuracy_unfit(self) -> Notice | None:
        """Why accuracy cannot be judged. It is None if the tensors or the training curves show a fault anyway."""
        return None if self.inaccurate else self.tensors.unfit or (self.training.unfit if self.training else None)

    @property
    def verdict(self) -> Verdict:
        if self.shares:
            return "inconclusive"
        if self.no_longer_fits:
            return "regressed"
        unfit, training = self.accuracy_unfit, self.training
        if self.timed and training and training.differs_by_chance:  # curves come unasked with runs that are timed
            unfit, training = self.tensors.unfit, None
        accuracy: Verdict | None = "unchanged" if self.tensors.compared or training else None
        accuracy = "regressed" if self.inaccurate else "inconclusive" if unfit else accuracy
        return overall_verdict(self.timing_verdict or self.memory_verdict, accuracy)
