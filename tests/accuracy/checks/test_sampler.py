"""Checks of a random operator against its distribution: correct samplers pass, and wrong ones fail."""

import math

import numpy as np
import pytest
import torch

from compare_backend.accuracy.runs import check_saved_samples
from compare_backend.model.errors import InputError
from compare_interface.checks import verify_sampler

COUNT = 1 << 16


def torch_sampler(method, *parameters, dtype=torch.float32, count=COUNT):
    def sample(seed):
        return getattr(torch.empty(count, dtype=dtype), method)(
            *parameters, generator=torch.Generator().manual_seed(seed)
        )

    return sample


right = torch_sampler("log_normal_", 0.0, 1.0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_torchs_samplers_pass(dtype):
    for seed in range(0, 6, 2):
        for mean, std in ((0.0, 1.0), (-1.0, 0.05), (1.0, 3.0)):
            sample = torch_sampler("log_normal_", mean, std, dtype=dtype, count=1 << 14)
            assert verify_sampler(sample, "lognormal", mean, std, (1 << 14,), dtype, seed=seed).failures == []
    assert verify_sampler(torch_sampler("normal_", 2.0, 3.0, dtype=dtype), "normal", 2.0, 3.0).failures == []
    assert verify_sampler(torch_sampler("uniform_", -1.0, 0.3, dtype=dtype), "uniform", low=-1, high=0.3).failures == []


def with_nans(seed):
    values = right(seed)
    values[: int(0.019 * COUNT)] = math.nan
    return values


@pytest.mark.parametrize(
    ("sample", "failures"),
    [
        (lambda seed: torch_sampler("uniform_", -(3**0.5), 3**0.5)(seed).exp(), ["distribution"]),
        (lambda seed: right(seed).sort().values, ["serial"]),
        (lambda seed: right(seed)[: COUNT // 2].repeat(2), ["serial"]),
        (with_nans, ["support"]),
        (lambda seed: torch.full((COUNT,), math.nan), ["support", "size", "other seed"]),
        (torch_sampler("log_normal_", 0.0, 1.1, dtype=torch.float64), ["std", "distribution"]),
        (torch_sampler("log_normal_", 0.0, 1.1, dtype=torch.float16), ["distribution"]),
        (lambda seed: right(0), ["other seed"]),
        (lambda seed: torch.empty(COUNT).log_normal_(0, 1), ["same seed"]),
    ],
)
def test_samplers_with_plausible_moments_fail(sample, failures):
    torch.manual_seed(0)
    assert verify_sampler(sample, "lognormal").failures == failures


def test_too_few_samples_are_said_to_be_too_few():
    result = verify_sampler(torch_sampler("log_normal_", 0.0, 1.0, count=1024))
    assert result.failures == ["size"]
    assert "too few samples" in str(result)


def test_a_sampler_that_reuses_its_buffer_passes():
    buffer = torch.empty(COUNT)
    assert verify_sampler(lambda seed: buffer.copy_(right(seed)))


def test_shape_dtype_and_rejections_are_checked():
    invalid = [lambda: torch.empty(1).log_normal_(0, -1), lambda: torch.empty(1).log_normal_(0, 1)]
    result = verify_sampler(right, shape=(256, 256), dtype=np.float16, invalid=invalid)
    assert result.failures == ["shape", "dtype", "invalid call 2"]


@pytest.mark.parametrize(
    ("distribution", "parameters", "message"),
    [
        ("lognormal", {"std": 0}, "std must be greater than 0"),
        ("uniform", {"low": 1, "high": 1}, "low must be less"),
        ("uniform", {"mean": 1}, "takes low and high"),
        ("normal", {"mean": math.nan}, "finite"),
        ("gamma", {}, "unknown distribution"),
    ],
)
def test_bad_parameters_are_refused(distribution, parameters, message):
    with pytest.raises(InputError, match=message):
        verify_sampler(right, distribution, **parameters)


def test_saved_samples(tmp_path):
    first, same, other = (tmp_path / f"{name}.npy" for name in ("first", "same", "other"))
    for path, seed in ((first, 0), (same, 0), (other, 1)):
        np.save(path, np.random.default_rng(seed).lognormal(1.0, 0.5, COUNT))
    parameters = {"mean": 1.0, "std": 0.5}
    assert check_saved_samples([first, same, other], "lognormal", parameters).passed
    assert check_saved_samples([first, other, same], "lognormal", parameters).failures == ["same seed", "other seed"]
    assert not check_saved_samples([first], "lognormal", {}).passed


@pytest.mark.parametrize("call", [lambda seed: None, lambda: misspelled()])  # noqa: F821
def test_a_broken_invalid_call_is_no_rejection(call):
    with pytest.raises(InputError, match="invalid"):
        verify_sampler(torch_sampler("log_normal_", 0, 1, count=4096), invalid=[call])
