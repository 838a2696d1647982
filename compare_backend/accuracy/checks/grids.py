"""Tells from a weight's values alone whether it was quantised, and what error that should have cost.

Neighbouring weights share a scale, so after quantisation a short run of them lies on a grid: evenly spaced for
integers, with a short mantissa for FP8, or of a few values for a codebook.
"""

from __future__ import annotations

import numpy as np

NOISE_PER_STEP = 12**-0.5  # the root mean square of rounding to a grid
ROWS = 32  # of a matrix, that are worth looking at
_RUNS = (32, 16)  # weights; groups that share a scale are no shorter
_FEWEST, _FIRST_ROWS = 8, 4
_LEAST_FITTING = 0.75  # of the rows
_STEPS = np.arange(2, 256)  # from a run's lowest value to its highest
_INT8_STEPS, _INT8_GROUPS = np.array([127, 127.5, 128]), (32, 64, 128, None)  # from zero to a group's largest magnitude
_MOST_OFF_GRID = 0.15  # steps; other values are off by 0.29
_FLOAT32_SLACK = 2e-6
_CODEBOOK, _CODEBOOK_RUN = 16, 64


@np.errstate(all="ignore")
def rounding_of(rows: np.ndarray, epsilon: float) -> float:
    """The relative error that the rows' grid implies, or 0 if they lie on none. `epsilon` is that of their dtype."""
    rows = rows[np.isfinite(rows).all(axis=1) & (np.ptp(rows, axis=1) > 0)]
    if rows.shape[1] < _FEWEST or not len(rows):
        return 0.0
    slack = max(epsilon, _FLOAT32_SLACK)
    for find_steps in (_even_steps, _mantissa_steps, _codebook_steps):
        for length in _RUNS:
            # A few rows first, since most weights are not quantised.
            for some in (rows[:_FIRST_ROWS], rows):
                steps = find_steps(some, length, slack)
                if np.isfinite(steps).mean() < _LEAST_FITTING:
                    break
            else:
                fitting = np.isfinite(steps)
                return NOISE_PER_STEP * float(np.sqrt(np.mean(steps[fitting] ** 2) / np.mean(rows[fitting] ** 2)))
    return 0.0


def _even_steps(rows: np.ndarray, length: int, slack: float) -> np.ndarray:
    """For each row the widest step that fits its first run, or NaN."""
    run = rows[:, :length]
    lowest = run.min(axis=1, keepdims=True)
    steps = _widest_fitting(run - lowest, np.ptp(run, axis=1, keepdims=True) / _STEPS, slack * _sizes(run))
    # Half precision blurs int8's grid too much to find it from two rounded values, but zero is exact.
    largest = [np.abs(rows[:, :group]).max(axis=1, keepdims=True) / _INT8_STEPS for group in _INT8_GROUPS]
    return np.fmax(steps, _widest_fitting(run, np.hstack(largest), slack * _sizes(run)))


def _widest_fitting(run: np.ndarray, steps: np.ndarray, slack: np.ndarray) -> np.ndarray:
    multiples = run[:, None] / steps[:, :, None]
    off_grid = _sizes(multiples - multiples.round())
    fits = off_grid <= np.minimum(_MOST_OFF_GRID, slack[:, None] / steps)
    return np.fmax.reduce(np.where(fits, steps, np.nan), axis=1)


def _mantissa_steps(rows: np.ndarray, length: int, slack: float) -> np.ndarray:
    """For FP8, whose largest value in a run has one of a few mantissas. A step is about a share of each value."""
    run = rows[:, :length]
    for leading in (4, 8):  # e5m2 and e4m3
        scaled = (run / np.abs(run).max(axis=1, keepdims=True))[:, None] * np.arange(leading, 2 * leading)[:, None]
        mantissas = np.frexp(scaled)[0] * 2 * leading
        fits = (_sizes(mantissas - mantissas.round()) <= min(_MOST_OFF_GRID, 2 * leading * slack)).any(axis=1)
        if fits.mean() >= _LEAST_FITTING:
            break
    return np.where(fits, _sizes(rows) / (leading * 2**0.5), np.nan)


def _codebook_steps(rows: np.ndarray, _length: int, _slack: float) -> np.ndarray:
    """For NF4 and its like."""
    run = np.sort(rows[:, :_CODEBOOK_RUN])
    values = 1 + np.count_nonzero(np.diff(run), axis=1)
    fits = (values <= _CODEBOOK) & (values > _CODEBOOK / 2) & (run.shape[1] == _CODEBOOK_RUN)
    return np.where(fits, np.ptp(run, axis=1) / (_CODEBOOK - 1), np.nan)


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=-1))
