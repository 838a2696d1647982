"""Synthetic files in the shapes that users have reported, through the whole command."""

from pathlib import Path

import pytest
import torch

from compare_interface import compare
from compare_interface.cli import main
from tests.accuracy.reports import counts, saved

REPORTED = Path(__file__).with_name("reported")


@pytest.mark.parametrize(
    ("base", "comparison", "expected", "first", "note"),
    [
        ("values.npy", "saved_on_npu.pt", (1, 0), None, ""),
        ("values.npy", "saved_on_npu_older.pt", (1, 0), None, ""),
        ("one_rare_dtype.pt", "one_rare_dtype.pt", (1, 0), None, "float8_e8m0fnu"),
        ("longdouble_a.npy", "longdouble_b.npy", (1, 1), "longdouble_b", "long double"),
        ("checkpoint_args/base.pt", "checkpoint_args/new.pt", (3, 1), "model.layers.1.weight", "argparse.Namespace"),
        ("compiled_prefix/base.pt", "compiled_prefix/new.pt", (3, 1), "_orig_mod.layers.1.weight", "prefix"),
        ("first_divergence/base.pt", "first_divergence/new.pt", (12, 10), "model.layers.2.mlp.down_proj", ""),
        ("batch_axis/base.pt", "batch_axis/new.pt", (1, 0), None, "leading axes of 1"),
        ("bf16_saved_as_f32/base.pt", "bf16_saved_as_f32/new.pt", (1, 0), None, "bfloat16"),
        ("padding_rows/base.pt", "padding_rows/new.pt", (2, 0), None, "padding"),
        ("msprobe_mindspore/base", "msprobe_mindspore/new", (5, 3), "Mint.add.0", "statistics"),
    ],
)
def test_a_reported_file_gets_its_known_answer(base, comparison, expected, first, note):
    result = compare(REPORTED / base, REPORTED / comparison)
    assert counts(result) == expected
    assert result.verdict == ("regressed" if first else "unchanged")
    assert next((finding.name for finding in result.findings), None) == first
    assert note in "".join(result.warnings) if note else not result.warnings


def test_two_runs_of_nan_are_inconclusive_and_a_gate_on_them_is_an_error(tmp_path, capsys):
    path = str(saved(tmp_path / "in/x.pt", {"ids": torch.arange(3), "logits": torch.full((3,), torch.nan)}))
    assert compare(path, path).verdict == "inconclusive"
    assert main([path, path, "--fail_on", "accuracy", "-o", str(tmp_path / "out")]) == 2
    assert "nothing finite on either side" in capsys.readouterr().err
