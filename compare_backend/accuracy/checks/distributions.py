"""The distributions that a sampler can be checked against."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from compare_backend.model.errors import InputError

_DEFAULTS = {
    "lognormal": {"mean": 0.0, "std": 1.0},
    "normal": {"mean": 0.0, "std": 1.0},
    "uniform": {"low": 0.0, "high": 1.0},
}
DISTRIBUTIONS = tuple(_DEFAULTS)


@dataclass(frozen=True)
class Distribution:
    """A distribution with its parameters. For a log-normal, `mean` and `std` are those of ln x."""

    name: str
    parameters: dict[str, float]
    mean: float
    std: float

    @property
    def logarithmic(self) -> bool:
        return self.name == "lognormal"

    def supports(self, values: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """Tell for each value whether it is a possible draw. `slack` is how far rounding may have moved it."""
        if self.name == "uniform":
            inside = (values + slack >= self.parameters["low"]) & (values - slack <= self.parameters["high"])
            return inside & np.isfinite(values)
        return np.isfinite(values) & (values > 0) if self.logarithmic else np.isfinite(values)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        if self.name == "uniform":
            low, high = self.parameters["low"], self.parameters["high"]
            return np.clip((values - low) / (high - low), 0.0, 1.0)
        if self.logarithmic:
            values = np.log(np.maximum(values, np.finfo(np.float64).tiny))
        return ndtr((values - self.mean) / self.std)

    def __str__(self) -> str:
        return ", ".join([self.name, *(f"{name} {value:g}" for name, value in self.parameters.items())])


def distribution_named(name: str, parameters: Mapping[str, float]) -> Distribution:
    kind = str(name).lower().replace("_", "").replace("-", "")
    if kind not in _DEFAULTS:
        raise InputError(f"unknown distribution {name!r}: choose from {', '.join(DISTRIBUTIONS)}")
    if foreign := parameters.keys() - _DEFAULTS[kind].keys():
        raise InputError(f"a {kind} distribution takes {' and '.join(_DEFAULTS[kind])}, not {min(foreign)}")
    values = {**_DEFAULTS[kind], **{key: float(value) for key, value in parameters.items()}}
    if not all(map(math.isfinite, values.values())):
        raise InputError(f"the parameters of a distribution must be finite, not {values}")
    if kind == "uniform":
        low, high = values["low"], values["high"]
        if low >= high:
            raise InputError(f"low must be less than high, not {low:g} and {high:g}")
        return Distribution(kind, values, (low + high) / 2, (high - low) / math.sqrt(12))
    if values["std"] <= 0:
        raise InputError(f"std must be greater than 0, not {values['std']:g}")
    return Distribution(kind, values, values["mean"], values["std"])
