"""Worker processes for decoding.

They come from loky, which starts fresh interpreters without importing the caller's script: `compare()` needs no
`if __name__ == "__main__"` guard and works in a notebook.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from compare_backend.model.progress import Progress, unwatched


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
    piece_bytes: int = 1 << 20  # larger pieces decode more slowly, as their objects outgrow the CPU's cache


def usable_cores() -> int:
    import loky

    return loky.cpu_count()


@contextmanager
def worker_pool(jobs: int) -> Iterator[Executor]:
    """`jobs` processes that end with the block, at once if it is left by an error or Ctrl-C."""
    if jobs <= 1:
        yield INLINE
        return
    import loky

    pool = loky.ProcessPoolExecutor(jobs, initializer=_ignore_interrupts, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        with _interrupts_held():
            pool.submit(int)  # starts the processes
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Children inherit an ignored SIGINT, so one that is still importing prints no traceback on Ctrl-C."""
    previous = signal.getsignal(signal.SIGINT)
    if previous is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    _ignore_interrupts()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
