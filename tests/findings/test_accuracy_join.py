"""Timing and accuracy of one module meet only where something names it."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from compare_interface import compare
from tests.captures import CAPTURES, needs_captures
from tests.models import run_of

MODULES = [{"name": "", "class": "Net"}, {"name": "first", "class": "Linear"}, {"name": "second", "class": "Linear"}]


def run_folder(folder, duration, error, modules=MODULES):
    run_of(("Net", 1000, ("Linear", 1000), ("Linear", duration)), folder / "rank0.pt.trace.json")
    if modules:
        (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "tensors").mkdir()
    values = np.linspace(1, 2, 64, dtype=np.float32)
    save_file({"first": values, "second": 2 * values}, folder / "tensors/inputs.safetensors")
    save_file({"first": 2 * values, "second": 3 * values * (1 + error)}, folder / "tensors/activations.safetensors")
    return folder


def described(result):
    return [(finding.name, finding.timing, finding.accuracy) for finding in result.findings]


def test_faster_but_wrong_is_a_regression_that_leaps_out(tmp_path):
    result = compare(run_folder(tmp_path / "a", 1000, 0), run_folder(tmp_path / "b", 400, 0.5))
    assert (result.verdict, described(result)) == ("regressed", [("second", "faster", "origin")])
    row = result.tables["TimingVsAccuracy"].set_index("Module").loc["second"]
    assert (row["Answer"], row["Diff(ms)"], row["Relative Error"]) == ("FASTER BUT WRONG", -0.6, pytest.approx(0.5))


def test_an_origin_is_a_finding_even_at_the_same_speed(tmp_path):
    result = compare(run_folder(tmp_path / "a", 1000, 0), run_folder(tmp_path / "b", 1000, 0.5))
    assert described(result) == [("second", "same", "origin")]


@pytest.mark.parametrize("listed", [(MODULES, None), (None, MODULES)])
def test_a_module_list_on_either_side_is_enough(tmp_path, listed):
    result = compare(run_folder(tmp_path / "a", 1000, 0, listed[0]), run_folder(tmp_path / "b", 2000, 0, listed[1]))
    assert described(result) == [("second", "slower", "ok")]


def test_without_a_module_list_both_halves_are_shown_apart(tmp_path):
    result = compare(run_folder(tmp_path / "a", 1000, 0, None), run_folder(tmp_path / "b", 2000, 0.5, None))
    assert described(result) == [("second", "unknown", "origin"), ("Linear_1", "slower", "unknown")]
    assert any("shown apart" in warning and "modules.json" in warning for warning in result.warnings)
    assert {"Linear_1", "second"} <= set(result.tables["TimingVsAccuracy"]["Module"])


def test_a_list_with_too_few_instances_names_none_of_them(tmp_path):
    short = [MODULES[0], MODULES[2]]
    result = compare(run_folder(tmp_path / "a", 1000, 0, short), run_folder(tmp_path / "b", 2000, 0, short))
    assert described(result) == [("Linear_1", "slower", "unknown")]


def test_tensors_on_one_side_are_no_accuracy_pass(tmp_path):
    base, comparison = run_folder(tmp_path / "a", 1000, 0), run_folder(tmp_path / "b", 1000, 0)
    shutil.rmtree(comparison / "tensors")
    result = compare(base, comparison)
    assert "only the base has tensors, so accuracy is not compared" in result.warnings
    assert set(result.tables["TimingVsAccuracy"]["Accuracy"]) == {"unknown"}


@needs_captures
def test_an_msprobe_dump_names_the_modules_by_class_and_call_order(tmp_path):
    dump = json.loads(next((CAPTURES / "msprobe/base_tensor").rglob("dump.json")).read_text())
    finished = [key.split(".")[1:-2] for key in dump["data"] if key.startswith("Module") and ".forward." in key]

    def module(path, class_name, slow):
        below = [parts for parts in finished if parts[:-1][: len(path)] == path and len(parts) - 1 > len(path)]
        direct = [
            parts for parts in below if not any(o[:-1] == parts[: len(o) - 1] and len(o) < len(parts) for o in below)
        ]
        duration = 900 if slow and path == ["blocks", "1", "mlp", "act"] else 100
        return (class_name, duration, *(module(parts[:-1], parts[-1], slow) for parts in direct))

    base, comparison = (run_of(module([], "Root", slow), tmp_path / f"{slow}.json") for slow in (False, True))
    dumps = {"base_tensors": CAPTURES / "msprobe/base_tensor", "comparison_tensors": CAPTURES / "msprobe/faulty_tensor"}
    assert described(compare(base, comparison, **dumps)) == [("blocks.1.mlp.act", "slower", "origin")]
