"""Metrics of pairs, sets and logits."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.checks.summaries import estimate
from compare_backend.accuracy.dumps.dump import Statistics
from compare_backend.accuracy.tensors import BLOCK
from compare_backend.model.errors import InputError
from compare_interface.checks import compare_logits, compare_tensor_dicts, compare_tensors, verify, verify_three_way


def test_figures_by_hand():
    result = compare_tensors([3.0, 4.0, 0.0], [3.0, 4.0, 12.0])
    assert (result.base_norm, result.comparison_norm, result.max_difference, result.mean_difference) == (5, 13, 12, 4)
    assert (result.cosine, result.relative_error) == pytest.approx((5 / 13, 12 / 5))
    assert (result.passed, result.shape_match, result.worst_index) == (False, True, (2,))


@given(st.integers(1, 3 * BLOCK), st.sampled_from([1e-300, 1e-11, 1.0, 1e300]), st.integers(0, 99))
def test_blocks_and_scale_do_not_change_the_figures(size, scale, seed):
    base, other = np.random.default_rng(seed).normal(size=(2, size)) * np.geomspace(1e-3, 1, size)
    other[: size // 2] = base[: size // 2] = abs(base[: size // 2])  # equal, huge and negative would be masks
    result = compare_tensors(base * scale, other * scale)
    norm = np.linalg.norm
    assert result.cosine == pytest.approx(base @ other / norm(base) / norm(other), abs=1e-12)
    assert result.relative_error == pytest.approx(norm(other - base) / norm(base))
    assert result.mean_difference / scale == pytest.approx(np.abs(other - base).mean())
    assert result.worst_index == (np.abs(other - base).argmax(),)


def test_comparing_nothing_is_not_a_pass():
    assert not compare_tensor_dicts({}, {}).passed


def test_one_sided_names_and_none_are_listed_and_never_pass():
    one = np.ones(2)
    result = compare_tensor_dicts({"a": one, "b": one, "c": None, "e": None}, {"a": one, "c": one, "d": one, "e": None})
    assert not result.passed
    assert {problem.name: problem.status for problem in result.problems} == {
        "b": "only in base",
        "c": "only in comparison",
        "d": "only in comparison",
        "e": "not compared",
    }


def test_a_wrong_scale_fails_despite_its_cosine():
    result = compare_tensors([1.0, 2.0], [100.0, 200.0])
    assert (result.cosine, result.relative_error) == pytest.approx((1, 99))
    assert not result.passed


def test_metrics_do_not_run_in_the_tensors_dtype():
    pair = torch.tensor([[1, 0], [1, 2**-4]], dtype=torch.bfloat16)
    assert compare_tensors(*pair).cosine == pytest.approx(16 / math.sqrt(257))
    large = np.full(10_000, 60_000, np.float16)
    assert (compare_tensors(large, large).cosine, compare_tensors(large, large).base_norm) == (1, pytest.approx(6e6))
    fp8 = torch.tensor([[3.0, 4.0], [4.0, 3.0]]).to(torch.float8_e4m3fn)
    assert compare_tensors(*fp8).cosine == pytest.approx(24 / 25)
    assert compare_tensors(np.array([-128], np.int8), np.array([127], np.int8)).max_difference == 255


@pytest.mark.parametrize("values", [[0.0, 0.0], [1e-11, -2e-11], [-math.inf, 1.0]])
def test_identical_tensors_score_one(values):
    result = compare_tensors(values, values)
    assert (result.passed, result.cosine, result.relative_error) == (True, 1, 0)
    assert (result.zero_norm, result.has_inf) == (values == [0, 0], -math.inf in values)


def test_one_zero_side_is_undefined_and_fails():
    for pair in (([0.0], [1e-20]), ([1e-20], [0.0])):
        result = compare_tensors(*pair, max_relative_error=10)
        assert (result.passed, result.cosine, result.zero_norm) == (False, None, True)


def test_one_bad_tensor_is_not_hidden_by_its_group():
    base = {f"layers.{index}.mlp.up_proj": np.array([1.0, 0.0]) for index in range(50)}
    bad = {
        "layers.3.mlp.up_proj": [1.0, 1.0],
        "layers.7.mlp.up_proj": [1.0, math.nan],
        "layers.9.mlp.up_proj": [0, 1.0],
    }
    result = compare_tensor_dicts(base, {**base, **bad})
    assert [problem.name.split(".")[1] for problem in result.problems] == ["7", "9", "3"]
    assert result.first_divergence == "layers.3.mlp.up_proj"
    group = result.by_op_type["mlp_gate_up"]
    assert (group.count, group.failed, group.min_cosine, group.worst) == (50, 3, 0, "layers.7.mlp.up_proj")
    assert group.mean_cosine == pytest.approx((48 + math.sqrt(0.5)) / 50)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "layers.0.post_attention_layernorm": "layernorm",
        "layers.0.self_attention.q_layernorm": "qk_layernorm",
        "layers.0.pre_mlp_layernorm.weight": "layernorm",
        "layers.0.mlp.grouped_gemm": "mlp",
        "layers.0.mlp.linear_fc1.output_grad": "mlp_gate_up",
        "layers.0.mlp.down_proj": "mlp_down",
        "layers.0.mlp.activation_func": "mlp_activation",
        "layers.0.self_attention.linear_qkv": "attention_proj",
        "layers.0.self_attn.o_proj#1": "attention_out",
        "layers.0.self_attention.core_attention": "attention_core",
        "layers.0.self_attn.rotary_emb": "rope",
        "blocks.0.norm1": "layernorm",
        "embed_tokens": "embedding",
        "property_head": "other",
    }.items(),
)
def test_op_types_go_by_whole_words_and_norms_come_first(name, expected):
    assert op_type(name) == expected


def test_the_limit_follows_the_coarser_dtype_and_can_be_set():
    base = torch.linspace(1, 2, 100)
    assert compare_tensors(base, base.bfloat16())
    assert not compare_tensors(base, base.bfloat16().float())
    assert compare_tensors(base, base.bfloat16().float(), max_relative_error=0.01)
    assert not compare_tensors([1.0, 0.0], [1.0, 0.1], max_relative_error=1, cosine_threshold=0.999)
    assert not compare_tensors([1000, 2000], [1000, 2001])


def test_masks_spelled_as_each_formats_lowest_number_match():
    masks = [torch.tensor([0.0, torch.finfo(dtype).min], dtype=dtype) for dtype in (torch.float32, torch.float16)]
    assert compare_tensors(*masks)
    assert not compare_tensors(masks[0], masks[1].flip(0))


def test_logits_have_a_cosine_per_token_and_top_1_agreement():
    result = compare_logits([[[3.0, 4.0, -math.inf], [1.0, 0.0, 0.0]]], [[[4.0, 3.0, -math.inf], [2.0, 0.0, 0.0]]])
    assert result.token_cosines == pytest.approx(np.array([[24 / 25, 1]]))
    assert (result.mean_token_cosine, result.top1_agreement) == pytest.approx((0.98, 0.5))


def test_one_wrong_token_fails_logits_that_pass_as_a_whole():
    base = np.random.default_rng(0).normal(size=(20, BLOCK + 3))
    base[13] *= 1e-6
    other = base.copy()
    other[13] *= -1
    assert compare_tensors(base, other, max_relative_error=0.01)
    result = compare_logits(base, other, max_relative_error=0.01)
    assert (result.passed, result.top1_agreement, result.min_token_cosine) == (False, 0.95, pytest.approx(-1))
    assert result.reason.startswith("token [13]")


@pytest.mark.parametrize("mask", [None, -1e9, -1e30])
@pytest.mark.parametrize("dtypes", [(torch.float32,) * 2, (torch.bfloat16,) * 2, (torch.float32, torch.bfloat16)])
def test_a_mask_hides_no_error(mask, dtypes):
    base, other = (
        torch.tensor([[mask or torch.finfo(dtype).min, *values]], dtype=dtype)
        for dtype, values in zip(dtypes, ([3, 4], [4, 3]), strict=True)
    )
    result = compare_logits(base, other)
    assert not result
    assert (result.cosine, result.min_token_cosine) == pytest.approx((24 / 25, 24 / 25))
    assert (result.base_norm, result.mean_difference) == (5, 1)
    errors = verify_three_way(base, base, other).candidate
    assert (errors.rmse, errors.relative_error) == pytest.approx((1, math.sqrt(2) / 5))


def test_a_float16_mask_hides_no_error_and_unequal_large_values_are_no_masks():
    assert not compare_tensors(np.float16([-65504, 3, 4]), np.float16([-65504, 4, 3]))
    assert compare_tensors([-1e9, 1.0], [-2e9, 1.0]).max_difference == 1e9


def test_a_mask_hides_no_change_in_statistics():
    base, other = (Statistics(maximum, -1e9, -1e8, 1e9) for maximum in (2.0, 3.0))
    assert estimate(base, other, 10, ("float32", "float32")).relative_error == 0.5


def test_an_output_of_only_nan_has_no_figures():
    base, broken = [1.0, 2.0], [math.nan] * 2
    for result in (compare_tensors(base, broken), compare_logits(base, broken)):
        assert result.failed and result.has_nan and not result.zero_norm
        assert {result.cosine, result.relative_error, result.max_difference, result.base_norm} == {None}
    verification = verify(broken, base, "mere_mare")
    assert (verification.max_difference, verification.figures) == (None, {})
    assert "worst element at [0]" in str(verification)
    three_way = verify_three_way(base, base, broken)
    assert (three_way.passed, three_way.rmse_ratio) == (False, None)


def test_lists_may_hold_any_torch_tensor():
    rows = [torch.tensor([3.0], dtype=torch.bfloat16), torch.tensor([4.0], dtype=torch.bfloat16, requires_grad=True)]
    result = compare_tensors(rows, [[torch.tensor(3.0, requires_grad=True)], [4.0]])
    assert (result.passed, result.base_dtype, result.base_norm) == (True, "bfloat16", 5)


def test_dicts_may_be_pairs_and_a_bad_value_is_a_named_row():
    model = torch.nn.Linear(2, 2)
    assert compare_tensor_dicts(model.named_parameters(), model.state_dict())
    values = {"note": "text", "meta": torch.ones(1, device="meta"), "x": [1.0]}
    result = compare_tensor_dicts(values, values)
    assert [problem.name for problem in result.problems] == ["note", "meta"]
    for bad in (model, model.parameters(), [("x", 1), ("x", 2)]):
        with pytest.raises(InputError, match=r"^base "):
            compare_tensor_dicts(bad, {})
