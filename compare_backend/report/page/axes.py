"""Scales and round tick marks for the page's charts."""

from __future__ import annotations

import math

import numpy as np

from compare_backend.model.frozen import Frozen


class Axis(Frozen):
    """The range of one axis of a chart, and the values that get a tick mark."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def share(self, value: float) -> float | None:
        """Where a value lies, from 0 at the low end to 1 at the high end. None if it is not finite."""
        if not math.isfinite(value):
            return None
        low, high, at = (
            math.log10(one) if self.logarithmic else one
            for one in (self.low, self.high, min(max(value, self.low), self.high))
        )
        return (at - low) / (high - low)

    def label(self, value: float) -> str:
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 and not self.logarithmic else f"{value:.4g}"


def linear_axis(values: np.ndarray, along_x: bool) -> Axis:
    """Fit an axis to the values.

    A y axis includes zero, so that noise looks no larger than it is. An x axis has its ticks at whole numbers.
    """
    values = values[np.isfinite(values)].clip(-1e300, 1e300)
    low, high = (
        float(values.min() if along_x else values.min(initial=0)),
        float(values.max() if along_x else values.max(initial=0)),
    )
    least = max((high - low) / (8 if along_x else 5), float(along_x), 1e-300) if high > low else 1
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= least)
    if not along_x:
        low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    ticks = [tick * step for tick in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
    return Axis(low, max(high, low + step), ticks)


def logarithmic_axis(values: np.ndarray) -> Axis:
    """Fit an axis with ticks at powers of ten. At least one value must be positive."""
    powers = np.log10(values[np.isfinite(values) & (values > 0)]).clip(-300, 300)
    low, high = math.floor(powers.min()), math.floor(powers.max()) + 1
    step = math.ceil((high - low) / 5)
    ticks = [10.0**power for power in range(low, high + 1, step)]
    if (values == 0).any():  # zero gets a line of its own, below all others
        return Axis(10.0 ** (low - step), 10.0**high, [0, *ticks], logarithmic=True)
    return Axis(10.0**low, 10.0**high, ticks, logarithmic=True)
