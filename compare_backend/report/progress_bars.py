"""Progress bars for long work, on a terminal only."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from compare_backend.model.progress import Progress, unwatched
from compare_backend.model.text import printable

_QUIET_SECONDS = 0.5
_LABEL_WIDTH = 50


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if sys.stderr is None or sys.stderr.closed or not sys.stderr.isatty():
        yield unwatched
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    bars = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    tasks: dict[str, progress.TaskID] = {}
    began, lock = time.monotonic(), threading.Lock()

    def report(label: str, share: float) -> None:
        with lock:
            if label not in tasks:
                shown = label if len(label) <= _LABEL_WIDTH else f"{label[:8]}...{label[11 - _LABEL_WIDTH :]}"
                tasks[label] = bars.add_task(printable(shown), total=1)
            bars.update(tasks[label], completed=share)
            if time.monotonic() - began > _QUIET_SECONDS:
                bars.start()

    try:
        yield report
    finally:
        if bars.live.is_started:
            bars.stop()
