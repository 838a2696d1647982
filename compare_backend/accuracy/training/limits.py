"""How far apart rounding can take two healthy runs, and the first step at which two runs are further apart.

Training amplifies rounding at a rate that depends on the model, so no fixed tolerance serves. Instead the runs are
their own yardstick, in two ways:

- Rounding grows little by little. A difference many times larger than any in the steps before is a *jump*.
- Rounding makes a run noisy, early or late. A difference that keeps its sign beyond that is a *drift*.

Repeats of the base show directly what rounding grows to. Differences are *gaps*: the logarithm of the two values'
ratio, which for a small difference is the relative one. `python -m benchmarks.training.departures` measures the limits.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from compare_backend.accuracy.training.report import GRADIENT_NORM, LOSS, UPDATE_NORM
from compare_backend.model.frozen import Frozen

# What one flipped ReLU or route can add in a step, however close the runs were. An update only follows its gradient.
_JUMP_FLOOR = {LOSS: 0.02, GRADIENT_NORM: 0.05, UPDATE_NORM: 0.01}
# What half precision can do at once, when no earlier step tells its size.
_FIRST_STEP_FLOOR = {LOSS: 0.03, GRADIENT_NORM: 0.1, UPDATE_NORM: 0.1}
# Runs that were identical so far round alike, so they have no near tie to flip differently.
_FLOOR_IF_IDENTICAL, _FEWEST_IDENTICAL = 0.001, 10  # a gap, and steps
_JUMP_FACTOR = 4.0  # over the largest gap in the steps before
_UNSTABLE_FACTOR = 16.0  # the same where training is unstable, but no further than the base itself leaps in a step
_MEMORY = 20  # how many steps before
_LONE_JUMP = 3.0  # times the limit, for a jump that neither of the next two steps repeats
# Of a curve's peak so far. Below it, half precision sets the value.
_NEGLIGIBLE = {LOSS: 0.001, GRADIENT_NORM: 0.01, UPDATE_NORM: 0.01}
_WINDOW = 10  # steps whose median is a curve's level
_DRIFT_FLOOR = 0.05
_DRIFT_OVER_SCATTER = 3.0
_DRIFT_WINDOWS = 3  # in a row
_LAG = 0.1  # how early or late rounding can make a run, as a share of the steps so far
_OVER_REPEATS = 3.0
_END_FLOOR = 0.1  # for the loss of the last quarter of the steps


class Series(Frozen):
    """One quantity of both runs. Rows are steps, and columns are parts of the model, the whole model first."""

    quantity: str
    base: np.ndarray
    comparison: np.ndarray
    repeats: tuple[np.ndarray, ...] = ()

    def gaps(self, other: np.ndarray) -> np.ndarray:
        """Return the signed gap from the base to `other` at each step; NaN if either is not finite, or both are 0."""
        base, other = (np.where(np.isfinite(values), values, np.nan) for values in (self.base, other))
        size = np.fmin(np.abs(base), np.abs(other)) + self.negligible()
        gaps = np.sign(other - base) * np.log1p(np.abs(other - base) / np.maximum(size, 1e-30))
        return np.where((base == 0) & (other == 0), np.nan, gaps)

    def negligible(self) -> np.ndarray:
        """Return, for each step, the size below which a value is mere rounding: a small share of its peak so far.

        The whole model's peak counts too, since a block whose true gradient is zero holds only rounding.
        """
        peaks = np.fmax.accumulate(np.abs(np.where(np.isfinite(self.base), self.base, 0)))
        share = _NEGLIGIBLE[self.quantity]
        return share * np.maximum(peaks, share * peaks[:, :1])

    def envelope(self) -> np.ndarray:
        """The largest gap between the base and a repeat at each step; 0 without repeats."""
        return np.fmax.reduce([np.zeros_like(self.base), *(np.abs(self.gaps(one)) for one in self.repeats)])


class Excess(NamedTuple):
    """Where a series first leaves its limits. Arrays have an entry for each column."""

    step: int
    shown_by: int
    over: np.ndarray  # the gap over its limit
    limits: np.ndarray
    values: tuple[np.ndarray, np.ndarray]


def jump_limits(series: dict[str, Series]) -> dict[str, np.ndarray]:
    """For each quantity, the largest gap that each step may have."""
    limits, inherited, identical = {}, np.zeros(1), _identical_so_far(series)
    for quantity, one in series.items():
        gaps = np.abs(one.gaps(one.comparison))
        # Rounding in one block soon reaches the others.
        shared = np.fmax(gaps, _quiet(np.nanmedian, gaps, axis=1, keepdims=True))
        earlier = _largest_nearby(shared, _MEMORY, -1)
        floor = np.where(np.isnan(earlier), _FIRST_STEP_FLOOR[quantity], _JUMP_FLOOR[quantity])
        floor = np.where(identical & (earlier == 0), _FLOOR_IF_IDENTICAL, floor)
        leaps = _largest_nearby(np.abs(one.gaps(np.concatenate([one.base[:1], one.base[:-1]]))), _MEMORY // 2, 1)
        grown = np.nan_to_num(np.fmax(_JUMP_FACTOR * earlier, np.minimum(_UNSTABLE_FACTOR * earlier, leaps)))
        if quantity == GRADIENT_NORM:
            inherited = np.nan_to_num(_largest_nearby(np.fmax.reduce(gaps, axis=1, keepdims=True), _MEMORY, 0))
        elif quantity == UPDATE_NORM:
            grown = grown + inherited
        limits[quantity] = floor + np.maximum(grown, _OVER_REPEATS * _largest_nearby(one.envelope(), _MEMORY, _MEMORY))
    return limits


def _identical_so_far(series: dict[str, Series]) -> np.ndarray:
    """Return a column that says for each step whether enough steps came before it, and every number in them agreed."""
    differs = np.any([(np.abs(one.gaps(one.comparison)) > 0).any(axis=1) for one in series.values()], axis=0)
    differing_before = np.cumsum(differs) - differs
    return ((differing_before == 0) & (np.arange(np.size(differs)) >= _FEWEST_IDENTICAL))[:, None]


def first_jump(series: Series, limits: np.ndarray) -> Excess | None:
    """Find the first gap beyond its limit that lasts into one of the next two steps, or is far beyond it."""
    gaps = series.gaps(series.comparison)
    over = np.abs(gaps) / limits
    later = np.pad(gaps, ((0, 2), (0, 0)), constant_values=np.nan)
    stays = np.fmax(later[1:-1] * np.sign(gaps), later[2:] * np.sign(gaps)) > limits
    jumps = (over > _LONE_JUMP) | ((over > 1) & stays)
    if not jumps.any():
        return None
    step = int(jumps.any(axis=1).argmax())
    values = series.base[step], series.comparison[step]
    return Excess(step, step, np.where(jumps[step], over[step], 0), limits[step], values)


def first_drift(series: Series, loss: Series) -> Excess | None:
    """Find the first windows of steps in a row whose gap keeps its sign, beyond what noise, lag and repeats explain."""
    if len(series.base) < _WINDOW * _DRIFT_WINDOWS:
        return None
    gaps = series.gaps(series.comparison)
    if series is not loss:  # once the loss is negligible, precision alone sets the norms
        gaps = np.where(np.fmax(np.abs(loss.base), np.abs(loss.comparison)) < loss.negligible(), np.nan, gaps)
    level = _by_window(gaps)
    scatter = _by_window(np.abs(gaps[: len(level) * _WINDOW] - np.repeat(level, _WINDOW, axis=0)))
    repeats = np.fmax.reduce([np.zeros_like(level), *(np.abs(_by_window(series.gaps(one))) for one in series.repeats)])
    explained = np.fmax(_lag_explains(series, np.sign(level)), _OVER_REPEATS * _largest_nearby(repeats, 4, 4))
    limits = _DRIFT_FLOOR + _DRIFT_OVER_SCATTER * scatter + explained
    in_a_row = sliding_window_view(level / limits, _DRIFT_WINDOWS, axis=0)
    over = np.nan_to_num(np.maximum(in_a_row.min(axis=-1), -in_a_row.max(axis=-1)))
    if not (over > 1).any():
        return None
    first = int((over > 1).any(axis=1).argmax())
    column, last = int(over[first].argmax()), first + _DRIFT_WINDOWS - 1
    began = _began(gaps[: first * _WINDOW + _WINDOW // 2, column] * np.sign(level[first, column]))
    values = _by_window(series.base)[last], _by_window(series.comparison)[last]
    return Excess(began, last * _WINDOW + _WINDOW // 2, over[first], limits[last], values)


def apart_at_the_end(loss: Series) -> Excess | None:
    """Check whether the losses end further apart than their noise or the repeats explain. Lagging is no excuse here."""
    last = max(len(loss.base) // 4, _WINDOW)
    gaps = loss.gaps(loss.comparison)[:, 0]
    if np.isfinite(gaps[-last:]).sum() < _WINDOW:
        return None
    level = np.nanmedian(gaps[-last:])
    noise = _DRIFT_OVER_SCATTER * np.nanmedian(np.abs(gaps[-last:] - level)) * (_WINDOW / last) ** 0.5
    repeats = np.nanmax(np.abs([0.0, *(float(_quiet(np.nanmedian, loss.gaps(one)[-last:])) for one in loss.repeats)]))
    limit = np.array([_END_FLOOR + noise + _OVER_REPEATS * repeats])
    if abs(level) <= limit[0]:
        return None
    values = np.nanmedian(loss.base[-last:], axis=0), np.nanmedian(loss.comparison[-last:], axis=0)
    middle = len(gaps) - last // 2
    return Excess(_began(gaps[:middle] * np.sign(level)), middle, abs(level) / limit, limit, values)


def _began(gaps: np.ndarray) -> int:
    """Estimate where a positive drift began: just after the last step at which the gap was still small."""
    return int(np.flatnonzero(gaps < _DRIFT_FLOOR / 2).max(initial=-1)) + 1


def _lag_explains(series: Series, direction: np.ndarray) -> np.ndarray:
    """Return the gap that each window would show, in `direction`, if the base itself ran somewhat early or late."""
    levels = np.abs(_by_window(series.base)) + _by_window(series.negligible()) + 1e-30
    logarithms, explained = np.log(levels), np.zeros_like(levels)
    for window in range(len(levels)):
        lag = min(_LAG * (window + 1), _MEMORY)
        reach = int(np.ceil(lag))
        nearby = logarithms[max(window - reach, 0) : window + reach + 1]
        explained[window] = np.fmax.reduce((nearby - logarithms[window]) * direction[window]) * lag / reach
    return explained


def _by_window(values: np.ndarray) -> np.ndarray:
    """Return the median of each `_WINDOW` steps."""
    windows = len(values) // _WINDOW
    finite = np.where(np.isfinite(values), values, np.nan)[: windows * _WINDOW]
    return _quiet(np.nanmedian, finite.reshape(windows, _WINDOW, values.shape[1]), axis=1)


def _largest_nearby(values: np.ndarray, before: int, after: int) -> np.ndarray:
    """For each row, the largest value from `before` rows above it to `after` rows below; NaN if there is none."""
    padded = np.pad(values, ((before, max(after, 0)), (0, 0)), constant_values=np.nan)
    return np.fmax.reduce(sliding_window_view(padded, before + after + 1, axis=0), axis=-1)[: len(values)]


def _quiet(median: Callable[..., np.ndarray], values: np.ndarray, **options: object) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")  # steps that were not measured
        return median(values, **options)
