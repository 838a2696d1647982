"""The three-way check."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import scaled_dot_product_attention

from compare_interface.checks import verify_three_way
from tests.accuracy.reports import compared, noise, said, saved

ONES = np.ones(100)


def grouped_matmul_add(x, weight, y, dtype, chunk=256):
    """y[g] + x[g].T @ weight[g] for groups of rows, accumulated in `dtype`, `chunk` rows at a time."""
    result = y.to(dtype).clone()
    for group, (rows, weights) in enumerate(zip(x.split([96, 160, 256]), weight.split([96, 160, 256]), strict=True)):
        for left, right in zip(rows.split(chunk), weights.split(chunk), strict=True):
            result[group] += left.to(dtype).T @ right.to(dtype)
    return result


@pytest.mark.parametrize("seed", range(5))
def test_a_real_grouped_matmul_add(seed):
    torch.manual_seed(seed)
    x, weight, y = torch.rand(512, 64).half() / 4, torch.rand(512, 48).half() / 4, torch.rand(3, 64, 48)
    truth, baseline = (grouped_matmul_add(x, weight, y, dtype) for dtype in (torch.float64, torch.float32))
    candidate = grouped_matmul_add(x, weight, y, torch.float32, chunk=16)
    assert not torch.equal(candidate, baseline)
    assert verify_three_way(truth, baseline, candidate)
    in_fp8 = grouped_matmul_add(x.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn), y, torch.float32)
    assert not verify_three_way(truth, baseline, in_fp8)
    assert not verify_three_way(truth, baseline, candidate + 3e-4)
    assert not verify_three_way(truth, baseline, candidate - 3e-4)


def test_figures_by_hand():
    result = verify_three_way([2.0, 4.0], [2.5, 4.0], [2.0, 2.0])
    ratios = (result.mare_ratio, result.mere_ratio, result.rmse_ratio, result.relative_error_ratio)
    assert ratios == pytest.approx((2, 2, 4, 4))
    assert (result.error_balance, result.error_balance_to_baseline) == pytest.approx((-0.25, -0.35))
    assert "RMSE: candidate 1.41, baseline 0.354, ratio 4 (limit 2)" in str(result)


def test_errors_are_measured_against_the_truth():
    error = 1e-3 * np.tile([1, -1], 50)
    worse, opposite = (verify_three_way(ONES, ONES + error, ONES + factor * error) for factor in (2.8, -1.2))
    assert (worse.passed, worse.rmse_ratio) == (False, pytest.approx(2.8))
    assert (opposite.passed, opposite.rmse_ratio) == (True, pytest.approx(1.2))


@pytest.mark.parametrize("bias", [7e-5, -7e-5])
def test_a_bias_of_either_sign_fails(bias):
    result = verify_three_way(ONES, ONES, ONES + bias)
    assert (result.passed, result.error_balance) == (False, pytest.approx(bias))
    assert result.reason.startswith("error balance")


def test_a_bias_that_the_baseline_shares_or_has_alone_passes():
    assert verify_three_way(ONES, ONES + 1e-3, ONES + 1e-3)
    assert verify_three_way(ONES, ONES + 1e-3, ONES)


def test_limits_follow_the_candidates_dtype():
    truth = torch.linspace(-3, 3, 1000, dtype=torch.float64)
    assert verify_three_way(truth, truth.float(), truth.bfloat16())
    assert not verify_three_way(truth, truth.float(), truth.bfloat16().float())


def test_a_sign_flip_in_tiny_values_fails():
    truth = np.append(1e-6 * np.tile([1, -1], 50), 0)
    baseline = np.append(truth[:-1], 1e-5 / 2)
    result = verify_three_way(truth, baseline, -truth)
    assert (result.mare_ratio < 10, result.rmse_ratio < 2, result.passed) == (True, True, False)
    assert "relative L2 error ratio" in result.reason


def attention(query, key, value, scale=1.0):
    scores = query @ key.mT * (scale * query.shape[-1] ** -0.5)
    return scores.float().softmax(-1).to(query.dtype) @ value


def test_healthy_bf16_attention_misses_the_formula_but_passes_the_default_verdict(tmp_path):
    outputs = {"golden": {}, "base": {}, "healthy": {}, "faulty": {}}
    for seed in range(8):
        inputs = noise(3, 2, 4, 64, 32, seed=seed).bfloat16()
        outputs["golden"][seed] = scaled_dot_product_attention(*inputs.double())
        outputs["base"][seed] = scaled_dot_product_attention(*inputs)
        outputs["healthy"][seed], outputs["faulty"][seed] = attention(*inputs), attention(*inputs, scale=1.02)
    golden, base, healthy, faulty = (saved(tmp_path / f"{name}.pt", content) for name, content in outputs.items())
    assert not all(verify_three_way(*(outputs[n][seed] for n in ("golden", "base", "healthy"))) for seed in range(8))
    assert compared(base, healthy, golden).failures == []
    assert "rounding alone can explain" in said(compared(base, healthy, golden))
    assert (len(compared(base, faulty).failures), len(compared(base, faulty, golden).failures)) == (0, 8)


@pytest.mark.parametrize(("dtype", "failures"), [(torch.bfloat16, 0), (torch.float32, 1)])
def test_a_float32_loss_has_the_floor_of_the_model_that_made_it(tmp_path, dtype, failures):
    for name, loss in (("golden", 4.0), ("base", 4.0), ("new", 4.0003)):
        (tmp_path / name).mkdir()
        tensors = {"a": torch.ones(2, dtype=dtype), "loss": torch.tensor(loss)}
        save_file(tensors, tmp_path / name / "activations.safetensors")
    assert len(compared(tmp_path / "base", tmp_path / "new", tmp_path / "golden").failures) == failures
