"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad usage or an unusable file. The message is one line that names the file, if any, and the cause."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """A file that the system will not open or read is an unusable input like any other."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
