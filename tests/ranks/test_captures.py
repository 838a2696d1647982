"""Jobs of real captures."""

import csv
import json
import pickle
import shutil

import openpyxl
import pytest

from compare_backend.beans.kernel_classes import Keywords
from compare_backend.pipeline.one_rank import RankTask, compare_rank
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import find_job
from compare_interface import compare
from tests.captures import CAPTURES, needs_captures
from tests.ranks.jobs import GPT, by_rank, found, with_rank

ONLY_RANK_5 = dict.fromkeys(range(8), "unchanged") | {5: "regressed"}


def samples():
    for rank in range(8):
        yield "base", rank, "base"
        yield "cmp", rank, "candidate" if rank == 5 else "base"


def test_eight_run_folders_with_one_candidate(tmp_path):
    for side, rank, sample in samples():
        shutil.copytree(GPT / sample, tmp_path / side / f"rank{rank}")
    result = compare(tmp_path / "base", tmp_path / "cmp", disable_details=True)
    result.to_json(tmp_path / "out.json")

    assert found(result) == {
        (5, "blocks.2.attn", "slower"),
        (5, "blocks.1.mlp", "slower"),
        (5, "blocks.3.mlp.act", "faster"),
    }
    assert by_rank(result, "Verdict") == ONLY_RANK_5
    assert by_rank(result, "Role") == {5: "error origin; causes the delay"}
    alone = compare(GPT / "base", GPT / "candidate", disable_details=True).tables
    assert list(result.tables) == ["Ranks", *alone]
    assert all(result.tables[name].equals(table) for name, table in alone.items())
    assert [finding["rank"] for finding in json.loads((tmp_path / "out.json").read_text())["findings"]] == [5, 5, 5]
    book = openpyxl.load_workbook(result.to_excel(tmp_path / "out.xlsx"))
    assert len(book["Ranks"]._charts) == 1
    assert any("those of rank 5" in str(cell) for row in book["Summary"].values for cell in row)


@pytest.mark.parametrize("recorded", [True, False])
def test_eight_trace_files_with_one_candidate(tmp_path, recorded):
    for side, rank, sample in samples():
        name = f"host{7 - rank}" if recorded else f"rank{rank}"
        with_rank(sample, tmp_path / side / f"{name}.pt.trace.json.gz", rank if recorded else None)
    result = compare(tmp_path / "base", tmp_path / "cmp", disable_details=True)
    assert found(result) == {(5, "Attention_2", "slower"), (5, "MLP_1", "slower"), (5, "Activation_3", "faster")}
    assert by_rank(result, "Verdict") == ONLY_RANK_5


def test_a_rank_is_reduced_to_a_few_kilobytes():
    runs = tuple(find_job(GPT / sample, None).runs[0] for sample in ("base", "candidate"))
    task = RankTask(runs, None, Options(), Keywords())
    outcome = compare_rank(task, with_sheets=False)
    assert len(outcome.findings) == 3
    assert len(pickle.dumps((task, outcome))) < 10_000


@needs_captures
@pytest.mark.parametrize("form", ["text", "db"])
def test_ascend_pairs_give_two_ranks(form):
    base, comparison = (CAPTURES / f"ascend/alexnet-{chip}/{form}-level1" for chip in ("910a", "910b"))
    result = compare(base, comparison, jobs=1, disable_details=True)
    assert by_rank(result, "Verdict").keys() == {0, 1}
    assert "inconclusive" not in by_rank(result, "Verdict").values()
    if form == "text":
        for rank in range(2):
            with next(comparison.glob(f"rank{rank}*/*/step_trace_time.csv")).open() as file:
                vendor = float(next(csv.DictReader(file))["Communication(Not Overlapped)"]) / 1000
            assert by_rank(result, "Comparison Exposed Communication(ms)")[rank] == pytest.approx(vendor, rel=0.01)


@needs_captures
def test_two_kineto_ranks_against_themselves():
    folder = CAPTURES / "kineto/two_ranks"
    result = compare(folder, folder, jobs=1, disable_details=True)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "unchanged"}
    assert by_rank(result, "Diff Step Time(ms)") == {0: 0, 1: 0}
    assert len(set(by_rank(result, "Base Compute(ms)").values())) == 2
    assert not result.findings
