"""A located capture -> a `Trace`."""

from dataclasses import replace

from compare_backend.model.errors import InputError
from compare_backend.model.nesting import TooDeepError, nest
from compare_backend.model.trace import Trace
from compare_backend.parsers.ascend.database import parse_database
from compare_backend.parsers.ascend.text import parse_text
from compare_backend.parsers.ascend.timeline import is_ascend
from compare_backend.parsers.chrome.reader import read_chrome_trace
from compare_backend.parsers.kineto import parse_kineto
from compare_backend.parsers.locate import Source
from compare_backend.parsers.workers import Reading


def read_trace(source: Source, reading: Reading) -> Trace:
    if source.problem:
        raise InputError(f"{source.path}: {source.problem}")
    try:
        trace = _parse(source, reading)
        nest(trace.host.start, trace.host.end, trace.host.thread)  # refuse a too deep one while its file is known
    except TooDeepError as error:
        raise InputError(f"{source.path}: {error}") from error
    return replace(trace, capture=replace(trace.capture, path=str(source.path)))


def _parse(source: Source, reading: Reading) -> Trace:
    if source.database:
        reading.progress(f"Reading {source.database}", 0)
        trace = reading.executor.submit(parse_database, source.database).result()
        reading.progress(f"Reading {source.database}", 1)
        return trace
    if not source.timelines:
        return parse_text(source, None)
    events = read_chrome_trace(list(source.timelines), reading)
    return parse_text(source, events) if is_ascend(events) else parse_kineto(events, reading.flow_category)
