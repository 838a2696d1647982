"""Progress bars for long work, on a terminal only."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from compare_backend.model.progress import Progress, unwatched
from compare_backend.model.text import printable

_QUIET_SECONDS = 0.5
_LABEL_WIDTH = 50


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a function that takes a label and the share of that work done. Bars appear after half a second."""
    if sys.stderr is None or sys.stderr.closed or not sys.stderr.isatty():
        yield unwatched
        return
    bars = None
    tasks: dict[str, Any] = {}
    began, lock = time.monotonic(), threading.Lock()

    def report(label: str, share: float) -> None:
        nonlocal bars
        if time.monotonic() - began < _QUIET_SECONDS:
            return
        with lock:
            if bars is None:
                bars = _started_bars()
            if label not in tasks:
                shown = label if len(label) <= _LABEL_WIDTH else f"{label[:8]}...{label[11 - _LABEL_WIDTH :]}"
                tasks[label] = bars.add_task(printable(shown), total=1)
            bars.update(tasks[label], completed=share)

    try:
        yield report
    finally:
        if bars is not None:
            bars.stop()


def _started_bars() -> Any:
    from rich import progress  # here, so that a short run does not pay for the import
    from rich.console import Console

    label = progress.TextColumn("{task.description}", markup=False)
    columns = label, progress.BarColumn(), progress.TaskProgressColumn()
    bars = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bars.start()
    return bars
