"""Recognises attention masks: finite numbers that stand for -Inf. Left in a norm, one would dwarf every real error."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from compare_backend.accuracy.checks.precision import coarsest
from compare_backend.accuracy.tensors import DTYPES

MASK_DTYPES = frozenset({"float64", "float32", "float16", "bfloat16"})
_LOWEST = [float(ml_dtypes.finfo(DTYPES[dtype]).min) for dtype in MASK_DTYPES]
HIGHEST_MASK = max(_LOWEST)
_HIGHEST_CONSTANT = float(ml_dtypes.bfloat16(-1e9))  # bfloat16 rounds the customary -1e9 toward zero


def are_masks(first: np.ndarray, second: np.ndarray, dtypes: tuple[str, str]) -> np.ndarray:
    """Where both sides hold a format's lowest number, or the same constant of -1e9 or less."""
    if not MASK_DTYPES.issuperset(dtypes):
        return np.zeros(first.shape, bool)
    rounding = 0.0 if dtypes[0] == dtypes[1] else coarsest(*dtypes).epsilon / 2
    with np.errstate(all="ignore"):
        constant = (np.maximum(first, second) <= _HIGHEST_CONSTANT) & (np.abs(second / first - 1) <= rounding)
    return constant | (np.isin(first, _LOWEST) & np.isin(second, _LOWEST))
