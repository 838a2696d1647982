"""Quantisation is told from the values, and its error predicted."""

import ml_dtypes
import numpy as np
import pytest

from compare_backend.accuracy.checks.grids import rounding_of


def integers(levels, group=None, symmetric=True):
    def quantise(weights):
        groups = weights.reshape(-1, group or weights.shape[1])
        zero = 0 if symmetric else groups.min(axis=1, keepdims=True)
        step = np.abs(groups - zero).max(axis=1, keepdims=True) / levels
        return (((groups - zero) / step).round() * step + zero).reshape(weights.shape)

    return quantise


def fp8(dtype):
    return lambda weights: (weights / 0.0013).astype(dtype).astype(float) * 0.0013


def codebook(weights):
    levels = np.sinh(np.linspace(-1.5, 1.5, 16)) / np.sinh(1.5)
    groups = weights.reshape(-1, 64)
    scale = np.abs(groups).max(axis=1, keepdims=True)
    return (levels[np.abs((groups / scale)[..., None] - levels).argmin(-1)] * scale).reshape(weights.shape)


FORMATS = {
    "int8": integers(127),
    "int8 in groups": integers(127, 64),
    "int4": integers(7),
    "int4 with a zero point": integers(15, 32, symmetric=False),
    "int4 in groups of 16": integers(7, 16),
    "e4m3": fp8(ml_dtypes.float8_e4m3fn),
    "e5m2": fp8(ml_dtypes.float8_e5m2),
    "codebook": codebook,
}
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


def stored(weights, dtype):
    return weights.astype(dtype).astype(float), float(ml_dtypes.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMATS)
def test_the_predicted_error_is_the_real_one(name, dtype):
    weights = np.random.default_rng(0).standard_t(8, (32, 256)) * 0.02
    quantised = FORMATS[name](weights)
    error = np.linalg.norm(quantised - weights) / np.linalg.norm(weights)
    assert rounding_of(*stored(quantised, dtype)) == pytest.approx(error, rel=0.4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [8, 16, 256])
def test_other_weights_lie_on_no_grid(width, dtype):
    chance = np.random.default_rng(width)
    shape = 32, width
    pruned = chance.normal(size=shape) * (np.arange(width) % 2)
    for weights in (chance.normal(size=shape), chance.uniform(-1, 1, shape), chance.standard_t(1.5, shape), pruned):
        assert rounding_of(*stored(weights, dtype)) == 0
    assert rounding_of(np.zeros(shape), 0) == rounding_of(np.ones(shape), 0) == 0
