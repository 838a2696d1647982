"""Finds the first step from which two runs would differ without any fault: other weights, data or random numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compare_backend.accuracy.training.pairing import PairedCurves
from compare_backend.accuracy.training.report import Mismatch

_CAST_ERROR = 0.02  # of a tensor's norm: five times what a cast to bfloat16 can move it, or its sum typically
_SAME_LOSS = 1e-6  # relative; a few roundings in float32

Sums = Mapping[str, Sequence[float]]


def mismatches(paired: PairedCurves) -> list[Mismatch]:
    """Return the first mismatch of each kind, earliest first.

    Other weights, data or random numbers do not count in a step whose loss is the same, since they had no effect.
    """
    base, comparison = (run.loss[: paired.steps] for run in paired.runs)
    same_loss = np.isclose(base, comparison, rtol=_SAME_LOSS, atol=0) & np.isfinite(base)
    firsts = [
        next((one for one in found if not same_loss[one.step]), None)
        for found in (_weights(paired), _data(paired), _random(paired))
    ]
    return sorted(filter(None, [*firsts, next(_skipped(paired), None)]), key=lambda one: one.step)


def _weights(paired: PairedCurves) -> Iterator[Mismatch]:
    for part in paired.parts[1:]:
        base, comparison = (run.blocks[columns[0]] for run, columns in zip(paired.runs, part.columns, strict=True))
        ours, theirs = base.first_weights, comparison.first_weights
        sampled_alike = base.shapes == comparison.shapes and len(ours) == len(theirs)
        if sampled_alike and math.dist(ours, theirs) > _CAST_ERROR * math.hypot(*ours):
            yield Mismatch("weights", 0, comparison.name)


def _data(paired: PairedCurves) -> Iterator[Mismatch]:
    for step, (base, comparison) in enumerate(zip(*(run.inputs for run in paired.runs), strict=False)):
        if base != comparison and (argument := _differing_argument(base, comparison)) is not None:
            yield Mismatch("data", step, argument)


def _differing_argument(base: Sums, comparison: Sums) -> str | None:
    """Return the name of a model's argument that held other data in this step, or None.

    Arguments pair by position or keyword. If none pairs, it is enough that some two hold the same numbers.
    """
    if shared := [name for name in comparison if name in base]:
        return next((name for name in shared if not _same_sums(base[name], comparison[name])), None)
    alike = any(_same_sums(ours, theirs) for ours in base.values() for theirs in comparison.values())
    return None if alike or not base else next(iter(comparison), None)


def _same_sums(base: Sequence[float], comparison: Sequence[float]) -> bool:
    """Tell whether two arguments' sums agree: exactly for integers, and within a cast to bfloat16 for floats."""
    if all(isinstance(number, int) for number in (*base, *comparison)):
        return base == comparison
    if not all(map(math.isfinite, (*base, *comparison))):  # as in a mask of -inf, which tells nothing more
        return True
    norms = [math.sqrt(abs(sums[2])) for sums in (base, comparison)]
    apart = abs(base[0] - comparison[0]), abs(base[1] - comparison[1]), abs(norms[0] - norms[1])
    return max(apart) <= _CAST_ERROR * max(norms)


def _random(paired: PairedCurves) -> Iterator[Mismatch]:
    """Yield the steps in which both runs drew random numbers, but different ones.

    If only one run draws, it is the model that differs, as when dropout is left off, and that is a fault.
    """
    for step, (base, comparison) in enumerate(zip(*(run.random for run in paired.runs), strict=False)):
        if base != comparison and None not in (base, comparison):
            yield Mismatch("random", step)


def _skipped(paired: PairedCurves) -> Iterator[Mismatch]:
    base, comparison = (run.skipped[: paired.steps] for run in paired.runs)
    for step in np.flatnonzero(base != comparison).tolist():
        yield Mismatch("skipped", step, "base" if base[step] else "comparison")
