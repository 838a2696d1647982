"""Jobs of real captures."""

import csv
import gzip
import json
import pickle
import shutil
from itertools import product

import openpyxl
import pytest

from compare_backend.beans.kernel_classes import Keywords
from compare_backend.pipeline.one_rank import RankTask, judge_rank, reduce_rank
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import find_job
from compare_backend.pipeline.sides import SideFiles
from compare_interface import compare
from tests.captures import CAPTURES, needs_captures
from tests.pipeline.ranks import GPT, by_rank, found, rank_trace, warned

ONLY_RANK_1 = {0: "unchanged", 1: "regressed"}
SAMPLES = [("base", 0, "base"), ("base", 1, "base"), ("cmp", 0, "base"), ("cmp", 1, "candidate")]


def test_run_folders_with_one_candidate(tmp_path):
    for side, rank, sample in SAMPLES:
        shutil.copytree(GPT / sample, tmp_path / side / f"rank{rank}")
    result = compare(tmp_path / "base", tmp_path / "cmp", jobs=1, disable_details=True)
    result.to_json(tmp_path / "out.json")

    assert found(result) == {
        (1, "blocks.2.attn", "slower"),
        (1, "blocks.1.mlp", "slower"),
        (1, "blocks.3.mlp.act", "faster"),
    }
    assert by_rank(result, "Verdict") == ONLY_RANK_1
    assert by_rank(result, "Role") == {1: "error origin; causes the delay"}
    assert [finding["rank"] for finding in json.loads((tmp_path / "out.json").read_text())["findings"]] == [1, 1, 1]


@pytest.mark.parametrize("recorded", [True, False])
def test_eight_trace_files_with_one_slow_rank_have_its_sheets(tmp_path, recorded):
    def write(side, rank, **changed):
        name = f"host{7 - rank}" if recorded else f"rank{rank}"
        return rank_trace(tmp_path / side / f"{name}.pt.trace.json", rank if recorded else None, **changed)

    pairs = [(write("base", rank), write("cmp", rank, mlp=30 if rank == 5 else 20)) for rank in range(8)]
    result = compare(tmp_path / "base", tmp_path / "cmp", jobs=1)
    assert found(result) == {(5, "Mlp_0", "slower")}
    assert by_rank(result, "Verdict") == dict.fromkeys(range(8), "unchanged") | {5: "regressed"}
    alone = compare(*pairs[5]).tables
    assert list(result.tables) == ["Ranks", *alone]
    assert [name for name, table in alone.items() if not result.tables[name].equals(table)] == ["CommunicationCompare"]
    book = openpyxl.load_workbook(result.to_excel(tmp_path / "out.xlsx"))
    assert len(book["Ranks"]._charts) == 1
    assert any("those of rank 5" in str(cell) for row in book["Summary"].values for cell in row)


def test_what_is_kept_of_a_rank_is_tens_of_kilobytes():
    sides = tuple(SideFiles(find_job(GPT / sample, None).runs[0]) for sample in ("base", "candidate"))
    task = RankTask(sides, None, Options(), Keywords())
    outcome = judge_rank(task, reduce_rank(task))
    assert len(outcome.findings) == 3
    assert len(pickle.dumps((task, outcome))) < 50_000  # half is the memory curve and its owners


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
        for side, folder in (("Base", base), ("Comparison", comparison)):
            for rank in range(2):
                (step,) = json.loads(next(folder.glob(f"rank{rank}*/*/communication.json")).read_text()).values()
                total = step["collective"]["Total Op Info"]
                times, links = total["Communication Time Info"], total["Communication Bandwidth Info"]["SDMA"]
                vendor = {
                    "Waiting(ms)": times["Wait Time(ms)"],
                    "Transfer(ms)": times["Transit Time(ms)"],
                    "Unattributed(ms)": times["Idle Time(ms)"],
                    "Bandwidth(GB/s)": links["Transit Size(MB)"] / links["Transit Time(ms)"],
                }
                ours = {header: by_rank(result, f"{side} {header}")[rank] for header in vendor}
                assert ours == pytest.approx(vendor, rel=1e-4, abs=1e-3)
                if rank == result._outcome.detailed_rank:
                    row = result.tables["CommunicationCompare"].iloc[0]
                    assert row[f"{side} Waiting(us)"] / 1000 == pytest.approx(vendor["Waiting(ms)"], rel=1e-4)


@needs_captures
def test_two_kineto_ranks_against_themselves():
    folder = CAPTURES / "kineto/two_ranks"
    result = compare(folder, folder, jobs=1, disable_details=True)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "unchanged"}
    assert by_rank(result, "Diff Step Time(ms)") == {0: 0, 1: 0}
    assert len(set(by_rank(result, "Base Compute(ms)").values())) == 2
    assert not result.findings
    assert warned(result, "only 2 of the job's 128 ranks")

    # These files hold a sample of their events, so only collectives that end together are the same one.
    def collectives(path):
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        return [event for event in events if event.get("cat") == "kernel" and event["name"].startswith("nccl")]

    pairs = [
        (one["dur"], other["dur"])
        for one, other in product(*map(collectives, sorted(folder.glob("*.gz"))))
        if one["name"] == other["name"] and abs(one["ts"] + one["dur"] - other["ts"] - other["dur"]) < 1000
    ]
    assert len(pairs) == 5
    per_step = {rank: sum(pair[rank] - min(pair) for pair in pairs) / 2 / 1000 for rank in range(2)}
    assert by_rank(result, "Base Waiting(ms)") == pytest.approx(per_step)
