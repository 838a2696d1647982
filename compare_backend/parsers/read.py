"""A located capture -> a `Trace`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from compare_backend.model.errors import InputError
from compare_backend.model.nesting import TooDeepError, nest
from compare_backend.model.trace import Trace
from compare_backend.parsers.finishing.joining import joined
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading


def read_trace(source: Source, reading: Reading) -> Trace:
    return interpret(source, decode(source, reading), reading)


def decode(source: Source, reading: Reading) -> list[Any]:
    """The half of reading that the workers do. A thread may wait for it, while another waits for another capture."""
    decoded = []
    for part in source.parts or [source]:
        if part.problem:
            raise InputError(f"{part.path}: {part.problem}")
        with _naming(part):
            decoded.append(READERS[part.reader].decode(part, reading))
    return decoded


def interpret(source: Source, decoded: list[Any], reading: Reading) -> Trace:
    """The half that needs room for temporary arrays, so is best done for one capture at a time. Empties `decoded`."""
    traces = []
    for part in source.parts or [source]:
        with _naming(part):
            traces.append(READERS[part.reader].interpret(part, decoded.pop(0), reading))
            host = traces[-1].host
            nest(host.start, host.end, host.thread)  # refuse a too deep one while its file is known
    trace = joined(traces, source.parts) if source.parts else traces[0]
    return replace(trace, capture=replace(trace.capture, path=str(source.path)))


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except TooDeepError as error:
        raise InputError(f"{source.path}: {error}") from error
