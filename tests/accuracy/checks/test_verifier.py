"""The six modes of the element-wise verifier."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.accuracy.options import VERIFY_MODES, AccuracyOptions
from compare_backend.accuracy.tensors import BLOCK
from compare_backend.model.errors import InputError
from compare_interface.checks import compare_logits, compare_tensors, verify, verify_three_way
from tests.captures import SHARED, needs_captures

NAN, INF = math.nan, math.inf


@needs_captures
def test_every_reference_vector_gives_the_right_verdict():
    cases = json.loads((SHARED / "reference" / "verifier_vectors.json").read_bytes())
    verdicts = {}
    for case in cases:
        entry = case["params"].pop("entry")
        sides = [[float(value) for value in case[side]] for side in ("output", "golden")]
        if entry == "vector":
            sides = [np.array(side, np.float32) for side in sides]
        else:
            sides = [int(side[0]) if entry == "int64" else side[0] for side in sides]
        verdicts[case["id"]] = "pass" if verify(*sides, case["mode"], case["stride"], **case["params"]) else "fail"
    assert len(cases) == 117
    assert verdicts == {case["id"]: case["right_verdict"] for case in cases}


@pytest.mark.parametrize("pair", [(NAN, 1), (1, NAN), (INF, 1), (1, INF), (-INF, INF), (NAN, INF)])
def test_an_unmatched_nan_or_inf_fails_every_check(pair):
    output, golden = (np.array([[1, 2], [value, value]], np.float32) for value in pair)
    for mode in VERIFY_MODES:
        result = verify(output, golden, mode)
        assert (result.passed, result.unmatched_non_finite, result.worst_index) == (False, 2, (1, 0))
    result = compare_tensors(golden, output)
    assert (result.passed, result.unmatched_non_finite, result.first_unmatched) == (False, 2, (1, 0))
    assert not compare_logits(golden, output)
    assert "candidate has 2 unmatched NaN or Inf, first at [1, 0]" in verify_three_way(golden, golden, output).reason
    assert not verify_three_way(golden, output, golden)


@pytest.mark.parametrize("mode", VERIFY_MODES)
def test_paired_nans_and_equal_infinities_match(mode):
    result = verify([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], mode)
    assert (result.passed, result.skipped) == (True, 4)


def test_nothing_is_cast_to_float32():
    assert not verify(np.array([16777217]), np.array([16777216]), "exact")
    assert not verify(np.array([1 + 2**-30]), np.array([1.0]), "exact")
    assert not verify([2.0**64], [-(2.0**70)], "integer")
    for mode in ("abs", "exact", "integer"):
        assert verify(np.array([2**62 + 1]), np.array([2**62]), mode).max_difference == 1
        assert not verify(np.array([2**62 + 1]), np.array([2**62]), mode)
    assert verify(np.array([2**64 - 1], np.uint64), np.array([-1]), "exact").max_difference == 2.0**64
    assert verify([True, False], [True, True], "exact").failures == 1


def test_equal_empty_shapes_pass_and_say_so():
    empty = np.zeros((0, 3))
    for result in (verify(empty, empty), compare_tensors(empty, empty), verify_three_way(empty, empty, empty)):
        assert (result.passed, result.reason) == (True, "empty")
    assert not verify(empty, np.zeros((3, 0)))


def test_shapes_never_broadcast():
    one, square = np.ones(1), np.ones((4, 4))
    for result in (verify(one, square), compare_tensors(one, square), verify_three_way(square, square, one)):
        assert not result.passed
        assert "[1]" in result.reason and "[4, 4]" in result.reason


def test_a_scalar_meets_both_rules_and_a_0d_tensor_is_a_vector():
    assert not verify(1 + 2**-14, 1.0, "exact")
    assert not verify(2**-15, 2**-14, "mere_mare")
    assert not verify(1.25, 1.0, abs_tol=0.25)
    assert verify(torch.tensor(1.25), torch.tensor(1.0), abs_tol=0.25)
    assert not verify(3, 4, abs_tol=5)


@pytest.mark.parametrize(
    "bad", [{"stride": 0}, {"stride": 1.5}, {"abs_tol": NAN}, {"rel_tol": -1}, {"mode": "close"}, {"mode": None}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        verify([1.0], [1.0], **bad)


@pytest.mark.parametrize("bad", [{"cosine_threshold": 2}, {"max_relative_error": -1}, {"tensor_name_map": {"a": 1}}])
def test_bad_options_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        AccuracyOptions(**bad)


@pytest.mark.parametrize("value", ["text", [[1], [1, 2]], None, {"a": 1}])
def test_what_is_not_a_tensor_is_refused(value):
    with pytest.raises(InputError, match="tensor"):
        verify(value, [1.0])


def test_the_modes_quirks_are_kept_and_shown():
    truncated = verify([2.75], [2.0], "integer")
    assert (truncated.passed, truncated.max_difference) == (True, 0.75)
    assert verify([-1e-5], [1e-5])
    golden = np.full(8, 1 - 2**-14)
    lone = verify(golden + np.eye(8)[0] * 2**-12, golden, "mere_mare")
    assert (lone.passed, lone.skipped, lone.figures) == (False, 7, {"mere": 2**-12, "mare": 2**-12})
    assert not verify([1.0], [1.0], "rel", rel_tol=0)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [("float32", -13), ("float16", -10), ("bfloat16", -7), ("float8_e4m3fn", -3), ("float8_e5m2", -2)],
)
def test_the_mere_threshold_follows_the_coarser_dtype(dtype, exponent):
    golden = torch.linspace(1, 2, 100, dtype=torch.float64)
    output = golden.to(getattr(torch, dtype))
    result = verify(output, golden, "mere_mare")
    assert (result.passed, result.tolerances["mere_threshold"]) == (True, 2.0**exponent)
    assert not verify(output, golden * (1 + 4 * 2.0**exponent), "mere_mare")
    assert verify(output, output.float().numpy().astype(getattr(ml_dtypes, dtype, dtype)), "exact")


def test_the_report_names_the_case_the_figures_and_the_worst_element():
    assert str(verify([[1.0, 2.5], [3.0, 4.25]], [[1.0, 2.0], [3.0, 4.0]], abs_tol=0.3, name="gemm")).splitlines() == [
        "FAIL gemm (abs, abs_tol 0.3): 1 of 4 elements are out of tolerance",
        "  checked 4, equal 2, beyond the limit 1",
        "  max difference 0.5, worst element at [0, 1]",
        "  output: 1 2.5 3 4.25",
        "  golden: 1 2 3 4",
    ]


@given(st.integers(1, 2 * BLOCK), st.integers(0, 40))
def test_a_stride_reads_exactly_its_multiples_across_blocks(stride, multiple):
    golden = np.arange(3 * BLOCK + 5, dtype=np.float32)
    position = multiple % math.ceil(len(golden) / stride) * stride
    output = golden + 1
    output[::stride] = golden[::stride]
    output[position] += 1
    result = verify(output, golden, stride=stride)
    assert (result.failures, result.worst_index, result.count) == (1, (position,), len(golden[::stride]))
    assert result.first_golden == tuple(golden[::stride][:10])


def test_torch_views_and_tensors_with_gradients_are_read_as_they_appear():
    matrix = torch.arange(6.0, requires_grad=True).reshape(2, 3)
    assert verify(matrix.T, [[0, 3], [1, 4], [2, 5]], "exact")
    assert verify(matrix.reshape(-1)[::2].bfloat16(), [0, 2, 4], "exact")
    assert verify(torch.tensor([1 + 2j]).conj(), np.array([1 - 2j]), "exact")
    assert verify(torch.eye(2).to_sparse(), np.eye(2), "exact")
