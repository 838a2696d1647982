"""Numerical checks for tests and notebooks.

Each takes numpy arrays, torch tensors on any device, lists or scalars. Each returns a result that has `passed`, is
true only if it passed, and prints as a report.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from compare_backend.accuracy.checks.comparison import TensorComparison, compare_alone
from compare_backend.accuracy.checks.distributions import distribution_named
from compare_backend.accuracy.checks.logits import LogitsComparison, compare_token_logits
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.sampler import SamplerResult, check_sampler
from compare_backend.accuracy.checks.tensor_sets import TensorSetComparison
from compare_backend.accuracy.checks.three_way import ThreeWayResult, check_three_way
from compare_backend.accuracy.checks.verifier import Verification, verify_values
from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.options import DEFAULT_COSINE_THRESHOLD, AccuracyOptions
from compare_backend.accuracy.tensors import as_tensor
from compare_backend.model.errors import InputError


def verify(
    output: Any,
    golden: Any,
    mode: str = "abs",
    stride: int = 1,
    abs_tol: float = AccuracyOptions.abs_tol,
    rel_tol: float = AccuracyOptions.rel_tol,
    rel_eps: float = AccuracyOptions.rel_eps,
    mere_threshold: float | None = None,
    mare_multiplier: float = AccuracyOptions.mare_multiplier,
    name: str = "",
) -> Verification:
    """Check every `stride`-th element of `output` against `golden`.

    `mode` is abs, rel, combined, mere_mare, exact or integer. `mere_threshold` defaults to that of the coarser dtype.
    """
    options = AccuracyOptions(str(mode), abs_tol, rel_tol, rel_eps, mere_threshold, mare_multiplier, stride)
    return verify_values(output, golden, options, name)


def compare_tensors(
    base: Any,
    comparison: Any,
    *,
    cosine_threshold: float = DEFAULT_COSINE_THRESHOLD,
    max_relative_error: float | None = None,
    name: str = "",
) -> TensorComparison:
    """Measure how far `comparison` is from `base`. `max_relative_error` defaults to the coarser dtype's rounding."""
    options = AccuracyOptions(cosine_threshold=cosine_threshold, max_relative_error=max_relative_error)
    return compare_alone(name, _record(base), _record(comparison), options)


def compare_tensor_dicts(
    base: Mapping[str, Any] | Iterable[tuple[str, Any]],
    comparison: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    cosine_threshold: float = DEFAULT_COSINE_THRESHOLD,
    max_relative_error: float | None = None,
) -> TensorSetComparison:
    """`compare_tensors` for each name. A name that is missing, None or no tensor on either side does not pass."""
    options = AccuracyOptions(cosine_threshold=cosine_threshold, max_relative_error=max_relative_error)
    first, second = _by_name(base, "base"), _by_name(comparison, "comparison")
    results = {}
    for name in {**first, **second}:
        try:
            results[name] = compare_alone(str(name), _record(first.get(name)), _record(second.get(name)), options)
        except InputError as error:
            results[name] = TensorComparison(name=str(name), op_type=op_type(str(name)), reason=str(error))
    return TensorSetComparison(results)


def compare_logits(
    base: Any,
    comparison: Any,
    *,
    cosine_threshold: float = DEFAULT_COSINE_THRESHOLD,
    max_relative_error: float | None = None,
    name: str = "logits",
) -> LogitsComparison:
    """`compare_tensors`, with each token's cosine and the top-1 agreement. The last axis is the vocabulary."""
    options = AccuracyOptions(cosine_threshold=cosine_threshold, max_relative_error=max_relative_error)
    return compare_token_logits(name, as_tensor(base), as_tensor(comparison), options)


def verify_three_way(truth: Any, baseline: Any, candidate: Any, *, name: str = "") -> ThreeWayResult:
    """Check that `candidate` is about as close to the high-precision `truth` as the trusted `baseline` is."""
    return check_three_way(as_tensor(truth), as_tensor(baseline), as_tensor(candidate), name)


def verify_sampler(
    sample: Callable[[int], Any],
    distribution: str = "lognormal",
    mean: float | None = None,
    std: float | None = None,
    shape: Iterable[int] | int | None = None,
    dtype: Any = None,
    invalid: Iterable[Callable[[], Any]] = (),
    *,
    low: float | None = None,
    high: float | None = None,
    seed: int = 0,
) -> SamplerResult:
    """Check that `sample(seed)` draws from `distribution`, and that each call in `invalid` raises.

    "lognormal" and "normal" take `mean` (default 0) and `std` (default 1); for a log-normal they are those of ln x.
    "uniform" takes `low` (default 0) and `high` (default 1).
    """
    parameters = {"mean": mean, "std": std, "low": low, "high": high}
    expected = distribution_named(distribution, {key: value for key, value in parameters.items() if value is not None})
    return check_sampler(sample, expected, shape, dtype, invalid, seed)


def _by_name(tensors: Any, side: str) -> dict[str, Any]:
    if hasattr(tensors, "keys"):
        return dict(tensors)
    pairs = list(tensors) if isinstance(tensors, Iterable) else [tensors]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise InputError(f"{side} must be a dict of tensors or (name, tensor) pairs, not {type(tensors).__name__}")
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise InputError(f"{side} has two tensors named {repeated[0]!r}")
    return dict(pairs)


def _record(value: Any) -> Record | None:
    return None if value is None else Record.of(as_tensor(value))
