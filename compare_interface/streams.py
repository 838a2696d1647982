"""Standard streams that cannot stop the command: files are still written, and the gates still decide the status."""

from __future__ import annotations

import os
import sys
from typing import Any


class GuardedStream:
    """After a write fails, the rest of the output is dropped."""

    def __init__(self, stream: Any, errors: list[OSError]) -> None:
        self._stream, self._errors = stream, errors

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> GuardedStream:
        return GuardedStream(self._stream.buffer, self._errors)

    def write(self, data: str | bytes) -> int:
        try:
            self._stream.write(data)
        except OSError as error:
            self._drop(error)
        return len(data)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._drop(error)

    def failure(self) -> str | None:
        """Why wanted output was lost. A reader that leaves, as `| head` does, wants no more."""
        self.flush()
        return next((error.strerror for error in self._errors if not isinstance(error, BrokenPipeError)), None)

    def _drop(self, error: OSError) -> None:
        self._errors.append(error)
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def guard_standard_streams() -> GuardedStream:
    """Replaces `sys.stdout` and `sys.stderr`, and returns the former."""
    # A closed stream's number would go to the next file opened, and with it whatever is printed.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    output, errors = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
    sys.stdout, sys.stderr = output, errors
    return output


def _guarded(stream: Any, number: int) -> GuardedStream:
    stream = stream or os.fdopen(number, "w", closefd=False)
    stream.reconfigure(errors="backslashreplace")
    return GuardedStream(stream, [])
