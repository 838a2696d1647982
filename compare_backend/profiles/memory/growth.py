"""Tells whether memory rises step after step, by how much, and through which allocations."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from compare_backend.model.columns import sum_by
from compare_backend.profiles.memory.history import History

STEPS_TO_TELL_GROWTH = 3  # one rise may be set-up, such as an optimizer making its state
_EVEN_RISE = 0.25  # how far a step's rise may be from the median rise and still count as the same
_EVEN_STEPS = 0.75  # the share of steps that must rise so
_LOGGED_SCALARS = 8  # a step. Keeping a few, such as the loss, is logging, and `record()` does so itself
_SMALLEST_DEVICE_BLOCK = 512  # bytes


class Growth(NamedTuple):
    rate: int  # bytes a step; -1 if there are too few steps to tell
    gains: np.ndarray | None = None  # each allocation's part of the rate


def growth_of(history: History, ends: np.ndarray) -> Growth:
    """Measure how much memory grows in a step. `ends` are the last moments of successive steps."""
    if len(ends) < STEPS_TO_TELL_GROWTH:
        return Growth(-1)
    levels = history.allocated(ends, look_ahead=True)
    rate, gains = _even(history, ends, np.diff(levels)) or _uneven(history, ends, levels) or Growth(0)
    if gains is None:
        return Growth(0)
    scalars = gains * ((history.size <= 8) | (history.size == _SMALLEST_DEVICE_BLOCK))
    if scalars.sum() > _LOGGED_SCALARS * _SMALLEST_DEVICE_BLOCK:
        return Growth(rate, gains)
    rate -= round(scalars.sum())
    return Growth(rate, gains - scalars) if rate > 0 else Growth(0)


def _even(history: History, ends: np.ndarray, rises: np.ndarray) -> Growth | None:
    """Find growth in which nearly every step adds the same, as when each replaces a cache with a larger one."""
    middle = int(np.argsort(rises, kind="stable")[(len(rises) - 1) // 2])
    rate = int(rises[middle])
    if rate <= 0 or np.mean(np.abs(rises - rate) <= _EVEN_RISE * rate) < _EVEN_STEPS:
        return None
    return Growth(rate, history.size * (1.0 * history.alive(ends[middle + 1]) - history.alive(ends[middle])))


def _uneven(history: History, ends: np.ndarray, levels: np.ndarray) -> Growth | None:
    """Find growth in which several steps leave blocks that are never freed, as with a leak in every n-th step.

    A level that merely varies with the batch leaves no such blocks. The first step proves nothing, since it sets up,
    and the last ends too soon to tell.
    """
    step = np.searchsorted(ends, history.time)
    is_kept = history.alive(ends[-1]) & (step < len(ends) - 1)
    kept = sum_by(step[is_kept], history.size[is_kept], len(ends) - 1)
    middle = (len(ends) - 1) // 2
    if np.count_nonzero(kept[1:]) < 2 or not kept[middle:].any() or levels[middle:].max() <= levels[:middle].max():
        return None
    # The step that keeps most counts as the runner-up does, so that set-up does not pass for growth.
    largest, runner_up = int(kept.argmax()), np.sort(kept)[-2]
    rate = (kept.sum() - kept[largest] + runner_up) / len(kept)
    sizes = history.size * (is_kept & (step != largest))
    return Growth(round(rate), sizes * (rate / sizes.sum()))
