"""Wall time and peak memory of a command, counting every process that it starts."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.02
_SAMPLES_PER_LISTING = 5  # listing the children scans every process of the machine


class Measurement(NamedTuple):
    seconds: float
    summed_mb: float  # peak of the resident memory summed over the process tree; shared pages count in each process
    largest_mb: float  # peak of the largest single process
    cpu_seconds: float


def measure(command: Sequence[str | Path]) -> Measurement:
    """Runs `command` without showing its output, and raises with that output if it fails."""
    with tempfile.TemporaryFile() as output:
        start, cpu = time.perf_counter(), _cpu_of_children()
        with psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as root:
            summed, largest = _peak_bytes(root)
        seconds = time.perf_counter() - start
        if root.returncode:
            output.seek(0)
            text = output.read().decode(errors="replace")
            raise RuntimeError(f"{' '.join(map(str, command))} exited with {root.returncode}:\n{text}")
    return Measurement(seconds, summed / 1e6, largest / 1e6, _cpu_of_children() - cpu)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _peak_bytes(root: psutil.Popen) -> tuple[int, int]:
    """Returns when `root` has ended."""
    summed = largest = samples = 0
    tree = [root]
    while root.poll() is None:
        if samples % _SAMPLES_PER_LISTING == 0:
            with suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
        sizes = [_resident_bytes(process) for process in tree]
        summed, largest = max(summed, sum(sizes)), max(largest, *sizes)
        samples += 1
        time.sleep(_SAMPLE_SECONDS)
    return summed, largest


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:  # it has just ended
        return 0
