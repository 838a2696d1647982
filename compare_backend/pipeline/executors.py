"""Where a job's ranks are compared: in local processes, on a Dask cluster, or on the caller's own executor."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import Any

from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError, as_input_error
from compare_backend.parsers.workers import INLINE, worker_pool
from compare_backend.pipeline.one_rank import RankTask, compare_rank

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60
_DIED = "its worker process died, perhaps for lack of memory"

Tasks = dict[int, RankTask]
Answers = Generator[tuple[int, Outcome | str], None, None]  # each rank with its outcome, or why it has none


def reduce_ranks(tasks: Tasks, executor: Any, scheduler: str | None, jobs: int) -> Answers:
    """`executor` is a `concurrent.futures` executor or a Dask client, and stays open."""
    if executor is not None:
        yield from _on_shared(executor, tasks)
    elif scheduler:
        with _dask_client(scheduler) as client:
            yield from _on_shared(client, tasks)
    else:
        yield from _in_processes(tasks, jobs)


def reduce_rank(task: RankTask) -> Outcome | str:
    """Runs on a worker. An exception would keep the rank's traces alive in its frames, so it becomes text here."""
    try:
        with as_input_error():
            return compare_rank(task, with_sheets=False)
    except InputError as error:
        return str(error)
    except Exception as error:
        return f"{task.runs[1].path}: internal error ({error!r}); --rank and --debug show where"


def _in_processes(tasks: Tasks, jobs: int) -> Answers:
    """One dying process breaks the whole pool. The ranks that were running then get a second try, each alone."""
    while tasks:
        lost = {}
        with worker_pool(min(jobs, len(tasks)), isolated=jobs > 1) as pool:
            for rank, answer in _answers(pool, tasks):
                if answer == _DIED:
                    lost[rank] = tasks[rank]
                else:
                    yield rank, answer
        for rank in list(lost)[:jobs]:
            with worker_pool(1, isolated=True) as pool:
                yield from _answers(pool, {rank: lost.pop(rank)})
        tasks = lost


def _on_shared(executor: Any, tasks: Tasks) -> Answers:
    """The executor outlives this call, so what is left of the work is withdrawn."""
    # Not pure, or Dask would answer from an earlier comparison of files that have changed since.
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    futures = {}
    try:
        for rank, task in tasks.items():
            futures[rank] = _submitted(pool, task)
        yield from ((rank, _answer(future)) for rank, future in futures.items())
    finally:
        for future in futures.values():
            future.cancel()


def _answers(pool: Executor, tasks: Tasks) -> Answers:
    futures = ((rank, _submitted(pool, task)) for rank, task in tasks.items())
    # Without workers, submitting is the work.
    return ((rank, _answer(future)) for rank, future in (futures if pool is INLINE else list(futures)))


def _submitted(pool: Executor, task: RankTask) -> Future[Outcome | str]:
    try:
        return pool.submit(reduce_rank, task)
    except BrokenExecutor:
        return INLINE.submit(lambda: _DIED)


def _answer(future: Future[Outcome | str]) -> Outcome | str:
    try:
        return future.result()
    except BrokenExecutor:
        return _DIED
    except Exception as error:  # Dask's KilledWorker, a lost scheduler, a worker without this package
        return f"its worker gave no answer ({error!r:.200})"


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
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except NoWorkerError as error:
            raise InputError(
                f"{address}: the scheduler has no worker; start one with `dask worker {address}`"
            ) from error
        yield client
