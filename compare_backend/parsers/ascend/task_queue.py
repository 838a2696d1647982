"""torch_npu hands launches to another thread. This follows what happened there back to the thread that asked."""

from dataclasses import dataclass, replace

import numpy as np

from compare_backend.model.columns import find, pick
from compare_backend.model.nesting import covering, nest
from compare_backend.model.trace import Allocations, DeviceWork, HostSpans, Kind, Role, map_text


def unanswered(launches: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Which launches' connection ids no task has. If none has one, the tasks are numbered in another way."""
    answered = np.isin(launches, answers[answers >= 0])
    return ~answered & (launches >= 0) & answered.any()


@dataclass(frozen=True)
class TaskQueue:
    """Both tables carry the id that pairs them in `sequence`."""

    enqueues: HostSpans
    dequeues: HostSpans

    def requested(self, times: np.ndarray, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When and on which thread each moment's task was enqueued; a moment in no task stays as it is."""
        taken = self.dequeues.take(np.lexsort((-self.dequeues.end, self.dequeues.start)))
        parent = nest(taken.start, taken.end, taken.thread)
        around = covering(taken.start, taken.end, taken.thread, parent, times, threads)
        given = pick(find(self.enqueues.sequence, taken.sequence), around)
        return pick(self.enqueues.start, given, times), pick(self.enqueues.thread, given, threads)

    def add_launches(
        self, host: HostSpans, work: DeviceWork, times: np.ndarray, threads: np.ndarray, name: int
    ) -> tuple[HostSpans, DeviceWork]:
        """Give kernels that the capture ties to no operator a launch, from the runtime's call (time -1: none)."""
        rows = np.flatnonzero((work.launch < 0) & (times >= 0) & (work.kind != Kind.COPY))
        times, threads = self.requested(times[rows], threads[rows])
        launches = HostSpans.of(len(rows), start=times, end=times, thread=threads, role=Role.LAUNCH, name=name)
        launch = work.launch.copy()
        launch[rows] = len(host) + np.arange(len(rows))
        return HostSpans.concat([host, launches]) if len(rows) else host, replace(work, launch=launch)

    def add_unanswered(self, host: HostSpans, times: np.ndarray, threads: np.ndarray, name: int) -> HostSpans:
        """Launches of the runtime for which the capture has no task."""
        times, threads = self.requested(times, threads)
        lost = HostSpans.of(len(times), start=times, end=times, thread=threads, role=Role.LAUNCH, name=name)
        return HostSpans.concat([host, lost]) if len(lost) else host

    def place(self, allocations: Allocations, host: HostSpans, strings: list[str]) -> Allocations:
        """The runtime allocates off the calling thread; the others take their operator's name.

        CSVs mark the runtime's allocations with `cann::`. In a database they are those not named after an operator.
        """
        queued = map_text(strings, allocations.name, lambda name: name.startswith("cann::"), bool)
        queued |= (allocations.name > 0) & ~np.isin(allocations.name, host.name)
        requested, thread = allocations.time.copy(), allocations.thread.copy()
        requested[queued], thread[queued] = self.requested(requested[queued], thread[queued])
        return replace(allocations, requested=requested, thread=thread, name=np.where(queued, allocations.name, 0))
