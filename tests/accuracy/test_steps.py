"""Dumps that are split by step."""

import pytest

from compare_interface import compare
from tests.accuracy.dumps.test_msprobe import write_dump
from tests.accuracy.reports import compared, counts, origins, said


def dump(root, steps, wrong=(), leaves=("proc7",)):
    for step in steps:
        for leaf in leaves:
            scale = 2 if (step, leaf) in wrong else 1
            write_dump(root / f"step{step}" / leaf, "statistics", lambda x, scale=scale: scale * x)
    return root


def test_every_shared_step_is_compared_and_the_first_that_fails_is_named(tmp_path):
    base = dump(tmp_path / "base", [0, 1, 2, 10])
    report = compared(
        base, dump(tmp_path / "new", [1, 2, 10, 11], wrong=[(2, "proc9"), (10, "proc9")], leaves=["proc9"])
    )
    assert (report.compared, len(report.failures), origins(report)) == (3 * 8, 2 * 5, ["mlp.act"])
    assert "step 2 is the first that fails, then step 10" in said(report)
    assert "only the base has step 0 and only the comparison has step 11" in said(report)


@pytest.mark.parametrize("leaves", [["rank0"], ["rank0", "rank1"]])
def test_a_later_step_of_a_rank_fails_the_command_unless_another_is_chosen(tmp_path, leaves):
    base, new = dump(tmp_path / "base", [0, 1], (), leaves), dump(tmp_path / "new", [0, 1], [(1, leaves[-1])], leaves)
    result = compare(base, new, jobs=1)
    assert (result.verdict, counts(result)[0]) == ("regressed", 16 * len(leaves))
    assert "step 1 is the first that fails" in result.to_json(tmp_path / "report.json").read_text().lower()
    assert not any("not compared" in warning for warning in result.warnings)
    assert compare(base, new, base_step=0, comparison_step=0, jobs=1).verdict == "unchanged"
    assert compare(base / "step0" / leaves[-1], new / "step0" / leaves[-1]).verdict == "unchanged"


def test_one_steps_folder_meets_the_same_step_of_the_other_side(tmp_path):
    base, new = dump(tmp_path / "base", [0, 1], [(1, "proc7")]), dump(tmp_path / "new", [1], [(1, "proc7")])
    report = compared(base, new / "step1")
    assert (report.compared, report.failures) == (8, [])
    assert f"only {base / 'step1'} was used" in said(report)
