"""Stand-ins for the workers' function that go wrong on rank 1. Workers import them from here."""

import os
import signal

from compare_backend.pipeline.executors import reduce_rank


def dies(task):
    if task.runs[0].path.stem == "rank1":
        os.kill(os.getpid(), signal.SIGKILL)
    return reduce_rank(task)


def dies_once(marker, task):
    if task.runs[0].path.stem == "rank1" and not marker.exists():
        marker.touch()
        return dies(task)
    return reduce_rank(task)
