import json
import shutil

import pytest

from compare_interface import compare
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.models import run_of

FITS = [("", "Net"), ("a", "Block"), ("a.fc", "Linear"), ("b", "Block"), ("b.fc", "Linear")]


def names_with(tmp_path, listed):
    for side, duration in (("base", 100), ("new", 200)):
        run_of(
            ("Net", 0, ("Block", 0, ("Linear", 100)), ("Block", 0, ("Linear", duration))),
            tmp_path / side / "trace.json",
        )
    (tmp_path / "new/modules.json").write_text(json.dumps([{"name": name, "class": kind} for name, kind in listed]))
    result = compare(tmp_path / "base", tmp_path / "new")
    return [finding.name for finding in result.findings], any("does not fit" in text for text in result.warnings)


@pytest.mark.parametrize("listed", [FITS, [*FITS, ("unused", "Linear")]])
def test_a_list_that_fits_lends_its_names(tmp_path, listed):
    assert names_with(tmp_path, listed) == (["b.fc"], False)


@pytest.mark.parametrize(
    "listed", [FITS[:-1], [*FITS[:3], ("a.extra", "Linear"), *FITS[3:]], [("", "ResNet"), ("conv", "Conv2d")]]
)
def test_a_list_of_another_model_lends_none_and_says_so(tmp_path, listed):
    assert names_with(tmp_path, listed) == (["Linear_1"], True)


def test_a_trace_that_shows_only_the_compilers_wrapper_fits_its_list(tmp_path):
    run_of(("OptimizedModule", 5), tmp_path / "trace.json")
    listed = [{"name": None, "class": "OptimizedModule"}, {"name": "", "class": "Sequential"}]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    assert not any("does not fit" in warning for warning in compare(tmp_path, tmp_path).warnings)


@needs_captures
def test_the_list_of_a_model_with_one_more_layer_does_not_fit(tmp_path):
    shutil.copy(SAMPLES / "gpt/base/rank0.pt.trace.json.gz", tmp_path)
    shutil.copy(CAPTURES / "h200/gpt/inserted/modules.json", tmp_path)
    result = compare(tmp_path, tmp_path, disable_details=True)
    assert any("does not fit" in warning for warning in result.warnings)
    assert result.tables["ModuleCompareStatistic"]["Dotted Name"].isna().all()
