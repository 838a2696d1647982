"""Turns the anchors of a loop (see loops.py) into steps that follow each other without gaps.

An anchor such as the optimizer's step is only near the end of its iteration. The calls before the first anchor and
after the last show where the loop's body really begins, and every iteration is cut at that place.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from compare_backend.model.columns import Columns, column
from compare_backend.model.frozen import Frozen
from compare_backend.trees.steps.repetition import common_start

_MOVABLE_SHARE = 0.1  # of an iteration's launches: loading before the model, or logging after the optimizer
_FEWEST, _MOST = 0.99, 1.25  # launches of a whole iteration at an end, against the other iterations'
_NEIGHBOURS = 32  # how many iterations an end is compared with


class Calls(Columns):
    """The outermost calls of one thread, in order."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = column(np.int64)


class Loop(Frozen):
    """A thread's calls, with the anchors among them."""

    calls: Calls
    anchors: np.ndarray  # the calls that happen once an iteration; at least two
    launches: np.ndarray  # sorted times, of all threads

    def mirrored(self) -> Loop:
        """Return the loop with time running backwards, so that code for the last iteration serves for the first."""
        calls = Calls(-self.calls.end[::-1], -self.calls.start[::-1], self.calls.name[::-1])
        return Loop(calls, len(calls) - 1 - self.anchors[::-1], -self.launches[::-1])

    def launched(self, start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.launches, end) - np.searchsorted(self.launches, start)


def tile(loop: Loop, closing: bool, ends_are_whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the whole iterations, and the index of each one's anchor among the anchors.

    `closing` says that an anchor is near the end of its iteration, rather than near its start.
    """
    anchors, count = loop.anchors, len(loop.anchors)
    if closing:
        opening = np.minimum(anchors[:-1] + 1 + _trailing_calls(loop), anchors[1:])
    else:
        opening = np.maximum(anchors[1:] - _trailing_calls(loop.mirrored()), anchors[:-1] + 1)
    cuts = loop.calls.start[opening]
    last, last_is_whole = _last_bound(loop, opening, cuts)
    first, first_is_whole = _last_bound(loop.mirrored(), len(loop.calls) - opening[::-1], -cuts[::-1])
    begin, end = int(not (first_is_whole or ends_are_whole)), count - (not (last_is_whole or ends_are_whole))
    return np.concatenate([[-first], cuts, [last]])[begin : end + 1], np.arange(begin, end)


def _trailing_calls(loop: Loop) -> int:
    """Count the calls after an anchor that are still its iteration.

    A recording ends with these, but does not begin with them.
    """
    names, anchors, start = loop.calls.name, loop.anchors, loop.calls.start
    first, second, last = anchors[0], anchors[1], anchors[-1]
    tail, lead = names[last + 1 :], names[:first][::-1]
    gaps = [names[one + 1 : other] for one, other in pairwise(anchors[:_NEIGHBOURS])]
    trailing = min(len(gap) - common_start(lead, gap[::-1]) for gap in gaps)
    if trailing > max(common_start(tail, gap) for gap in gaps):
        return 0
    period = loop.launched(start[first], start[second])
    moved = loop.launched(loop.calls.end[first], start[min(first + 1 + trailing, second)])
    holds_whole_iterations = len(loop.launches) - loop.launched(start[first], start[last]) == period
    return trailing if holds_whole_iterations or moved <= _MOVABLE_SHARE * period else 0


def _last_bound(loop: Loop, opening: np.ndarray, cuts: np.ndarray) -> tuple[int, bool]:
    """Return where the next iteration would have begun, and whether the last one is whole.

    The last is followed as far as it does what an earlier one did, and then given the time that those still took.
    """
    calls, last = loop.calls, loop.anchors[-1]
    anchors, opening, cuts = (values[-_NEIGHBOURS:] for values in (loop.anchors[:-1], opening, cuts))
    rests = [calls.name[anchor + 1 : stop] for anchor, stop in zip(anchors, opening, strict=True)]
    shared = np.array([common_start(calls.name[last + 1 :], rest) for rest in rests])
    alike = shared == shared.max()
    bound = int(calls.end[last + shared.max()] + np.median((cuts - calls.end[anchors + shared])[alike]))
    usual = loop.launched(calls.end[anchors] + 1, cuts)
    remaining = len(loop.launches) - np.searchsorted(loop.launches, calls.end[last] + 1)
    period = np.median(loop.launched(calls.start[loop.anchors[:-1]], calls.start[loop.anchors[1:]]))
    if remaining < usual.min() - (1 - _FEWEST) * period:
        return max(bound, int(loop.launches[-1]) + 1), False
    if (shared == opening - anchors - 1)[alike].any():
        return bound, True
    if remaining > usual.max() + (_MOST - 1) * period:
        return bound, False
    return max(bound, int(loop.launches[-1]) + 1), True
