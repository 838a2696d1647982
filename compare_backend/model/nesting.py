"""Which span lies inside which. Spans come sorted by start, longer first; a tree is an array of parent rows.

Real spans do not nest strictly: clocks round, and Python frames cross operators. So a span belongs to the innermost
earlier one that covers its middle, which forgives an overhang at either end.
"""

from itertools import pairwise

import numpy as np

from compare_backend.model.columns import members, pick
from compare_backend.model.errors import InputError

MAX_DEPTH = 2000


class TooDeepError(InputError):
    def __str__(self) -> str:
        return f"calls are nested more than {MAX_DEPTH:,} deep, which is the limit"


def nest(start: np.ndarray, end: np.ndarray, thread: np.ndarray) -> np.ndarray:
    """Each span's parent on its own thread."""
    order = np.argsort(thread, kind="stable")
    start, end, thread = start[order], end[order], thread[order]
    middle = start + (end - start + 1) // 2
    candidate = np.arange(len(order)) - 1
    for first, stop in pairwise([0, *(np.flatnonzero(thread[1:] != thread[:-1]) + 1).tolist(), len(order)]):
        uncovered = np.maximum.accumulate(end[first:stop])[:-1] < middle[first + 1 : stop]
        candidate[first:stop][np.append(True, uncovered)[: stop - first]] = -1
    # A candidate that ends too early is replaced by its own candidate, which skips everything it has ruled out.
    end = np.append(end, np.iinfo(np.int64).max)  # for candidate -1, which ends a search
    searching = np.flatnonzero(end.take(candidate) < middle)
    for _ in range(2 * MAX_DEPTH):
        if not len(searching):
            break
        candidate[searching] = further = candidate.take(candidate.take(searching))
        searching = searching.compress(end.take(further) < middle.take(searching))
    parent = np.empty(len(order), np.int64)
    parent[order] = pick(order, candidate)
    if len(searching) or depths(parent).max(initial=0) >= MAX_DEPTH:
        raise TooDeepError
    return parent


def nest_some(start: np.ndarray, end: np.ndarray, thread: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`nest` among the chosen spans only; the others have no parent and no children."""
    rows = np.flatnonzero(chosen)
    parent = np.full(len(start), -1)
    parent[rows] = pick(rows, nest(start[rows], end[rows], thread[rows]))
    return parent


def depths(parent: np.ndarray) -> np.ndarray:
    """How many ancestors each row has."""
    # Each pass doubles how far a row has looked up. The extra last row stands for "no parent", which is -1.
    depth, above = np.append(parent >= 0, 0).astype(np.int64), np.append(parent, -1)
    while above.max() >= 0:
        depth += depth.take(above)
        above = above.take(above)
    return depth[:-1]


def nearest(parent: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Each span's innermost marked ancestor, itself included."""
    if not marked.any():
        return np.full(len(parent), -1)
    # A marked row points to itself, and so does the extra last row, -1. Each pass doubles how far the others look up.
    found = np.append(np.where(marked, np.arange(len(parent)), parent), -1)
    while not np.array_equal(further := found.take(found), found):
        found = further
    return found[:-1]


def outermost(parent: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Each span's outermost marked ancestor, itself included."""
    return nearest(parent, marked & (pick(nearest(parent, marked), parent) < 0))


def subtree_sums(parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's value plus those of its descendants."""
    totals = values.copy()
    for depth, rows in reversed(list(members(depths(parent)))):
        if depth:
            np.add.at(totals, parent[rows], totals[rows])
    return totals


def self_durations(start: np.ndarray, end: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """The part of each span that no child covers."""
    own = end - start
    children = np.flatnonzero(parent >= 0)
    np.subtract.at(own, parent[children], np.minimum(end[children], end[parent[children]]) - start[children])
    return np.maximum(own, 0)


def covering(
    start: np.ndarray, end: np.ndarray, thread: np.ndarray, parent: np.ndarray, times: np.ndarray, threads: np.ndarray
) -> np.ndarray:
    """The innermost span open at each time on its thread. For thread -1, the one that started last on any thread."""
    found = np.full(len(times), -1)
    for number, spans in members(thread):
        asked = np.flatnonzero((threads == number) | (threads < 0))
        candidate = pick(spans, np.searchsorted(start[spans], times[asked], "right") - 1)
        rows = np.flatnonzero(candidate >= 0)
        while len(rows := rows[end[candidate[rows]] < times[asked[rows]]]):
            candidate[rows] = parent[candidate[rows]]
            rows = rows[candidate[rows] >= 0]
        found[asked] = np.maximum(found[asked], candidate)
    return found


def own_pieces(
    start: np.ndarray, end: np.ndarray, thread: np.ndarray, parent: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut each thread's time into stretches in which one span is the innermost.

    Return each stretch's start, end and span, sorted by thread and time.
    """
    end = _without_overhangs(start, end, thread, parent)
    inner_first = np.flatnonzero(end > start)[::-1]
    times = np.concatenate([end[inner_first], start[inner_first[::-1]]])
    owner = np.concatenate([parent[inner_first], inner_first[::-1]])
    threads = np.concatenate([thread[inner_first], thread[inner_first[::-1]]])
    order = np.lexsort((times, threads))
    times, owner, threads = times[order], owner[order], threads[order]
    kept = np.flatnonzero((owner[:-1] >= 0) & (times[1:] > times[:-1]) & (threads[1:] == threads[:-1]))
    return times[kept], times[kept + 1], owner[kept]


def _without_overhangs(start: np.ndarray, end: np.ndarray, thread: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """The ends, cut back so that no span outlasts its parent or the start of its next sibling."""
    end, family = end.copy(), np.where(parent >= 0, parent, -1 - thread)
    order = np.argsort(family, kind="stable")
    followed = np.flatnonzero(family[order[1:]] == family[order[:-1]])
    end[order[followed]] = np.minimum(end[order[followed]], start[order[followed + 1]])
    above = parent.copy()
    while len(rows := np.flatnonzero(above >= 0)):
        end[rows] = np.minimum(end[rows], end[above[rows]])
        above[rows] = above[above[rows]]
    return end
