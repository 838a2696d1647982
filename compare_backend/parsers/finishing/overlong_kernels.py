"""Repairs kernels whose end was stamped too late, as ROCm's tracer sometimes does.

A stream runs its work in order. A kernel that seems to run on after later work of its stream has finished cannot be
right, and would take that work's time.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import extreme_by, members
from compare_backend.model.notice import Notice
from compare_backend.model.trace import DeviceWork, Kind
from compare_backend.parsers.notices import OverrunningKernels

_REAL_OVERLAP_NS = 100_000  # dependent launches really overlap, by a few microseconds
_NEVER = np.iinfo(np.int64).max


def shorten_overlong(work: DeviceWork, strings: list[str]) -> tuple[DeviceWork, list[Notice]]:
    """End each such kernel where the next begins, or sooner if no sound call of it takes that long."""
    overrun, following = np.zeros(len(work), np.int64), work.end.copy()
    for stream, rows in members(work.stream * ((work.kind != Kind.COMMUNICATION) & ~work.mistimed)):
        if stream:
            # The branches of one graph may run side by side, so only work of a later launch counts.
            opens = np.append(True, ~work.replayed[rows[1:]] | (np.diff(work.launch[rows]) != 0))
            later = np.append(np.flatnonzero(opens), len(rows))[np.cumsum(opens)]
            first_end = np.append(np.minimum.accumulate(work.end[rows][::-1])[::-1], _NEVER)[later]
            overrun[rows] = work.end[rows] - np.minimum(first_end, work.end[rows])
            following[rows[:-1]] = work.start[rows[1:]]
    overlong = (overrun > _REAL_OVERLAP_NS) & (work.kind == Kind.COMPUTE)
    if not overlong.any():
        return work, []
    longest = extreme_by(np.maximum, work.name[~overlong], work.duration[~overlong], len(strings), _NEVER)[work.name]
    duration = np.where(overlong, np.minimum(following - work.start, longest), work.duration)
    excess = work.duration - duration
    notice = OverrunningKernels(int(overlong.sum()), strings[work.name[excess.argmax()]], int(excess.max()) / 1e6)
    return replace(work, end=work.end - excess, duration=duration), [notice]
