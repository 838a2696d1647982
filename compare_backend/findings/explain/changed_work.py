"""Gives causes and reasons easy access to the device work that they explain, in both runs."""

from __future__ import annotations

import re
from functools import cache, cached_property

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.model.columns import pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.problems import WorkKind
from compare_backend.model.sides import Both, both
from compare_backend.parsers.ascend import kernel_formulas
from compare_backend.parsers.names.gpu_kernels import CHANGES_LAYOUT
from compare_backend.parsers.names.host_roles import OPTIMIZER_STEP
from compare_backend.profiles.pairing.pair import ProfilePair

WORTH_A_REASON = 0.2  # of a finding's change; a smaller part would not tell the user where to look
_SAME_CALLS = 0.05  # mean counts differ by this much when a recording catches one odd step more


class ChangedWork(Frozen):
    """Some rows of each run's `Sites` table, such as those of one finding.

    Each array here has one value for each of those rows, and figures are for the mean step. A cause usually picks rows
    with `named` or `flagged`, and then compares their `time_in` or `kernels_in` between the runs.
    """

    pair: ProfilePair
    sites: Both[np.ndarray]

    @classmethod
    def of_whole_runs(cls, pair: ProfilePair) -> ChangedWork:
        return cls(pair, both(lambda side: np.flatnonzero(pair.site_kernels[side] > 0)))

    def column(self, side: int, name: str) -> np.ndarray:
        """Return one column of `Sites` for one side's rows."""
        return getattr(self.pair[side].sites, name)[self.sites[side]]

    def flagged(self, name: str) -> Both[np.ndarray]:
        """Return one column of `Sites`, such as `backward`, for both sides' rows."""
        return both(lambda side: self.column(side, name))

    def named(self, pattern: str, *columns: str) -> Both[np.ndarray]:
        """Mark the rows in which one of these text columns matches the pattern, ignoring case."""
        search = re.compile(pattern, re.IGNORECASE).search
        return both(
            lambda side: np.any(
                [self.pair[side].map_text(self.column(side, name), search, bool) for name in columns], axis=0
            )
        )

    def time_in(self, chosen: Both[np.ndarray]) -> Both[float]:
        return both(lambda side: float(self.time[side][chosen[side]].sum()))

    def kernels_in(self, chosen: Both[np.ndarray]) -> Both[float]:
        return both(lambda side: float(self.kernels[side][chosen[side]].sum()))

    def share_in(self, chosen: Both[np.ndarray]) -> Both[float]:
        """Return the chosen rows' share of each side's time."""
        return both(lambda side: self.time_in(chosen)[side] / max(float(self.time[side].sum()), 1))

    @cached_property
    def time(self) -> Both[np.ndarray]:
        return both(lambda side: self.pair.site_time[side][self.sites[side]])

    @cached_property
    def kernels(self) -> Both[np.ndarray]:
        return both(lambda side: self.pair.site_kernels[side][self.sites[side]])

    @cached_property
    def diff(self) -> float:
        return float(self.time[1].sum() - self.time[0].sum())

    @property
    def slower_side(self) -> int:
        return int(self.diff > 0)

    @cached_property
    def by_kernel(self) -> Joined:
        """The rows of both sides, grouped by their kernel."""
        return Joined.by(both(lambda side: self.pair.names(self.pair.kernel_column)[side][self.sites[side]]))

    @cached_property
    def in_optimizer(self) -> Both[np.ndarray]:
        """Mark the rows that run inside the optimizer's step."""

        def of(side: int) -> np.ndarray:
            profile = self.pair[side]
            updates = profile.map_text(profile.modules.frame, lambda frame: OPTIMIZER_STEP in frame, bool)
            return updates[self.column(side, "module")]

        return both(of)

    @cached_property
    def workload(self) -> Both[np.ndarray]:
        return self.flagged("workload")

    @cached_property
    def operator(self) -> Both[np.ndarray]:
        """For each row, an id that is equal in both runs for operators that do the same job."""
        return both(lambda side: pick(self.pair.workloads.operators[side], self.workload[side]))

    @cached_property
    def kind(self) -> Both[np.ndarray]:
        return both(lambda side: pick(self.pair[side].workloads.work_kind, self.workload[side], WorkKind.OTHER))

    @cached_property
    def converts(self) -> Both[np.ndarray]:
        """For each row, CAST or COPY if the kernel's name says that it is one, and otherwise OTHER."""
        return both(lambda side: self.pair[side].map_text(self.column(side, "type"), _conversion, np.int8))


def side_with_more(counts: Both[float]) -> int | None:
    """Return the side that makes clearly more calls, or None if both make about as many."""
    differ = abs(counts[1] - counts[0]) > max(1 / 2, _SAME_CALLS * min(counts))
    return int(counts[1] > counts[0]) if differ else None


@cache
def _conversion(kernel_type: str) -> WorkKind:
    """Recognise a cast or a copy by its kernel, since libraries also convert inside a matrix operator's call."""
    kind = WorkKind.COPY if CHANGES_LAYOUT.search(kernel_type) else kernel_formulas.kind_of(kernel_type)
    return kind if kind in (WorkKind.CAST, WorkKind.COPY) else WorkKind.OTHER
