"""Tells from a weight's values alone whether it was quantised, and what error that should have cost.

Neighbouring weights share a scale, so after quantisation a short run of them lies on a grid: evenly spaced for
integers, with a short mantissa for FP8, or of a few values for a codebook.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

NOISE_PER_STEP = 12**-0.5  # the root mean square of rounding to a grid
ROWS = 32  # of a matrix, that are worth looking at
_RUNS = (32, 16)  # weights; groups that share a scale are no shorter
_FEWEST, _FIRST_ROWS = 6, 4
_LEAST_FITTING = 0.75  # of the rows
_STEPS = np.arange(2, 256)  # from a run's lowest value to its highest
_INT8_STEPS, _INT8_GROUPS = np.array([127, 127.5, 128]), (32, 64, 128, None)  # from zero to a group's largest magnitude
_MOST_OFF_GRID = 0.15  # steps; other values are off by 0.29
_TELLING = 24  # values; fewer must fit more closely, since they may by chance
_FLOAT32_SLACK = 2e-6
_CODEBOOK, _CODEBOOK_RUN = 16, 64


@np.errstate(all="ignore")
def rounding_of(rows: np.ndarray, epsilon: float) -> float:
    """Return the relative error that rounding a weight to its grid should have cost, or 0 if it lies on no grid.

    `rows` are some rows of the weight, and `epsilon` is that of the dtype in which they are stored.
    """
    rows = rows[np.isfinite(rows).all(axis=1) & (np.ptp(rows, axis=1) > 0)]
    if rows.shape[1] < _FEWEST or not len(rows):
        return 0.0
    slack = max(epsilon, _FLOAT32_SLACK)
    # A coarse grid lies on finer ones too, so the largest error counts.
    tries = [*product((_even_steps, _mantissa_steps), _RUNS), (_codebook_steps, _CODEBOOK_RUN)]
    return max(_implied_error(partial(find, length=length, slack=slack), rows) for find, length in tries)


def _implied_error(find_steps: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> float:
    """Return the relative rounding noise of the grid that `find_steps` finds, or 0 if too few rows fit one."""
    for some in (rows[:_FIRST_ROWS], rows):  # a few first, since most weights are not quantised
        steps = find_steps(some)
        if (fitting := np.isfinite(steps)).mean() < _LEAST_FITTING:
            return 0.0
    return NOISE_PER_STEP * float(_sizes(steps[fitting]) / _sizes(rows[fitting].ravel()))


def _even_steps(rows: np.ndarray, length: int, slack: float) -> np.ndarray:
    """Find an integer format's grid: for each row, the widest even step that fits its first `length` values, or NaN."""
    run = rows[:, :length]
    lowest, peak = run.min(axis=1, keepdims=True), np.abs(run).max(axis=1, keepdims=True)
    # Half precision blurs int8's grid too much to find it from two rounded values, but zero is exact.
    from_zero = np.hstack([np.abs(rows[:, :group]).max(axis=1, keepdims=True) / _INT8_STEPS for group in _INT8_GROUPS])
    steps = np.hstack([np.ptp(run, axis=1, keepdims=True) / _STEPS, from_zero])
    starts = np.where(np.arange(steps.shape[1]) < len(_STEPS), lowest, 0.0)
    telling = np.count_nonzero(run, axis=1, keepdims=True)  # zeros are no evidence, since pruning makes them too
    most = np.minimum(_MOST_OFF_GRID * np.minimum(telling / _TELLING, 1), slack * peak / steps)
    room = np.where(telling >= _FEWEST, most**2 * telling, -1.0)
    row, step = np.nonzero(room >= 0)
    for columns in (slice(2), slice(2, 8), slice(8, None)):  # the first values rule out most steps
        values = run[row, columns]
        multiples = (values - starts[row, step, None]) / steps[row, step, None] * (values != 0)
        multiples -= multiples.round()
        room[row, step] -= np.einsum("ij,ij->i", multiples, multiples)
        row, step = np.nonzero(room >= 0)
    return np.fmax.reduce(np.where(room >= 0, steps, np.nan), axis=1)


def _mantissa_steps(rows: np.ndarray, length: int, slack: float) -> np.ndarray:
    """Find an FP8 grid: for each row, the typical step between its values, or NaN if they are not scaled FP8.

    The scale is unknown, so each mantissa that the largest value could have is tried.
    """
    run = rows[:, :length]
    for leading in (4, 8):  # e5m2 and e4m3
        scaled = (run / np.abs(run).max(axis=1, keepdims=True))[:, None] * np.arange(leading, 2 * leading)[:, None]
        mantissas = np.frexp(scaled)[0] * 2 * leading
        fits = (_sizes(mantissas - mantissas.round()) <= min(_MOST_OFF_GRID, 2 * leading * slack)).any(axis=1)
        if fits.mean() >= _LEAST_FITTING:
            break
    return np.where(fits, _sizes(rows) / (leading * 2**0.5), np.nan)


def _codebook_steps(rows: np.ndarray, length: int, slack: float) -> np.ndarray:
    """Find a codebook such as NF4: for each row, the mean step between its few distinct values, or NaN."""
    run = np.sort(rows[:, :length])
    values = 1 + np.count_nonzero(np.diff(run) > slack * _sizes(run)[:, None], axis=1)
    fits = (values <= _CODEBOOK) & (values > _CODEBOOK / 2) & (run.shape[1] == length)
    return np.where(fits, np.ptp(run, axis=1) / (_CODEBOOK - 1), np.nan)


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=-1))
