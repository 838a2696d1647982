"""Worker processes, for the pieces of a trace or the ranks of a job.

They come from loky, which starts fresh interpreters without importing the caller's script: `compare()` needs no
`if __name__ == "__main__"` guard and works in a notebook.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from compare_backend.model.progress import Progress, unwatched

_ORPHAN_CHECK_SECONDS = 0.5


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


@dataclass(frozen=True)
class Reading:
    """How to read a capture."""

    executor: Executor = INLINE
    jobs: int = 1
    progress: Progress = unwatched
    force: bool = False  # lift the limit on decompressed size
    flow_category: str = ""  # replaces the usual categories of GPU launch flows
    piece_bytes: int = 3 << 20  # smaller pieces cost more to hand over; larger ones only take more memory


def usable_cores() -> int:
    import loky

    return loky.cpu_count()


@contextmanager
def worker_pool(jobs: int, isolated: bool = False) -> Iterator[Executor]:
    """`jobs` processes that end with the block, at once if it is left by an error or Ctrl-C.

    One job runs in this process unless `isolated`. So does all work in a daemon, such as a worker of Dask or of
    `multiprocessing.Pool`, which may have no children.
    """
    if (jobs <= 1 and not isolated) or _in_daemon():
        yield INLINE
        return
    import loky

    pool = loky.ProcessPoolExecutor(
        jobs, initializer=_start_worker, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        with _interrupts_held():
            pool.submit(int)  # starts the processes
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # needs psutil: with neither it nor pgrep, as in slim images, loky hangs


def _in_daemon() -> bool:
    import multiprocessing

    return multiprocessing.current_process().daemon


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere an orphan keeps its parent's id, and a launcher may stand between the two
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed, as by a CI timeout, cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    os._exit(1)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Children inherit a blocked SIGINT, so one that is still importing prints no traceback on Ctrl-C.

    Ignoring the signal would do that too, but would lose a Ctrl-C meant for this process.
    """
    if os.name != "posix":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it unblocks the signal
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
