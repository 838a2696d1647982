"""Aligns two sequences of ids, in time close to linear however long and repetitive they are."""

from collections.abc import Callable, Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from compare_backend.model.columns import inverse

_WINDOW = 4096
_MOST_LANDMARKS = 16384  # an exact alignment needs a bit for each two items: 32 MB
_LANDMARK_LENGTH = 4
_PHRASE_BITS = 20
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_STRICT_ENOUGH = 0.8  # of what the loose ids pair, which the strict ids must pair for them to be used


def align(levels: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return for each item of the first sequence its partner in the second, or -1. Pairs never cross.

    `levels` are the two sequences' keys, strictest first. Each level pairs what the ones before left between their
    pairs, so among many `aten::mm` the extra one is the one with other shapes. A strict level on which the sequences
    mostly differ is skipped, since what matched on it would match by chance.
    """
    *strict, loosest = levels
    if np.array_equal(*loosest):
        return np.arange(len(loosest[0]))
    partner = np.full(len(loosest[0]), -1)
    for first, second in [*(level for level in strict if _mostly_alike(level, loosest)), loosest]:
        _fill_gaps(partner, first, second, _common_subsequence)
    return partner


def interleave(partner: np.ndarray, second_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Lay both sequences out side by side. An unpaired item of the second gets a row before the next pair."""
    back = inverse(partner, second_size)
    lone = np.flatnonzero(back < 0)
    paired = np.flatnonzero(back >= 0)
    before = np.append(back[paired], len(partner))[np.searchsorted(paired, lone)]
    return np.insert(np.arange(len(partner)), before, -1), np.insert(partner, before, lone)


def _mostly_alike(strict: tuple[np.ndarray, np.ndarray], loose: tuple[np.ndarray, np.ndarray]) -> bool:
    return _in_common(*strict) >= _STRICT_ENOUGH * _in_common(*loose)


def _in_common(first: np.ndarray, second: np.ndarray) -> int:
    """Return the most pairs that any alignment can have."""
    keys, ids = np.unique(np.concatenate([first, second]), return_inverse=True)
    counts = (np.bincount(side, minlength=len(keys)) for side in (ids[: len(first)], ids[len(first) :]))
    return int(np.minimum(*counts).sum())


def _fill_gaps(
    partner: np.ndarray, first: np.ndarray, second: np.ndarray, match: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> None:
    """Adds to `partner` what `match` finds between each two of its pairs."""
    paired = np.flatnonzero(partner >= 0)
    starts = np.append(0, paired + 1), np.append(0, partner[paired] + 1)
    stops = np.append(paired, len(first)), np.append(partner[paired], len(second))
    for gap in np.flatnonzero((stops[0] > starts[0]) & (stops[1] > starts[1])).tolist():
        left, right = (slice(starts[side][gap], stops[side][gap]) for side in (0, 1))
        found = match(first[left], second[right])
        partner[left] = np.where(found >= 0, found + right.start, -1)


def _common_subsequence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Align by windows and by landmarks, and keep the better result.

    Windows cannot see past an extra run longer than they are, and landmarks can coincide.
    """
    nearby = _in_windows(first, second)
    if len(first) * len(second) <= _WINDOW**2 or (nearby >= 0).sum() == _in_common(first, second):
        return nearby
    anchored = _landmarks(first, second)
    _fill_gaps(anchored, first, second, _in_windows)
    return anchored if (anchored >= 0).sum() >= (nearby >= 0).sum() else nearby


def _landmarks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pair only the places where the rarest short phrases start, such as the turn from forward to backward."""
    phrases = _phrases(first), _phrases(second)
    counts = [np.bincount(side, minlength=1 << _PHRASE_BITS) for side in phrases]
    shared, frequency = np.flatnonzero(np.minimum(*counts)), np.maximum(*counts)
    rarest_first = shared[np.argsort(frequency[shared], kind="stable")]
    chosen = rarest_first[np.cumsum(frequency[rarest_first]) <= _MOST_LANDMARKS]
    places = [np.flatnonzero(np.isin(side, chosen, kind="table")) for side in phrases]
    found = _exactly(phrases[0][places[0]], phrases[1][places[1]])
    partner = np.full(len(first), -1)
    partner[places[0][found >= 0]] = places[1][found[found >= 0]]
    return np.where(first == second[partner], partner, -1)  # hashes can collide


def _phrases(items: np.ndarray) -> np.ndarray:
    """Hash the few items that start at each place. Sorting the phrases themselves would not take linear time."""
    hashed = np.zeros(len(items), np.uint64)
    for ahead in range(_LANDMARK_LENGTH):
        hashed += np.roll(items, -ahead).astype(np.uint64)
        hashed *= _HASH_MULTIPLIER
    return (hashed >> np.uint64(64 - _PHRASE_BITS)).astype(np.int64)


def _in_windows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Find a longest common subsequence one window at a time, trusting only the first half of each window's pairs."""
    if len(first) * len(second) <= _WINDOW**2:
        return _exactly(first, second)
    partner = np.full(len(first), -1)
    head = _equal_run(first, second)
    tail = _equal_run(first[head:][::-1], second[head:][::-1])
    partner[:head] = np.arange(head)
    partner[len(first) - tail :] = np.arange(len(second) - tail, len(second))
    first, second = first[: len(first) - tail], second[: len(second) - tail]
    left = right = head
    while (len(first) - left) * (len(second) - right) > _WINDOW**2:
        found = _exactly(first[left : left + _WINDOW], second[right : right + _WINDOW])
        paired = np.flatnonzero(found >= 0)
        trusted = paired[: (len(paired) + 1) // 2]
        partner[left + trusted] = right + found[trusted]
        advance = (int(trusted[-1]) + 1, int(found[trusted[-1]]) + 1) if len(trusted) else (0, 0)
        skipped = _WINDOW // 2 * (max(advance) < _WINDOW // 8)  # nearly nothing matches: move on, not look again
        left, right = min(left + advance[0] + skipped, len(first)), min(right + advance[1] + skipped, len(second))
    found = _exactly(first[left:], second[right:])
    partner[left : len(first)] = np.where(found >= 0, found + right, -1)
    return partner


def _equal_run(first: np.ndarray, second: np.ndarray) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())


def _exactly(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    partner = np.full(len(first), -1)
    for block in LCSseq.editops(first.tolist(), second.tolist()).as_matching_blocks():
        partner[block.a : block.a + block.size] = np.arange(block.b, block.b + block.size)
    return partner
