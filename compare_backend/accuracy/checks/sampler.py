"""Checks a random operator, whose output cannot be compared bit for bit, against the distribution it should have."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from compare_backend.accuracy.checks.differences import Differences
from compare_backend.accuracy.checks.distributions import Distribution
from compare_backend.accuracy.tensors import DTYPES, Tensor, as_tensor, dtype_name, is_integer, widen
from compare_backend.model.errors import InputError

LEAST_SAMPLES = 4096
_FALSE_ALARMS = 1e-6  # the chance that one statistical test fails a correct sampler
_STANDARD_ERRORS = 5.0  # the same chance, for a normal statistic
_LONGEST_SERIES = 1 << 22


@dataclass(frozen=True)
class Check:
    passed: bool
    detail: str

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class SamplerResult:
    distribution: str
    count: int
    checks: dict[str, Check]

    @property
    def passed(self) -> bool:
        return all(self.checks.values())

    @property
    def failures(self) -> list[str]:
        return [name for name, check in self.checks.items() if not check.passed]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{'PASS' if self.passed else 'FAIL'} ({self.distribution}): {self.count} samples"]
        lines += [f"{'pass' if check else 'FAIL'} {name}: {check.detail}" for name, check in self.checks.items()]
        return "\n  ".join(lines)


def check_sampler(
    sample: Callable[[int], Any],
    expected: Distribution,
    shape: Iterable[int] | int | None,
    dtype: Any,
    invalid: Iterable[Callable[[], Any]],
    seed: int,
) -> SamplerResult:
    """Call `sample` twice with one seed and once with another, and check the draws and the `invalid` calls."""
    # Each draw is copied at once, since an in-place sampler may hand back the same buffer every time.
    draws = [as_tensor(as_tensor(sample(each)).values()) for each in (seed, seed, seed + 1)]
    checks = {}
    if shape is not None:
        wanted = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        checks["shape"] = Check(draws[0].shape == wanted, f"{list(draws[0].shape)}, expected {list(wanted)}")
    if dtype is not None:
        checks["dtype"] = Check(draws[0].dtype == dtype_name(dtype), f"{draws[0].dtype}, expected {dtype_name(dtype)}")
    result = check_samples(expected, *draws)
    rejections = {f"invalid call {number}": _raises(call) for number, call in enumerate(invalid, 1)}
    return SamplerResult(result.distribution, result.count, {**checks, **result.checks, **rejections})


def check_samples(
    expected: Distribution, samples: Tensor, same_seed: Tensor | None = None, other_seed: Tensor | None = None
) -> SamplerResult:
    """Check draws against the distribution, and that the same seed repeats them and another seed does not."""
    checks = dict(_distribution_checks(expected, samples))
    for name, again in (("same seed", same_seed), ("other seed", other_seed)):
        if again is not None and (again.shape, again.dtype) != (samples.shape, samples.dtype):
            checks[name] = Check(False, f"the draw is {again.dtype} {list(again.shape)}, unlike the first")
        elif again is not None:
            differences = Differences(samples, again)
            differing = sum(int(np.count_nonzero(block.distance)) for block in differences)
            if name == "same seed":
                differing += differences.unmatched
            passed = not differing if name == "same seed" else 2 * differing > samples.size
            checks[name] = Check(passed, f"{differing} of {samples.size} values differ")
    return SamplerResult(str(expected), samples.size, checks)


def _distribution_checks(expected: Distribution, samples: Tensor) -> Iterator[tuple[str, Check]]:
    if samples.dtype not in DTYPES or is_integer(samples.dtype) or samples.dtype.startswith("complex"):
        yield "support", Check(False, f"{samples.dtype} cannot hold a continuous distribution")
        return
    values = widen(samples.values().reshape(-1))
    limits = ml_dtypes.finfo(DTYPES[samples.dtype])
    epsilon, wide = float(limits.eps), limits.bits >= 32
    with np.errstate(invalid="ignore"):
        slack = epsilon * np.abs(values) + float(limits.smallest_subnormal)
        good = expected.supports(values, slack)
    # The tails of a log-normal leave the range of a narrow format.
    least = 0.98 if expected.logarithmic and not wide else 1.0
    values, slack = values[good], slack[good]
    detail = f"{len(values)} of {samples.size} values are possible ones (at least {least:.0%} must be)"
    yield "support", Check(len(values) >= least * samples.size, detail)
    if samples.size < LEAST_SAMPLES or len(values) < LEAST_SAMPLES // 2:
        yield "size", Check(False, f"too few samples to judge: {len(values)}, where {LEAST_SAMPLES} are needed")
        return
    tolerances = (0.12, 0.15) if not wide else (0.02, 0.04) if samples.size >= 1 << 20 else (0.05, 0.08)
    order = np.argsort(values)
    yield from _moment_checks(expected, values[order], *tolerances)
    yield "distribution", _kolmogorov_smirnov(expected, values[order], slack[order], epsilon + 1 - good.mean())
    yield "serial", _serial_correlation(expected.cdf(values[:_LONGEST_SERIES]))


def _moment_checks(expected: Distribution, ordered: np.ndarray, a: float, b: float) -> Iterator[tuple[str, Check]]:
    """Check the mean, standard deviation and median, with the tolerances `a` and `b` of docs/accuracy.md.

    A limit is widened where a correct sampler's own scatter would exceed it.
    """
    values, of = (np.log(ordered), " of ln x") if expected.logarithmic else (ordered, "")
    mu, sigma = expected.mean, expected.std
    scatter = _STANDARD_ERRORS * sigma / math.sqrt(len(values))
    with np.errstate(over="ignore", invalid="ignore"):
        mean, std, median = float(values.mean()), float(values.std(ddof=1)), float(values[(len(values) - 1) // 2])
        median_error = abs(float(np.expm1(median - mu))) if expected.logarithmic else abs(median - mu) / sigma
    if expected.logarithmic:
        median_limit = max(b, math.expm1(min(700.0, math.sqrt(math.pi / 2) * scatter)))
    else:
        median_limit = max(b, math.sqrt(3) * scatter / sigma)
    for name, found, wanted, error, limit in (
        ("mean", mean, mu, abs(mean - mu), max(a * (sigma + 1), scatter)),
        ("std", std, sigma, abs(std - sigma) / sigma, b),
        ("median", median, mu, median_error, median_limit),
    ):
        yield (
            name,
            Check(error < limit, f"{name}{of} {found:.5g}, expected {wanted:g}; error {error:.3g} (limit {limit:.3g})"),
        )


def _kolmogorov_smirnov(expected: Distribution, ordered: np.ndarray, slack: np.ndarray, allowance: float) -> Check:
    """Run the Kolmogorov-Smirnov test, letting each value lie anywhere within its rounding `slack`.

    The plain test would fail every 16-bit sampler.
    """
    from scipy.special import kolmogi

    count = len(ordered)
    below = np.arange(count) / count
    distance = max(
        float((below + 1 / count - expected.cdf(ordered + slack)).max()),
        float((expected.cdf(ordered - slack) - below).max()),
    )
    limit = float(kolmogi(_FALSE_ALARMS) / math.sqrt(count) + allowance)
    return Check(distance < limit, f"Kolmogorov-Smirnov distance {distance:.3g} (limit {limit:.3g})")


def _serial_correlation(series: np.ndarray) -> Check:
    """Check that draws do not correlate with earlier ones at any lag, as they would if a block were repeated."""
    from scipy.fft import irfft, next_fast_len, rfft
    from scipy.special import ndtri

    count, lags = len(series), np.arange(1, len(series) - LEAST_SAMPLES // 4)
    if series.min() == series.max():
        return Check(False, "every value is the same")
    length = next_fast_len(2 * count, real=True)
    sums = irfft(np.abs(rfft((series - series.mean()) / series.std(), length)) ** 2, length)[lags]
    scores = np.abs(sums) / np.sqrt(count - lags)
    worst, limit = scores.argmax(), float(-ndtri(_FALSE_ALARMS / (2 * len(lags))))
    correlation = sums[worst] / (count - lags[worst])
    detail = (
        f"correlation {correlation:.3g} at lag {lags[worst]}: {scores[worst]:.3g} standard errors (limit {limit:.3g})"
    )
    return Check(bool(scores[worst] < limit), detail)


def _raises(call: Callable[[], Any]) -> Check:
    if not callable(call) or _needs_arguments(call):
        raise InputError(f"invalid must hold functions that take no argument, not {call!r}")
    try:
        call()
    except NameError as error:
        raise InputError(f"a call in invalid never reached the operator: {error}") from error
    except Exception as error:  # any refusal counts, whichever class the operator's library uses
        return Check(True, f"raised {type(error).__name__}")
    return Check(False, "bad parameters were accepted")


def _needs_arguments(call: Callable[..., Any]) -> bool:
    """Tell whether a function needs arguments. Calling it without them would look like the operator's refusal."""
    try:
        inspect.signature(call).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in without a signature
        pass
    return False
