"""Takes things out of a trace whose steps are known, to see whether they are found again."""

from dataclasses import replace
from functools import cache

import numpy as np

from compare_backend.model.trace import Role, Steps
from compare_backend.parsers.folders.locate import find_sources
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.trees.steps.membership import with_only


@cache
def capture(path):
    return read_trace(find_sources(path)[0], Reading())


def unmarked(trace, *roles):
    spans = np.flatnonzero(~np.isin(trace.host.role, (Role.STEP, *roles)))
    trace = with_only(trace, spans, np.arange(len(trace.work)))
    return replace(trace, steps=Steps.of(), work=replace(trace.work, step_number=np.full(len(trace.work), -1)))


def window(trace, start, end):
    """What a recording between these times would hold."""
    spans = (trace.host.start >= start) & (trace.host.end <= end)
    return with_only(trace, np.flatnonzero(spans), np.flatnonzero(spans[trace.work.launch] & (trace.work.launch >= 0)))
