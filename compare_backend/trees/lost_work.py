"""Checks whether the profiler lost device work, since a trace that lacks kernels looks like a faster run."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, group, pick, sum_by
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.parsers.notices import CsvLacksKernels
from compare_backend.trees.replay_losses import replay_losses
from compare_backend.trees.steps.typical import typical_steps
from compare_backend.trees.tree import Tree

HARMLESS_LOSS = 0.005  # of device time, which itself repeats to about 1%
_HARMLESS_LAUNCHES = 0.02
_CUT_END = 0.1  # of the launches: what may still be queued when a recording without steps stops


class LostWork(Notice, frozen=True):
    launches: int  # all that should have work
    unanswered: int  # of those, with no work at all
    partial_replays: int  # graph launches with only some of their work
    replayed_kernels: int  # at least so many are missing from those
    share: float  # of the true device time; an estimate


class CutShort(Notice, frozen=True):
    """The recording stopped before the only step that is judged had run."""

    kernels: int
    share: float


def lost_work(tree: Tree, step: int | None = None) -> LostWork | CsvLacksKernels | None:
    """Report the lost work, unless the end of the recording explains it or it is too little to matter.

    If only one step will be judged, `step` is its number.
    """
    cut = (warning for warning in tree.trace.capture.warnings if isinstance(warning, CsvLacksKernels))
    return next(cut, None) or _weighed(tree, step, at_the_end=False)


def cut_short(tree: Tree, step: int | None = None) -> CutShort | None:
    """Report a recording that stopped during the only step that can be judged.

    An unfinished step beside whole ones is simply left out, and a capture without steps is expected to have ragged
    ends.
    """
    if not len(tree.trace.steps) or (step is None and len(np.setdiff1d(typical_steps(tree), unfinished_steps(tree)))):
        return None
    lost = _weighed(tree, step, at_the_end=True)
    return CutShort(lost.unanswered + lost.replayed_kernels, lost.share) if lost else None


def unfinished_steps(tree: Tree) -> np.ndarray:
    """Return the steps whose last launches had not run when the recording stopped, so that they look too short."""
    missing, replays = _unanswered(tree), replay_losses(tree)
    steps = np.union1d(tree.step[missing[_cut_off(tree, missing)]], replays.step[replays.stopped])
    return steps[steps >= 0]


def _weighed(tree: Tree, step: int | None, at_the_end: bool) -> LostWork | None:
    """Estimate the time of the work lost at the recording's end, or else before it. Return None if it is harmless."""

    def judged(steps: np.ndarray) -> np.ndarray:
        return np.ones(len(steps), bool) if step is None else pick(tree.trace.steps.number == step, steps, False)

    missing, replays = _unanswered(tree), replay_losses(tree)
    lost = missing[_cut_off(tree, missing) == at_the_end]
    lost = lost[judged(tree.step[lost])]
    replays = replays.take((replays.stopped == at_the_end) & judged(replays.step))
    if not len(lost) and not len(replays):
        return None
    unanswered = max(len(lost) - _untied(tree, lost), 0)
    time = replays.time.sum() + (_likely_times(tree, lost).mean() * unanswered if unanswered else 0)
    ran = tree.trace.work.duration[judged(tree.work_step)]
    share = float(time / max(time + ran.sum(), 1)) if len(ran) else float(unanswered > 0)
    launches = int(judged(tree.step[_launches(tree, missing)]).sum())
    if share <= HARMLESS_LOSS and unanswered <= _HARMLESS_LAUNCHES * launches:
        return None
    return LostWork(launches, unanswered, int((replays.kernels > 0).sum()), int(replays.kernels.sum()), share)


def _unanswered(tree: Tree) -> np.ndarray:
    """Return the launches that have no work. A runtime's launch may call its driver's, and the two count as one."""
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
    """Count the kernels that are tied to no launch, and so may well be those of the launches that seem lost."""
    host, work = tree.trace.host, tree.trace.work
    untied = work.launch < 0
    if ((host.role[lost] == Role.RUNTIME) & (host.activity[lost] == Activity.LAUNCH)).any():
        untied = pick(host.role, work.launch) < Role.RUNTIME
    in_time = work.start >= host.start[lost].min(initial=np.iinfo(np.int64).max)
    return int((untied & in_time & ~work.queued_before & (work.kind != Kind.COPY)).sum())


def _cut_off(tree: Tree, missing: np.ndarray) -> np.ndarray:
    """Flag the launches without work that the end of their recording explains."""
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
    """Guess each lost launch's time from others of the same operator and shapes, or else from the longest launch."""
    host, work = tree.trace.host, tree.trace.work
    answered = np.unique(work.launch[work.launch >= 0])
    times = sum_by(work.launch, work.duration, len(host))[answered]
    rows = np.concatenate([answered, lost])
    operator = tree.innermost_operator[rows]
    alike, first = group(pick(host.name, operator, host.name[rows]), pick(host.shapes, operator))
    known, asked = alike[: len(answered)], alike[len(answered) :]
    calls = count_by(known, len(first))[asked]
    return np.where(calls > 0, sum_by(known, times, len(first))[asked] / np.maximum(calls, 1), times.max(initial=0))
