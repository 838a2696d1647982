"""A sampled tensor against a whole one, or against another sample."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from compare_backend.accuracy.dumps.sampling import every, sample_stride, stride_of
from compare_backend.accuracy.tensors import BLOCK, as_tensor
from tests.accuracy.reports import column, compared, noise, results


@given(st.integers(2, 10**10), st.integers(1, 10**6))
def test_a_samples_length_tells_its_stride(elements, limit):
    stride = sample_stride(elements, limit)
    assert stride_of(elements, len(range(0, elements, stride))) == stride


@given(st.integers(1, 5 * BLOCK), st.integers(1, 7))
def test_every_nth_element_comes_in_full_blocks(size, stride):
    blocks = list(every(stride, as_tensor(np.arange(size))).blocks())
    assert np.array_equal(np.concatenate(blocks), np.arange(0, size, stride))
    assert all(len(block) == BLOCK for block in blocks[:-1])


def run(folder, stride, **tensors):
    folder.mkdir()
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items() if stride > 1}
    kept = {name: t.flatten()[::stride].clone() if stride > 1 else t.clone() for name, t in tensors.items()}
    save_file(kept, folder / "activations.safetensors", {"sampled": json.dumps(shapes)})
    return folder


@pytest.mark.parametrize("strides", [(1, 7), (7, 1), (3, 7)])
def test_what_both_sides_kept_is_compared(tmp_path, strides):
    x = noise(200, 128)
    base, new = (
        run(tmp_path / "a", strides[0], right=x, wrong=x),
        run(tmp_path / "b", strides[1], right=x, wrong=1.5 * x),
    )
    report = compared(base, new, golden=run(tmp_path / "golden", 1, right=x.double()))
    assert results(report) == {"right": "pass", "wrong": "FAIL"}
    assert column(report, "Relative Error") == pytest.approx({"right": 0, "wrong": 0.5})
    assert (column(report, "Compared By")["right"], column(report, "Three-Way")["right"]) == ("sample", "pass")


def test_two_samples_that_barely_meet_are_not_compared(tmp_path):
    x = noise(200, 128)
    assert results(compared(run(tmp_path / "a", 31, x=x), run(tmp_path / "b", 37, x=x))) == {"x": "not compared"}
