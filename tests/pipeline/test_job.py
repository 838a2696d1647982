"""Which capture is which rank, and what happens to those without a partner."""

import gzip
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from compare_backend.parsers.folders.capture_names import rank_in_name
from compare_backend.parsers.source import Source
from compare_interface import InputError, compare
from tests.pipeline.ranks import by_rank, found, job, rank_trace, warned


@pytest.fixture
def base(tmp_path):
    return job(tmp_path / "base", range(3))


def dump(folder, ranks, wrong=None):
    for rank in ranks:
        (folder / f"rank{rank}").mkdir(parents=True, exist_ok=True)
        values = np.arange(8, dtype=np.float32) + rank * 100 + (50 if rank == wrong else 0)
        save_file({"out": values}, folder / f"rank{rank}" / "values.safetensors")
    return folder


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("rank-12.json.gz", 12),
        ("rank3/rank0.pt.trace.json.gz", 3),
        ("worker-1/rank9.json", 9),
        ("lora_rank16_rank2.json", 2),
        ("worker4.1700000000000.pt.trace.json", 4),
        ("worker-3_4711.1700000000000000000.pt.trace.json", None),
        ("worker_4711_20240101120000123_ascend_pt/trace_view.json", None),
        ("host/ascend_pytorch_profiler_6.db", 6),
        ("msmonitor_4711_20240101120000123_5.db", 5),
    ],
)
def test_rank_in_a_name(tmp_path, name, rank):
    assert rank_in_name(Source(tmp_path / name), tmp_path) == rank


@pytest.mark.parametrize("place", ["head", "tail", "gzip tail"])
def test_the_recorded_rank_wins_over_the_name(base, tmp_path, place):
    for rank in range(3):
        path = rank_trace(tmp_path / "cmp" / f"rank{2 - rank}.json", rank, mlp=30 if rank == 0 else 20)
        if "tail" in place:
            trace = json.loads(path.read_text())
            trace["distributedInfo"] = trace.pop("distributedInfo")
            text = json.dumps(trace).encode()
            path.write_bytes(gzip.compress(text) if "gzip" in place else text)
    assert found(compare(base, tmp_path / "cmp", jobs=1)) == {(0, "Mlp_0", "slower")}


def test_names_tell_ranks_that_all_record_zero_even_beside_a_damaged_one(base, tmp_path):
    rank_trace(tmp_path / "cmp/rank0.json", 0)
    rank_trace(tmp_path / "cmp/rank1.json", 0, mlp=30)
    (tmp_path / "cmp/rank2.json").write_text("")
    result = compare(base, tmp_path / "cmp", jobs=1)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "regressed", 2: "inconclusive"}
    assert warned(result, "every capture records rank 0")


@pytest.mark.parametrize(
    "stamps", [("1700000099900", "1700000100100"), ("20241231235959900", "20250101000000100")], ids=["epoch", "date"]
)
def test_processes_of_one_job_are_numbered_by_name(tmp_path, stamps):
    rank_trace(tmp_path / f"cmp/host_99.{stamps[0]}.pt.trace.json")
    rank_trace(tmp_path / f"cmp/host_100.{stamps[1]}.pt.trace.json", mlp=30)
    result = compare(job(tmp_path / "base", range(2)), tmp_path / "cmp", jobs=1)
    assert found(result) == {(1, "Mlp_0", "slower")}
    assert warned(result, "record no rank")


@pytest.mark.parametrize(
    "names", [("a.json", "b.json"), ("host_1.1700000000000.json", "host_2.1700000900000.json")], ids=["plain", "late"]
)
@pytest.mark.parametrize("rank", [None, 0])
def test_captures_that_are_not_ranks_are_refused(base, tmp_path, names, rank):
    for name in names:
        rank_trace(tmp_path / "cmp" / name, rank)
    with pytest.raises(InputError, match=f"2 captures that are not different ranks .{names[0]}, {names[1]}"):
        compare(base, tmp_path / "cmp")


def test_the_last_of_several_captures_is_used(base, tmp_path):
    for rank in range(3):
        rank_trace(tmp_path / f"cmp/z_{rank}.1700000000000.json", rank, attention=99)
        rank_trace(tmp_path / f"cmp/a_{rank}.1700000500000.json", rank)
    result = compare(base, tmp_path / "cmp", jobs=1)
    assert result.verdict == "unchanged"
    assert len(result.warnings) == 1
    assert warned(result, "left out", *(f"z_{rank}.1700000000000.json" for rank in range(3)))


@pytest.mark.parametrize("side", ["base", "comparison"])
def test_a_missing_rank_is_listed_and_fails_the_gate(base, tmp_path, side):
    smaller = job(tmp_path / "smaller", [0, 2])
    result = compare(*((smaller, base) if side == "base" else (base, smaller)), jobs=1, fail_on="slower")
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "inconclusive", 2: "unchanged"}
    assert by_rank(result, "Role") == {1: f"missing from the {side}"}
    assert warned(result, f"the {side} is missing rank 1")
    assert warned(result, "world sizes may differ")
    assert result.failed_gates == ["slower"]


def test_a_whole_unchanged_job_passes_the_gate(base):
    result = compare(base, base, jobs=1, fail_on="slower")
    assert (result.verdict, result.warnings, result.failed_gates) == ("unchanged", [], [])


def test_recorded_world_sizes(tmp_path):
    of_four, of_eight = (job(tmp_path / str(size), range(2), every={"world_size": size}) for size in (4, 8))
    assert warned(compare(of_four, of_eight, jobs=1), "world size: 4 against 8")
    sampled = compare(of_eight, of_eight, jobs=1, fail_on="slower")
    assert warned(sampled, "only 2 of the job's 8 ranks")
    assert not sampled.failed_gates


def test_jobs_without_a_common_rank_are_refused(base, tmp_path):
    with pytest.raises(InputError, match=r"no rank is in both runs.*ranks 0, 1, 2.*ranks 4, 5"):
        compare(base, job(tmp_path / "cmp", [4, 5]))


def test_rank_picks_one(base, tmp_path):
    comparison = job(tmp_path / "cmp", [1, 2], rank2={"mlp": 30})
    assert not compare(base, comparison, rank=1, fail_on="slower").failed_gates
    result = compare(base, comparison, rank=2)
    assert [finding.name for finding in result.findings] == ["Mlp_0"]
    assert "Ranks" not in result.tables
    with pytest.raises(InputError, match="cmp: there is no rank 0; it holds ranks 1, 2"):
        compare(base, comparison, rank=0)


def test_a_single_run_meets_its_own_rank_of_a_job(tmp_path):
    base = job(tmp_path / "base", range(3), rank2={"mlp": 30})
    single = rank_trace(tmp_path / "trace.json", 2, mlp=30)
    result = compare(base, single)
    assert by_rank(result, "Verdict") == {0: "inconclusive", 1: "inconclusive", 2: "unchanged"}
    assert compare(base, single, rank=0).verdict == "regressed"
    assert compare(single, single, rank=2).verdict == "unchanged"
    with pytest.raises(InputError, match="there is no rank 1; it holds rank 2"):
        compare(single, single, rank=1)


@pytest.mark.parametrize("damage", [lambda text: text[: len(text) // 2], lambda text: ""], ids=["cut", "empty"])
def test_an_unreadable_rank_warns_and_fails_the_gate_but_loses_no_other(base, tmp_path, damage):
    comparison = job(tmp_path / "cmp", range(3), rank2={"mlp": 10})
    broken = comparison / "rank1.json"
    broken.write_text(damage(broken.read_text()))
    result = compare(base, comparison, jobs=1, fail_on="slower")
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "inconclusive", 2: "improved"}
    assert warned(result, "rank 1: could not be read", str(broken))
    assert result.failed_gates == ["slower"]


def test_a_damaged_capture_without_a_rank_in_its_name_loses_no_other(tmp_path):
    rank_trace(tmp_path / "cmp/a.pt.trace.json", 0)
    (tmp_path / "cmp/b.pt.trace.json").write_text("")
    result = compare(job(tmp_path / "base", range(2)), tmp_path / "cmp", fail_on="slower")
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "inconclusive"}
    assert warned(result, "left out", "b.pt.trace.json")
    assert result.failed_gates == ["slower"]


def test_a_job_without_a_readable_rank_is_refused(base, tmp_path):
    for path in job(tmp_path / "cmp", range(3)).iterdir():
        path.write_text(path.read_text()[:-200])
    with pytest.raises(InputError, match=r"no rank could be compared.*rank0\.json"):
        compare(base, tmp_path / "cmp", jobs=1)


def test_tensor_dumps_pair_by_rank(tmp_path):
    result = compare(dump(tmp_path / "a", range(3)), dump(tmp_path / "b", range(3), wrong=1), jobs=1)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "regressed", 2: "unchanged"}
    assert {finding.rank for finding in result.findings} == {1}
    assert by_rank(compare(tmp_path / "a", tmp_path / "b/rank2"), "Verdict")[2] == "unchanged"


@pytest.mark.parametrize("traced", [[0], [0, 1], [0, 1, 2]])
def test_dumps_kept_elsewhere_are_compared_on_ranks_without_a_trace_too(tmp_path, traced):
    traces = job(tmp_path / "traces", traced)
    dumps = {"base_tensors": dump(tmp_path / "a", range(3)), "comparison_tensors": dump(tmp_path / "b", range(3), 2)}
    result = compare(traces, traces, jobs=1, fail_on="slower,accuracy", **dumps)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "unchanged", 2: "regressed"}
    assert result.failed_gates == ["accuracy"]


@pytest.mark.parametrize(("lost", "role"), [("*.json", "timing"), ("*.safetensors", "accuracy")])
def test_a_rank_that_lost_half_its_recording_fails_the_gate(tmp_path, lost, role):
    base = dump(tmp_path / "base", range(3))
    for rank in range(3):
        rank_trace(base / f"rank{rank}/trace.json", rank)
    comparison = shutil.copytree(base, tmp_path / "cmp")
    next((comparison / "rank1").glob(lost)).unlink()
    result = compare(base, comparison, jobs=1, fail_on="slower,accuracy")
    assert by_rank(result, "Role") == {1: f"{role} not compared"}
    assert result.failed_gates == ["slower", "accuracy"]


def test_tensors_stay_with_the_trace_in_their_folder(tmp_path):
    base = dump(tmp_path / "base", range(2))
    for rank in range(2):
        rank_trace(base / f"rank{rank}/trace.json", rank)
        shutil.copytree(base / f"rank{rank}", tmp_path / f"cmp/rank{1 - rank}")
    assert not compare(base, tmp_path / "cmp", jobs=1, fail_on="accuracy").failed_gates


def test_golden_tensors_must_cover_every_rank(tmp_path):
    base = dump(tmp_path / "a", range(3))
    assert compare(base, base, jobs=1, golden_tensors=base).verdict == "unchanged"
    with pytest.raises(InputError, match="golden: has no tensors for rank 2"):
        compare(base, base, jobs=1, golden_tensors=dump(tmp_path / "golden", range(2)))
