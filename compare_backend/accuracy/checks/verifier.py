"""The verifier behind `--verify_mode` and `verify()`: checks an output element by element, in one of six modes."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from compare_backend.accuracy.checks.differences import Chunk, Differences, Index, describe_unmatched, layout_mismatch
from compare_backend.accuracy.checks.metrics import share
from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.tensors import Tensor, as_tensor, is_integer

_COMBINED_EPSILON = 1e-7
_MERE_EPSILON = 2**-14
_VALUES_SHOWN = 10


@dataclass(frozen=True)
class Verification:
    name: str
    mode: str
    passed: bool
    reason: str
    tolerances: dict[str, float]
    count: int = 0  # elements checked
    skipped: int = 0  # equal pairs, paired NaNs included
    failures: int = 0  # elements beyond the mode's limit; for mere_mare, the outliers
    unmatched_non_finite: int = 0
    max_difference: float | None = None
    figures: dict[str, float] = field(default_factory=dict)  # "max_relative_error", or "mere" and "mare"
    worst_index: Index | None = None
    first_output: tuple[float, ...] = ()
    first_golden: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        settings = "".join(f", {name} {value:g}" for name, value in self.tolerances.items())
        title = f"{'PASS' if self.passed else 'FAIL'} {self.name}".rstrip()
        lines = [f"{title} ({self.mode}{settings}): {self.reason}"]
        if self.count:
            lines.append(f"checked {self.count}, equal {self.skipped}, beyond the limit {self.failures}")
            if self.worst_index is not None:
                size = "" if self.max_difference is None else f"max difference {self.max_difference:.6g}, "
                lines.append(f"{size}worst element at {list(self.worst_index)}")
            for side, values in (("output", self.first_output), ("golden", self.first_golden)):
                shown = (str(value) if isinstance(value, int) else f"{value:.9g}" for value in values)
                lines.append(f"{side}: {' '.join(shown)}{' ...' * (self.count > len(values))}")
        return "\n  ".join(lines)


def verify_values(output: Any, golden: Any, options: AccuracyOptions, name: str) -> Verification:
    """Verify anything that can be made a tensor. Two Python numbers must also differ by less than `abs_tol`."""
    result = verify_tensors(as_tensor(output), as_tensor(golden), options, name)
    if not all(isinstance(value, int | float) for value in (output, golden)):
        return result
    if result.skipped:
        return replace(result, passed=True, reason="equal")
    if result.passed and isinstance(output, int) and isinstance(golden, int):
        return replace(result, passed=False, reason="two integers must be equal")
    if result.passed and result.mode != "rel" and not abs(output - golden) < options.abs_tol:
        return replace(result, passed=False, reason=f"two scalars must differ by less than abs_tol {options.abs_tol:g}")
    return result


def verify_tensors(output: Tensor, golden: Tensor, options: AccuracyOptions, name: str = "") -> Verification:
    mode = options.verify_mode or "abs"
    if options.mere_threshold is None:
        options = replace(options, mere_threshold=coarsest(output.dtype, golden.dtype).mere_threshold)
    options = replace(options, verify_mode=mode)
    tolerances = {setting: getattr(options, setting) for setting in options.mode_settings()}
    if mismatch := layout_mismatch(output, golden):
        return Verification(name, mode, False, mismatch, tolerances)
    if not golden.size:
        return Verification(name, mode, True, "empty", tolerances)

    differences = Differences(golden, output, options.stride)
    integers = is_integer(output.dtype) and is_integer(golden.dtype)
    differing = failures = 0
    total = largest = max_difference = 0.0
    worst = None
    for block in differences:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            errors, beyond = _judge(block, "exact" if mode == "integer" and integers else mode, options)
            total += float(errors.sum())
        differing += int(np.count_nonzero(block.distance))
        failures += int(np.count_nonzero(beyond))
        max_difference = max(max_difference, block.peak)
        if errors[peak := errors.argmax()] > largest:
            largest, worst = float(errors[peak]), differences.index(block, peak)

    figures = {}
    if mode == "rel":
        figures = {"max_relative_error": largest}
        passed = largest < options.rel_tol
        reason = f"max relative error {largest:.3g} (limit {options.rel_tol:g})"
    elif mode == "mere_mare":
        threshold, mere = tolerances["mere_threshold"], share(total, differing)
        figures = {"mere": mere, "mare": largest}
        passed = mere < threshold and largest < options.mare_multiplier * threshold
        reason = (
            f"MERE {mere:.3g} (limit {threshold:.3g}), "
            f"MARE {largest:.3g} (limit {options.mare_multiplier * threshold:.3g})"
        )
    else:
        passed = not failures
        reason = f"{failures} of {differences.count} elements {'are out of tolerance' if tolerances else 'differ'}"
    if differences.unmatched:
        passed, worst = False, differences.first_unmatched
        reason = describe_unmatched(differences.unmatched, worst)
    measured = differences.measured or not differences.unmatched
    return Verification(
        name,
        mode,
        bool(passed),
        reason,
        tolerances,
        count=differences.count,
        skipped=differences.count - differing - differences.unmatched,
        failures=failures + differences.unmatched,
        unmatched_non_finite=differences.unmatched,
        max_difference=max_difference if measured else None,
        figures=figures if measured else {},
        worst_index=worst,
        first_output=_first_values(output, options.stride),
        first_golden=_first_values(golden, options.stride),
    )


def _judge(block: Chunk, mode: str, options: AccuracyOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's error in the mode's own terms, and whether it is beyond the limit. Equal pairs have error 0."""
    distance, differs = block.distance, block.distance > 0
    if mode == "abs":
        return distance, distance > options.abs_tol
    if mode == "exact":
        return distance, differs
    if mode == "integer":
        errors = np.abs(np.trunc(block.value) - np.trunc(block.reference))
        return errors, errors > 0
    size = np.abs(block.reference)
    if mode == "rel":
        errors = np.where(differs, distance / (size + options.rel_eps), 0.0)
        return errors, differs & (errors >= options.rel_tol)
    if mode == "combined":
        bound = np.maximum(options.abs_tol, options.rel_tol * (size + _COMBINED_EPSILON))
        return np.where(differs, distance / bound, 0.0), distance > bound
    errors = distance / (size + _MERE_EPSILON)
    return errors, errors > options.mare_multiplier * (options.mere_threshold or 0.0)


def _first_values(tensor: Tensor, stride: int) -> tuple[float, ...]:
    values: list[float] = []
    start = 0
    for block in tensor.blocks():
        values += block[-start % stride :: stride][: _VALUES_SHOWN - len(values)].tolist()
        start += len(block)
        if len(values) == min(_VALUES_SHOWN, math.ceil(tensor.size / stride)):
            break
    return tuple(values)
