"""Aligns two sequences of ids, in time close to linear however long and repetitive they are."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from compare_backend.model.columns import inverse

_WINDOW = 4096
_WIDEST_WINDOW = 32768
_MOSTLY = 0.8


def align(levels: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each item of the first sequence, its partner in the second or -1. Pairs never cross.

    `levels` are the two sequences' keys, strictest first. Each level pairs what the ones before left between their
    pairs, so among many `aten::mm` the extra one is the one with other shapes. A strict level on which the sequences
    mostly differ is skipped, since what matched on it would match by chance.
    """
    *strict, loosest = levels
    if np.array_equal(*loosest):
        return np.arange(len(loosest[0]))
    partner = np.full(len(loosest[0]), -1)
    for first, second in [*(level for level in strict if _mostly_alike(level, loosest)), loosest]:
        paired = np.flatnonzero(partner >= 0)
        starts = np.append(0, paired + 1), np.append(0, partner[paired] + 1)
        stops = np.append(paired, len(first)), np.append(partner[paired], len(second))
        for gap in np.flatnonzero((stops[0] > starts[0]) & (stops[1] > starts[1])).tolist():
            left, right = (slice(starts[side][gap], stops[side][gap]) for side in (0, 1))
            found = _in_windows(first[left].tolist(), second[right].tolist())
            partner[left] = np.where(found >= 0, found + right.start, -1)
    return partner


def interleave(partner: np.ndarray, second_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Both sequences as rows: the first in its order, and each unpaired item of the second before the next pair."""
    back = inverse(partner, second_size)
    lone = np.flatnonzero(back < 0)
    paired = np.flatnonzero(back >= 0)
    before = np.append(back[paired], len(partner))[np.searchsorted(paired, lone)]
    return np.insert(np.arange(len(partner)), before, -1), np.insert(partner, before, lone)


def _mostly_alike(strict: tuple[np.ndarray, np.ndarray], loose: tuple[np.ndarray, np.ndarray]) -> bool:
    return _in_common(*strict) >= _MOSTLY * _in_common(*loose)


def _in_common(first: np.ndarray, second: np.ndarray) -> int:
    keys, ids = np.unique(np.concatenate([first, second]), return_inverse=True)
    counts = (np.bincount(side, minlength=len(keys)) for side in (ids[: len(first)], ids[len(first) :]))
    return int(np.minimum(*counts).sum())


def _in_windows(first: list[int], second: list[int]) -> np.ndarray:
    """A longest common subsequence of a window at a time, of which only the first half is trusted."""
    partner = np.full(len(first), -1)
    left, right, window = 0, 0, _WINDOW
    while left < len(first) and right < len(second):
        is_last = max(len(first) - left, len(second) - right) <= window
        ahead = first[left : left + window], second[right : right + window]
        blocks = LCSseq.editops(*ahead).as_matching_blocks()[:-1]
        matched = sum(block.size for block in blocks)
        if not is_last and matched < min(map(len, ahead)) / 4 and window < _WIDEST_WINDOW:
            window *= 2  # one side may have a long run that the other lacks
            continue
        trusted = matched if is_last else (matched + 1) // 2
        advance = (window // 2, window // 2)
        for block in blocks:
            if size := min(block.size, trusted):
                partner[left + block.a : left + block.a + size] = np.arange(size) + right + block.b
                trusted, advance = trusted - size, (block.a + size, block.b + size)
        if is_last:
            break
        left, right = left + advance[0], right + advance[1]
        if max(advance) < window // 4:  # nearly nothing matches here: move on rather than look again
            left, right = left + window // 4, right + window // 4
        window = _WINDOW
    return partner
