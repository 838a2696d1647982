"""A located capture -> a `Trace`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from compare_backend.model.errors import InputError
from compare_backend.model.nesting import TooDeepError, nest
from compare_backend.model.trace import Trace
from compare_backend.parsers.ascend.database import parse_database
from compare_backend.parsers.ascend.text import parse_text
from compare_backend.parsers.ascend.timeline import is_ascend
from compare_backend.parsers.chrome.reader import ChromeTrace, read_chrome_trace
from compare_backend.parsers.kineto import parse_kineto
from compare_backend.parsers.locate import Source
from compare_backend.parsers.workers import Reading


def read_trace(source: Source, reading: Reading) -> Trace:
    return interpret(source, decode(source, reading), reading)


def decode(source: Source, reading: Reading) -> Trace | ChromeTrace | None:
    """The half of reading that the workers do. A thread may wait for it, while another waits for another capture."""
    if source.problem:
        raise InputError(f"{source.path}: {source.problem}")
    with _naming(source):
        if source.database:
            reading.progress(f"Reading {source.database}", 0)
            trace = reading.executor.submit(parse_database, source.database).result()
            reading.progress(f"Reading {source.database}", 1)
            return trace
        return read_chrome_trace(list(source.timelines), reading) if source.timelines else None


def interpret(source: Source, decoded: Trace | ChromeTrace | None, reading: Reading) -> Trace:
    """The half that needs room for temporary arrays, so is best done for one capture at a time."""
    with _naming(source):
        if isinstance(decoded, Trace):
            trace = decoded
        elif decoded is None or is_ascend(decoded):
            trace = parse_text(source, decoded)
        else:
            trace = parse_kineto(decoded, reading.flow_category)
        nest(trace.host.start, trace.host.end, trace.host.thread)  # refuse a too deep one while its file is known
    return replace(trace, capture=replace(trace.capture, path=str(source.path)))


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except TooDeepError as error:
        raise InputError(f"{source.path}: {error}") from error
