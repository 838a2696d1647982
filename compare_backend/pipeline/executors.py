"""Where a job's ranks are compared: in local processes, on a Dask cluster, or on the caller's own executor."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from compare_backend.model.errors import InputError
from compare_backend.parsers.workers import worker_pool

_CONNECT_SECONDS = 10


@contextmanager
def rank_executor(given: Any, scheduler: str | None, jobs: int) -> Iterator[Executor]:
    """`given` is a `concurrent.futures` executor or a Dask client, and stays open."""
    if given is not None:
        yield given.get_executor(pure=False) if hasattr(given, "get_executor") else given
    elif scheduler:
        with _dask_client(scheduler) as client:
            yield client.get_executor(pure=False)
    else:
        with worker_pool(jobs) as pool:
            yield pool


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
