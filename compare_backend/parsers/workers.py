"""A pool of worker processes, for the pieces of a trace or the ranks of a job."""

from __future__ import annotations

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from compare_backend.model.frozen import Frozen
from compare_backend.model.progress import Progress, unwatched
from compare_backend.parsers.worker_process import Worker

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_AND_PERIOD = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, and v1


class InlineExecutor(Executor):
    """Runs each call on the spot."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


INLINE = InlineExecutor()


class Reading(Frozen):
    """How to read a capture."""

    executor: Executor = INLINE
    jobs: int = 1
    progress: Progress = unwatched
    force: bool = False  # lift the limit on decompressed size
    flow_category: str = ""  # replaces the usual categories of GPU launch flows
    piece_bytes: int = 6 << 20  # smaller pieces cost more to hand over; larger ones only take more memory


def usable_cores() -> int:
    """A container sees all its host's cores, whatever share of their time it is allowed."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _QUOTA_AND_PERIOD:
        with suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def worker_pool(jobs: int, isolated: bool = False) -> Iterator[Executor]:
    """`jobs` processes that end with the block, at once. One job runs in this process unless `isolated`.

    Functions travel by name. A call whose worker dies raises `WorkerDiedError`, and the other calls go on.
    """
    if jobs <= 1 and not isolated:
        yield INLINE
        return
    with _Pool(jobs) as pool:
        pool.start()
        yield pool


class _Pool(Executor):
    """A thread for each process hands it calls and waits for its answers."""

    def __init__(self, jobs: int) -> None:
        self._jobs, self._threads = jobs, ThreadPoolExecutor(jobs)
        self._workers: list[Worker] = []
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._lock, self._closed = threading.Lock(), False

    def start(self) -> None:
        for _ in range(self._jobs):
            self._idle.put(self._new_worker())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._call, partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.end()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _call(self, function: Callable[[], Any]) -> Any:
        worker = self._idle.get()
        try:
            if worker.ended:
                worker = self._new_worker()
            return worker.call(function)
        finally:
            self._idle.put(worker)

    def _new_worker(self) -> Worker:
        with self._lock, _interrupts_held():
            if self._closed:
                raise CancelledError
            self._workers.append(Worker())
            return self._workers[-1]


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Children inherit a blocked SIGINT, so one that is still importing prints no traceback on Ctrl-C.

    Ignoring the signal would do that too, but would lose a Ctrl-C meant for this process.
    """
    if os.name != "posix":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
