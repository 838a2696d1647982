"""Follows a launch back to the thread that asked for it, since torch_npu queues launches for another thread."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find, order_by, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import covering, nest
from compare_backend.model.trace import Allocations, DeviceWork, HostSpans, Kind, Role, map_text


def unanswered(launches: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Flag the launches whose connection id no task has. If no task matches at all, the ids mean something else."""
    answered = find(answers[answers >= 0], launches) >= 0
    return ~answered & (launches >= 0) & answered.any()


class TaskQueue(Frozen):
    """The two ends of the queue. An enqueue and its dequeue have the same id in `sequence`."""

    enqueues: HostSpans
    dequeues: HostSpans

    def requested(self, times: np.ndarray, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map each time and thread inside a dequeue to those of its enqueue. Others stay as they are."""
        taken = self.dequeues.take(order_by(self.dequeues.start, -self.dequeues.end))
        parent = nest(taken.start, taken.end, taken.thread)
        around = covering(taken.start, taken.end, taken.thread, parent, times, threads)
        given = pick(find(self.enqueues.sequence, taken.sequence), around)
        return pick(self.enqueues.start, given, times), pick(self.enqueues.thread, given, threads)

    def add_launches(
        self, host: HostSpans, work: DeviceWork, times: np.ndarray, threads: np.ndarray, name: int
    ) -> tuple[HostSpans, DeviceWork]:
        """Add a launch for each kernel that is tied to no operator.

        `times` and `threads` are those of the runtime's call for each kernel, with a time of -1 if there is none.
        """
        rows = np.flatnonzero((work.launch < 0) & (times >= 0) & (work.kind != Kind.COPY))
        times, threads = self.requested(times[rows], threads[rows])
        launches = HostSpans.of(len(rows), start=times, end=times, thread=threads, role=Role.LAUNCH, name=name)
        launch = work.launch.copy()
        launch[rows] = len(host) + np.arange(len(rows))
        return HostSpans.concat([host, launches]) if len(rows) else host, replace(work, launch=launch)

    def add_unanswered(self, host: HostSpans, times: np.ndarray, threads: np.ndarray, name: int) -> HostSpans:
        """Add the launches for which the capture has no task, so that lost kernels can be noticed."""
        times, threads = self.requested(times, threads)
        lost = HostSpans.of(len(times), start=times, end=times, thread=threads, role=Role.LAUNCH, name=name)
        return HostSpans.concat([host, lost]) if len(lost) else host

    def place(self, allocations: Allocations, host: HostSpans, strings: list[str]) -> Allocations:
        """Set when and on which thread each allocation was requested, and keep the names of the runtime's own.

        The runtime allocates on the queue's thread. CSVs mark its allocations with `cann::`, and in a database they are
        those not named after an operator.
        """
        queued = map_text(strings, allocations.name, lambda name: name.startswith("cann::"), bool)
        queued |= (allocations.name > 0) & ~np.isin(allocations.name, host.name)
        requested, thread = allocations.time.copy(), allocations.thread.copy()
        requested[queued], thread[queued] = self.requested(requested[queued], thread[queued])
        return replace(allocations, requested=requested, thread=thread, name=np.where(queued, allocations.name, 0))
