"""Work that goes wrong in a worker, which imports it from here."""

import os
import pickle
import signal
import time
from functools import partial
from operator import methodcaller


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def doubled_at_the_second_try(marker, task):
    if task == 1 and not marker.exists():
        marker.touch()
        die()
    return 2 * task


def doubled_until_2(task):
    """The worker stays with task 2 until it is killed."""
    if task == 2:
        time.sleep(600)
    return 2 * task


def die_while_answering(*_):
    def send_half(message, pipe):
        whole = pickle.dumps(message)
        pipe.write(whole[: len(whole) // 2])
        pipe.flush()
        die()

    pickle.dump = send_half
    return bytes(1 << 20)


def failing_on_rank_1(fault, run_ranks):
    """`run_ranks`, with `fault` in place of the work on rank 1."""

    def run(function, tasks, *where):
        calls = {rank: partial(fault if rank == 1 else function, task) for rank, task in tasks.items()}
        return run_ranks(methodcaller("__call__"), calls, *where)

    return run
