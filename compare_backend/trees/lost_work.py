"""Whether the profiler lost device work. A trace that lacks kernels looks like a faster run."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, pick, sum_by
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.trees.replay_losses import replay_losses
from compare_backend.trees.tree import Tree

_HARMLESS_TIME = 0.005  # of device time, which itself repeats to about 1%
_HARMLESS_LAUNCHES = 0.02
_CUT_END = 0.1  # of the launches: what may still be queued when a recording without steps stops


class LostWork(Notice, frozen=True):
    launches: int  # all that should have work
    unanswered: int  # of those, with no work at all
    partial_replays: int  # graph launches with only some of their work
    replayed_kernels: int  # at least so many are missing from those
    share: float  # of the true device time; an estimate


def lost_work(tree: Tree) -> LostWork | None:
    """None if nothing is missing, or only what the end of the recording explains, or too little to matter."""
    work, missing = tree.trace.work, _unanswered(tree)
    lost = missing[~_cut_off(tree, missing)]
    unanswered = max(len(lost) - _untied(tree, lost), 0)
    replays = replay_losses(tree)
    time = replays.time + (_likely_times(tree, lost).mean() * unanswered if unanswered else 0)
    share = float(time / max(time + work.duration.sum(), 1)) if len(work) else float(unanswered > 0)
    launches = len(_launches(tree, missing))
    if share <= _HARMLESS_TIME and unanswered <= _HARMLESS_LAUNCHES * launches:
        return None
    return LostWork(launches, unanswered, replays.launches, replays.kernels, share)


def unfinished_steps(tree: Tree) -> np.ndarray:
    """The steps whose last launches had not run when the recording stopped, so that they look too short."""
    missing = _unanswered(tree)
    steps = np.union1d(tree.step[missing[_cut_off(tree, missing)]], replay_losses(tree).stopped_steps).astype(np.int64)
    return steps[steps >= 0]


def _unanswered(tree: Tree) -> np.ndarray:
    """A runtime's launch may call its driver's, and the work then belongs to either."""
    host, launch = tree.trace.host, tree.trace.work.launch
    rows = np.flatnonzero(host.expects_work)
    call = np.arange(len(host))
    inner = rows[pick(host.expects_work, tree.parent[rows], False)]
    call[inner] = tree.parent[inner]
    answered = count_by(pick(call, launch), len(host)) > 0
    return rows[(call[rows] == rows) & ~answered[rows]]


def _launches(tree: Tree, missing: np.ndarray) -> np.ndarray:
    work = tree.trace.work
    return np.union1d(missing, work.launch[(work.launch >= 0) & (work.kind != Kind.COPY)])


def _untied(tree: Tree, lost: np.ndarray) -> int:
    """Kernels that may well be those of the lost launches, since they could not be tied to any launch."""
    host, work = tree.trace.host, tree.trace.work
    untied = work.launch < 0
    if ((host.role[lost] == Role.RUNTIME) & (host.activity[lost] == Activity.LAUNCH)).any():
        untied = pick(host.role, work.launch) < Role.RUNTIME
    in_time = work.start >= host.start[lost].min(initial=np.iinfo(np.int64).max)
    return int((untied & in_time & ~work.queued_before & (work.kind != Kind.COPY)).sum())


def _cut_off(tree: Tree, missing: np.ndarray) -> np.ndarray:
    """Which of these launches the end of their recording explains. Its start explains none: that loses launches."""
    host, work, steps = tree.trace.host, tree.trace.work, tree.trace.steps
    explained = np.zeros(len(missing), bool)
    if not len(missing):
        return explained
    every_launch = _launches(tree, missing)
    recording = np.zeros(len(host), np.int64)
    if len(steps):
        recording += steps.recording[np.maximum(np.searchsorted(steps.start, host.start, "right") - 1, 0)]
    for number in np.unique(recording[missing]).tolist():
        within = recording == number
        ran = np.flatnonzero(pick(within, work.launch, False))
        if not len(ran):
            continue
        # A stream that was busy to the end had its later launches still queued. A running kernel is not recorded.
        streams, first = group(work.stream[ran])
        last_launch = extreme_by(np.maximum, streams, work.launch[ran], len(first), -1)
        last_end = extreme_by(np.maximum, streams, work.end[ran], len(first), 0)
        busy = last_end + work.duration[ran].max() >= max(host.end[within].max(), last_end.max())
        backlog = busy & (last_end > pick(host.start, _next(missing, last_launch), last_end))
        queued_from = last_launch[backlog].min(initial=len(host))
        # Otherwise the records of the last moments were not flushed, which is believed of one step at most.
        starts = steps.start[steps.recording == number]
        launches = every_launch[within[every_launch]]
        tail = starts[-1] if len(starts) > 1 else host.start[launches[int(len(launches) * (1 - _CUT_END))]]
        unflushed = (missing > last_launch.max()) & (host.start[missing] >= tail)
        explained |= within[missing] & ((missing > queued_from) | unflushed)
    return explained


def _next(rows: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.append(rows, -1)[np.searchsorted(rows, after, "right")]


def _likely_times(tree: Tree, lost: np.ndarray) -> np.ndarray:
    """What other launches of the same operator and shapes took; without any, what the longest launch took."""
    host, work = tree.trace.host, tree.trace.work
    answered = np.unique(work.launch[work.launch >= 0])
    times = sum_by(work.launch, work.duration, len(host))[answered]
    rows = np.concatenate([answered, lost])
    operator = tree.innermost_operator[rows]
    alike, first = group(pick(host.name, operator, host.name[rows]), pick(host.shapes, operator))
    known, asked = alike[: len(answered)], alike[len(answered) :]
    calls = count_by(known, len(first))[asked]
    return np.where(calls > 0, sum_by(known, times, len(first))[asked] / np.maximum(calls, 1), times.max(initial=0))
