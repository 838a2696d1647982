"""One worker process, and both ends of its conversation: a pickled call goes down one pipe, its answer up another.

Only the worker holds the far ends, so its death at any moment closes them. The libraries' pools share one pipe among
all workers, and hang on the rest of an answer whose sender was killed, as happens when memory runs out. With one such
kill among four calls, Pebble 5.2 never answered three of them and `concurrent.futures` all four; here three succeed.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NoReturn

from compare_backend.model.errors import InputError

_ORPHAN_CHECK_SECONDS = 0.5
_KEPT_HEAP_BYTES = 8 << 20
_READY = b"worker ready\n"
# The caller's script is never imported, so `compare()` needs no `__main__` guard and works in a notebook.
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as worker; worker.serve_parent(int(sys.argv[1]))"


class WorkerDiedError(InputError):
    """A worker process ended before it had answered."""


class _WorkerError(Exception):
    """The traceback of an error in a worker, for `--debug`."""


class Worker:
    """Takes one call at a time. Any thread may end it."""

    def __init__(self) -> None:
        self._process = _Fork() if _may_fork() else _new_interpreter()
        self._ending, self._ready = threading.Lock(), False

    @property
    def ended(self) -> bool:
        return self._process.returncode is not None

    def call(self, function: Callable[[], Any]) -> Any:
        request, calls, answers = pickle.dumps(function), self._process.stdin, self._process.stdout
        try:
            # Whatever a site's start-up files print comes first.
            self._ready = self._ready or any(line.endswith(_READY) for line in answers)
            _send(calls, request)
            answer = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerDiedError(_cause_of_death(self.end())) from None
        value, stack = pickle.loads(answer)
        if stack:
            raise value from _WorkerError(stack)
        return value

    def end(self) -> int:
        with self._ending:
            if not self.ended:
                self._process.kill()
            return self._process.wait()

    def close(self) -> None:
        """Once it has ended and no call is in progress."""
        self._process.stdout.close()
        with suppress(OSError):  # a call was left half sent
            self._process.stdin.close()


def _cause_of_death(status: int) -> str:
    if status == -9:
        return "a worker process died: it was killed, perhaps for lack of memory; fewer --jobs need less"
    return f"a worker process died: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"


def _may_fork() -> bool:
    """A fork has nothing to import. It is safe only where no other thread, native ones included, may hold a lock."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def _new_interpreter() -> Any:
    from subprocess import PIPE, Popen

    command = [sys.executable, "-c", _BOOT, str(os.getpid()), *map(str, sys.path)]
    return Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


class _Fork:
    """A copy of this process that serves calls, with as much of `Popen`'s interface as `Worker` uses."""

    def __init__(self) -> None:
        parent, (calls, to_worker), (from_worker, answers) = os.getpid(), os.pipe(), os.pipe()
        self.returncode: int | None = None
        self.pid = os.fork()
        if not self.pid:
            gc.freeze()  # the parent's garbage is not ours to finalise, nor its pages to copy
            _serve(calls, answers, parent)
        os.close(calls)
        os.close(answers)
        self.stdin, self.stdout = os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self.returncode is None:
            try:
                self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            except ChildProcessError:  # whoever started us ignores SIGCHLD, so no status is kept
                self.returncode = 0
        return self.returncode


def serve_parent(parent: int) -> NoReturn:
    """In a new interpreter. The pipes are its standard streams, and stray prints must stay out of them."""
    sys.stdout.flush()
    answers = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _serve(0, answers, parent)


def _serve(calls_from: int, answers_to: int, parent: int) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if os.name == "posix":  # elsewhere an orphan keeps its parent's id, and a launcher may stand between the two
            threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        bytes(_KEPT_HEAP_BYTES)  # once it has freed such a block, glibc stops returning smaller ones after each call
        calls, answers = os.fdopen(calls_from, "rb"), os.fdopen(answers_to, "wb")
        answers.write(_READY)
        answers.flush()
        while True:
            _send(answers, _answer(pickle.load(calls)))
    finally:
        os._exit(1)  # a fork must never return into its parent's code


def _answer(request: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(request)(), None), protocol=5)
    except Exception as error:
        return pickle.dumps((error, traceback.format_exc()))


def _send(pipe: IO[bytes], message: bytes) -> None:
    """Pickled again, which frames it: a message that cannot be unpickled leaves the next one readable."""
    pickle.dump(message, pipe)
    pipe.flush()


def _end_with(parent: int) -> None:
    """A parent that is killed, as by a CI timeout, cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    os._exit(1)
