"""`--ignore` accepts a tensor or a module's error, and what merely follows from it."""

import pytest
import torch
from torch import nn

from compare_interface import compare
from tests.accuracy.recording import write_run
from tests.accuracy.reports import column, compared, compared_files, noise, origins, results, said, saved


def run(folder, **scales):
    torch.manual_seed(0)
    model = nn.Sequential()
    for name in ("first", "second", "third", "last"):
        model.add_module(name, nn.Linear(8, 8, bias=False))
        model[-1].register_forward_hook(lambda _module, _args, output, name=name: output * scales.get(name, 1))
    return write_run(folder, model, lambda: model(noise(4, 8)).square().sum().backward())


def test_an_accepted_origin_takes_what_it_causes_with_it(tmp_path):
    base, new = run(tmp_path / "base"), run(tmp_path / "new", second=1.01)
    report = compared(base, new, ignore=("sec*",))
    assert (report.failures, origins(report)) == ([], [])
    assert [results(report)[name] for name in ("last", "first.weight")] == ["ignored", "ignored"]
    assert column(report, "Relative Error")["last"] == pytest.approx(0.01, rel=1e-3)
    assert "can hide a smaller fault" in said(report)
    assert compare(base, new, ignore="second").verdict == "unchanged"


@pytest.mark.parametrize(("ignored", "left"), [("first", "third"), ("third", "first")])
def test_another_origin_stands(tmp_path, ignored, left):
    report = compared(run(tmp_path / "base"), run(tmp_path / "new", first=1.01, third=2), ignore=(ignored,))
    assert (origins(report), results(report)["last"], results(report)["second.weight"]) == ([left], "FAIL", "FAIL")


def test_ignoring_a_module_that_only_inherits_accepts_nothing_else(tmp_path):
    report = compared(run(tmp_path / "base"), run(tmp_path / "new", first=2), ignore=("second",))
    assert (origins(report), results(report)["third"]) == (["first"], "FAIL")


def test_an_ignored_tensor_may_fail_or_be_missing_and_an_idle_pattern_is_said(tmp_path):
    base = {"rng": {"state": noise(2)}, "gone": noise(2), "rng2": noise(2), "x": noise(2)}
    new = {"rng": {"state": -noise(2)}, "rng2": -noise(2), "x": noise(2)}
    report = compared_files(tmp_path, base, new, ignore=("rng", "gone", "typo"))
    assert results(report) == {"rng.state": "ignored", "gone": "ignored", "rng2": "FAIL", "x": "pass"}
    assert (report.compared, report.missing) == (2, 0)
    assert [line for line in said(report).splitlines() if "matches no" in line] == [
        "--ignore: 'typo' matches no tensor"
    ]


def test_ignoring_everything_is_no_pass(tmp_path):
    path = saved(tmp_path / "x.pt", {"x": noise(2)})
    assert compare(path, path, ignore="*").verdict == "inconclusive"
