"""Reads captures into traces, on several cores if they are large enough to gain by it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager

from compare_backend.model.progress import Progress, unwatched
from compare_backend.model.trace import Trace
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import INLINE, Reading, worker_pool
from compare_backend.pipeline.options import Options

_WORTH_A_PROCESS_BYTES = 8 << 20  # decoding this much takes about as long as starting one


class TraceLoader:
    """Worker processes decode the files, and one thread for each capture puts its trace together."""

    def __init__(self, options: Options, jobs: int = 1, progress: Progress = unwatched) -> None:
        self._options, self.jobs, self.progress = options, jobs, progress
        self._workers = ExitStack()
        self._sources: Sequence[Source] = ()
        self._traces: list[Future[Trace]] = []

    @contextmanager
    def started(self, sources: Sequence[Source]) -> Iterator[None]:
        """Begins to read in the background, so that the caller can do other work before it asks for the `traces`."""
        with self._workers:
            if (jobs := self.jobs_for(sources)) > 1:
                threads = self._workers.enter_context(ThreadPoolExecutor(2))
                pool = self._workers.enter_context(worker_pool(jobs))  # closes first, which ends the threads
                reading = self._reading(jobs, pool)
                self._sources, self._traces = sources, [threads.submit(read_trace, one, reading) for one in sources]
            yield

    def traces(self, sources: Sequence[Source]) -> Iterator[tuple[int, Trace]]:
        """Yields each trace as soon as it is read, with its place among the sources."""
        if self.jobs_for(sources) == 1:
            yield from enumerate(read_trace(source, self._reading(1, INLINE)) for source in sources)
            return
        with self._workers if self._sources == sources else self.started(sources):
            futures, self._sources, self._traces = self._traces, (), []
            for future in as_completed(futures):
                if future.exception():
                    futures[0].result()  # of two bad files, the message always names the first
                yield futures.index(future), future.result()

    def jobs_for(self, sources: Sequence[Source]) -> int:
        return min(self.jobs, max(sum(source.weight for source in sources) // _WORTH_A_PROCESS_BYTES, 1))

    def _reading(self, jobs: int, pool: Executor) -> Reading:
        return Reading(pool, jobs, self.progress, self._options.force, self._options.gpu_flow_cat)
