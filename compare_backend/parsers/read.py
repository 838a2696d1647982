"""Reads a capture that has been found, in whichever format, into a `Trace`."""

from dataclasses import replace

from compare_backend.model.errors import InputError
from compare_backend.model.nesting import TooDeepError
from compare_backend.model.trace import Trace
from compare_backend.parsers.finishing.joining import joined
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading


def read_trace(source: Source, reading: Reading) -> Trace:
    traces = []
    for part in source.parts or [source]:
        if part.problem:
            raise InputError(f"{part.path}: {part.problem}")
        try:
            traces.append(READERS[part.reader].read(part, reading))
        except TooDeepError as error:
            raise InputError(f"{part.path}: {error}") from error
    trace = joined(traces, source.parts) if source.parts else traces[0]
    return replace(trace, capture=replace(trace.capture, path=str(source.path)))
