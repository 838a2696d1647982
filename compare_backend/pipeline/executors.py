"""Where a job's ranks are worked on: in local processes, on a Dask cluster, or on the caller's own executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.worker_process import WorkerDiedError
from compare_backend.parsers.workers import INLINE, worker_pool

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60  # time for a cluster to start a worker, or to replace its last
_POLL_SECONDS = 0.5

Argument = TypeVar("Argument")
Returned = TypeVar("Returned")
_Calls = dict[int, Callable[[], Any]]
_Answers = Iterator[tuple[int, Any]]


class RankFailure(Frozen):
    """Why a rank has no answer."""

    cause: str
    worker_died: bool = False


def run_ranks(
    function: Callable[[Argument], Returned],
    tasks: Mapping[int, Argument],
    executor: Any,
    scheduler: str | None,
    jobs: int,
) -> Generator[tuple[int, Returned | RankFailure], None, None]:
    """Yields each rank with the result of `function(task)`, or with the reason why it has none.

    Workers import `function` by name. `executor` is a `concurrent.futures` executor or a Dask client, and stays open.
    """
    calls: _Calls = {rank: partial(_guarded, function, task) for rank, task in tasks.items()}
    if executor is not None:
        yield from _on_shared(executor, calls, _answer)
    elif scheduler:
        with _dask_client(scheduler) as client:
            yield from _on_shared(client, calls, _Cluster(client, scheduler).answer)
    else:
        yield from _in_processes(calls, jobs)


def _guarded(function: Callable[[Argument], Returned], task: Argument) -> Returned | RankFailure:
    """Runs on a worker. An exception would keep the rank's traces alive in its frames, so it becomes text here."""
    try:
        with as_input_error():
            return function(task)
    except InputError as error:
        return RankFailure(str(error))
    except Exception as error:
        return RankFailure(f"internal error ({error!r}); --rank and --debug show where")


def _in_processes(calls: _Calls, jobs: int) -> _Answers:
    """A rank whose worker dies gets a second try, with all the memory to itself."""
    lost = []
    with worker_pool(min(jobs, len(calls)), isolated=jobs > 1) as pool:
        futures = ((rank, pool.submit(call)) for rank, call in calls.items())
        for rank, future in futures if pool is INLINE else list(futures):  # without workers, submitting is the work
            answer = _answer(future)
            if isinstance(answer, RankFailure) and answer.worker_died:
                lost.append(rank)
            else:
                yield rank, answer
    if lost:
        with worker_pool(1, isolated=True) as pool:
            yield from ((rank, _answer(pool.submit(calls[rank]))) for rank in lost)


def _on_shared(executor: Any, calls: _Calls, answer: Callable[[Future[Any]], Any]) -> _Answers:
    """Runs the calls on an executor that outlives this comparison, and cancels what is left of them at the end."""
    # Not pure, or Dask would answer from an earlier comparison of files that have changed since.
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    futures = {}
    try:
        for rank, call in calls.items():
            futures[rank] = _submitted(pool, call)
        yield from ((rank, answer(future)) for rank, future in futures.items())
    finally:
        for future in futures.values():
            future.cancel()


def _submitted(pool: Executor, call: Callable[[], Any]) -> Future[Any]:
    try:
        return pool.submit(call)
    except BrokenExecutor as error:
        refused: Future[Any] = Future()
        refused.set_exception(error)
        return refused


def _answer(future: Future[Any]) -> Any:
    try:
        return future.result()
    except WorkerDiedError as error:
        return RankFailure(str(error), worker_died=True)
    except Exception as error:  # a broken pool, Dask's KilledWorker, a lost scheduler, a worker without this package
        return RankFailure(f"its worker gave no answer ({error!r:.200})")


class _Cluster:
    """Waits for answers from a Dask cluster, and gives up if it has no worker. Dask itself would wait for ever."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address, self._last_seen = client, address, time.monotonic()
        self._lost: RankFailure | None = None

    def answer(self, future: Future[Any]) -> Any:
        while not self._lost and not future.done():
            if wait([future], _POLL_SECONDS).done:
                self._last_seen = time.monotonic()
            else:
                self._look_for_workers()
        return _answer(future) if future.done() else self._lost

    def _look_for_workers(self) -> None:
        try:
            if self._client.nthreads():
                self._last_seen = time.monotonic()
        except Exception as error:  # Dask has no one type for a lost connection
            self._lost = RankFailure(f"the scheduler at {self._address} no longer answers ({error!r:.200})")
        if time.monotonic() - self._last_seen > _NO_WORKER_SECONDS:
            self._lost = RankFailure(
                f"every worker of {self._address} is gone, and none came in {_NO_WORKER_SECONDS} s"
            )


@contextmanager
def _dask_client(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed import TimeoutError as NoWorkerError
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_NO_WORKER_SECONDS)
        except NoWorkerError as error:
            raise InputError(
                f"{address}: the scheduler has no worker; start one with `dask worker {address}`"
            ) from error
        yield client
