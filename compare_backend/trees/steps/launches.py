"""Orders a trace's device work by the time at which the host asked for it."""

from __future__ import annotations

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import HostSpans, Trace


class Launches(Frozen):
    work: np.ndarray
    time: np.ndarray  # of the launch; of the work itself, where no launch is recorded

    @classmethod
    def of(cls, trace: Trace) -> Launches:
        work, time = trace.work, trace.asked_at()
        rows = np.flatnonzero(~work.queued_before & ((work.launch >= 0) | ~work.mistimed))
        rows = rows[np.argsort(time[rows], kind="stable")]
        return cls(rows, time[rows])

    def between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Count the launches between each start and end."""
        return np.searchsorted(self.time, end) - np.searchsorted(self.time, start)


def not_inside_another(spans: HostSpans, rows: np.ndarray) -> np.ndarray:
    """Keep those of `rows` that lie inside no other of them, on whichever thread. A span's middle decides."""
    start, end = spans.start[rows], spans.end[rows]
    outer = np.ones(len(rows), bool)
    outer[1:] = (start + (end - start + 1) // 2)[1:] > np.maximum.accumulate(end)[:-1]
    return rows[outer]
