"""Causes that show within the work of one finding, such as a norm that is no longer fused.

Every subclass of `ImplementationChange` in this file is tried on every finding, in the order in which they stand.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from compare_backend.findings.explain.changed_work import WORTH_A_REASON, ChangedWork
from compare_backend.findings.reasons import Cause
from compare_backend.model.problems import WorkKind
from compare_backend.model.sides import both
from compare_backend.model.trace import Unit

_PIECES = (WorkKind.ELEMENTWISE, WorkKind.REDUCTION, WorkKind.CAST)
_FEWEST_PIECES = 3  # distinct operators; with two, one may simply have replaced the other


class ImplementationChange(Cause, frozen=True):
    """A change in how the work of one finding is carried out. Subclasses define `find` and `words`."""

    needs_operators: ClassVar[bool] = True  # or else kernels alone can show it

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[ImplementationChange]:
        """Yield the cause if it shows in this work."""
        raise NotImplementedError


def implementation_changes(work: ChangedWork, has_operators: bool = True) -> Iterator[ImplementationChange]:
    """Try every known cause on one finding's work."""
    for cause in ImplementationChange.__subclasses__():
        if has_operators or not cause.needs_operators:
            yield from cause.find(work)


class Unfused(ImplementationChange, frozen=True):
    """The faster side runs one norm or activation, and the slower side the pieces that it is made of."""

    side: int  # the one that runs the pieces
    operator: str

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Unfused]:
        slow, fast = work.slower_side, 1 - work.slower_side
        fused, pieces = (~np.isin(work.operator[side], work.operator[1 - side]) for side in (fast, slow))
        fused &= work.workload[fast] >= 0
        pieces &= np.isin(work.kind[slow], _PIECES)
        if not fused.any():
            return
        kind = work.kind[fast][np.argmax(work.time[fast] * fused)]
        if (
            kind in (WorkKind.NORMALISATION, WorkKind.ELEMENTWISE)
            and len(set(work.operator[fast][fused])) < _FEWEST_PIECES <= len(set(work.operator[slow][pieces]))
            and work.time[slow][pieces].sum() > abs(work.diff) / 2
        ):
            forward = fused & ~work.column(fast, "backward") & (work.kind[fast] == kind)
            row = work.workload[fast][np.argmax(work.time[fast] * (forward if forward.any() else fused))]
            yield cls(slow, work.pair[fast].text[work.pair[fast].workloads.operator[row]])

    def words(self) -> str:
        return f"falls back to unfused {self.operator}" if self.side else f"now fused into {self.operator}"


class OnChipCpu(ImplementationChange, frozen=True):
    """A kernel runs on an Ascend chip's slow CPU cores on one side only."""

    needs_operators: ClassVar[bool] = False
    side: int
    kernel: str
    core: str

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[OnChipCpu]:
        slow, fast, named = work.slower_side, 1 - work.slower_side, work.named("CPU", "core")
        on_cpu = both(lambda side: named[side] & (work.column(side, "unit") == Unit.OTHER))
        types = both(lambda side: work.pair.names("type")[side][work.sites[side]])
        new = on_cpu[slow] & ~np.isin(types[slow], types[fast][on_cpu[fast]])
        # A capture that does not record cores cannot show that its kernels ran elsewhere.
        if work.time[slow][new].sum() > WORTH_A_REASON * abs(work.diff) and work.pair[fast].sites.unit.any():
            site, text = np.argmax(work.time[slow] * new), work.pair[slow].text
            yield cls(slow, text[work.column(slow, "type")[site]], text[work.column(slow, "core")[site]])

    def words(self) -> str:
        verb = "falls back to" if self.side else "no longer runs on"
        return f"{self.kernel} {verb} the {self.core.replace('_', ' ')}"


class Conversions(ImplementationChange, frozen=True):
    """One side runs more casts or copies than the other."""

    casts: bool  # or else copies
    count: int  # kernels a step

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Conversions]:
        kind = both(lambda side: np.where(work.converts[side] > 0, work.converts[side], work.kind[side]))
        for each in (WorkKind.CAST, WorkKind.COPY):
            chosen = kind[0] == each, kind[1] == each
            diff, more = (float(np.diff(sums)[0]) for sums in (work.time_in(chosen), work.kernels_in(chosen)))
            if diff * more > 0 and abs(more) >= 1 / 2 and abs(diff) > WORTH_A_REASON / 2 * abs(work.diff):
                yield cls(each == WorkKind.CAST, abs(round(more)) or 1, diff=diff)

    def words(self) -> str:
        noun = (("copy", "copies"), ("cast", "casts"))[self.casts][self.count > 1]
        return f"{self.count:,} {noun} {'added' if self.diff > 0 else 'gone'}"
