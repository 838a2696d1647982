"""Synthetic allocator snapshots as runs."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from compare_interface import InputError, analyze, compare
from tests.memory.inputs import MIB, Snapshot, rows_of, summary_of, trace_of, training
from tests.models import run_of


@pytest.fixture
def base(tmp_path):
    return training().write(tmp_path / "base.pickle")


@pytest.mark.parametrize(
    ("activations", "verdict"), [(50, "unchanged"), (60, "unchanged"), (80, "regressed"), (20, "improved")]
)
def test_the_peak_decides(tmp_path, base, activations, verdict):
    result = compare(base, training(activations).write(tmp_path / "new.pkl"), fail_on="memory:5%")
    assert (result.peak_memory.base_bytes, result.peak_memory.comparison_bytes) == (
        351 * MIB,
        (301 + activations) * MIB,
    )
    assert result.verdict == verdict
    assert bool(result.failed_gates) == (verdict == "regressed")


def test_lines_pair_though_they_and_their_folder_moved(tmp_path, base):
    result = compare(base, training(leak=10, folder="C:\\work", shift=3).write(tmp_path / "new.pkl"))
    assert {name: sizes for name, sizes in rows_of(result).items() if sizes[0] != sizes[1]} == {
        "train.py:33 in log": (0, 40)
    }
    assert (result.peak_memory.base_growth_bytes, result.peak_memory.comparison_growth_bytes) == (0, 10 * MIB)


def test_a_capped_history_is_worked_back_from_the_segments(tmp_path):
    result = analyze(training(leak=10).write(tmp_path / "run.pkl", last=7))
    assert result.peak_memory.base_bytes == 391 * MIB
    assert rows_of(result)["train.py:5 in build"] == (100, None)


def test_layers_are_not_steps(tmp_path):
    snapshot = Snapshot()
    snapshot.allocate(5, ("model.py", 8, "forward"))
    for _ in range(12):
        snapshot.allocate(20, ("model.py", 3, "forward"), ("model.py", 10, "forward"))
    assert analyze(snapshot.write(tmp_path / "run.pkl")).peak_memory.base_growth_bytes is None


def test_running_out_is_explained_and_is_no_gain(tmp_path, base):
    snapshot = training(steps=0)
    snapshot.run_out(700, free=30)
    result = compare(base, snapshot.write(tmp_path / "oom.pkl"), fail_on="memory:5%")
    assert (result.verdict, result.failed_gates) == ("regressed", ["memory:5%"])
    for fact in ("asked for 700.00 MiB", "30.00 MiB free", "train.py:5 in build (100.00 MiB)"):
        assert fact in summary_of(result)
    again = compare(snapshot.write(tmp_path / "earlier.pkl"), tmp_path / "oom.pkl", fail_on="memory:5%")
    assert (again.verdict, again.failed_gates) == ("inconclusive", ["memory:5%"])


def test_a_snapshot_beside_a_trace_adds_memory_and_leaves_the_verdict_to_time(tmp_path):
    for side, activations in {"base": 50, "new": 150}.items():
        training(activations).write(tmp_path / side / "memory.pickle")
        run_of(("Net", 50), tmp_path / side / "trace.json")
    result = compare(tmp_path / "base", tmp_path / "new")
    assert result.verdict == "unchanged"
    assert rows_of(result)["train.py:20 in forward (linear)"] == (50, 150)
    saving = analyze(tmp_path / "base", save=tmp_path / "base.profile")
    assert any("memory.pickle" in line and "saved profile" in line for line in saving.warnings)
    damaged = tmp_path / "new" / "memory.pickle"
    damaged.write_bytes(damaged.read_bytes()[:300])
    assert any(
        "memory.pickle" in line and "cut short" in line
        for line in compare(tmp_path / "base", tmp_path / "new").warnings
    )


def test_running_out_decides_even_beside_a_faster_trace(tmp_path):
    snapshot = training(steps=0)
    snapshot.run_out(700, free=30)
    for side, memory, time in (("base", training(), 50), ("new", snapshot, 20)):
        memory.write(tmp_path / side / "memory.pickle")
        run_of(("Net", time), tmp_path / side / "trace.json")
    result = compare(tmp_path / "base", tmp_path / "new", fail_on="slower")
    assert (result.verdict, result.failed_gates) == ("regressed", [])
    assert "Regressed: the comparison ran out of memory" in repr(result)


def test_a_snapshot_against_a_trace(tmp_path, base):
    result = compare(base, trace_of(tmp_path / "trace.json", {"Linear_0": 400}))
    assert (result.verdict, result.peak_memory.comparison_bytes) == ("inconclusive", 500 * MIB)
    with pytest.raises(InputError, match=r"bare\.json.*profile_memory"):
        compare(base, run_of(("Net", 50), tmp_path / "bare.json"))


def test_a_folder_holds_a_snapshot_for_each_rank(tmp_path):
    for side, sizes in {"base": (50, 50), "new": (50, 90)}.items():
        for rank, size in enumerate(sizes):
            training(size).write(tmp_path / side / f"rank{rank}_memory_snapshot.pickle")
    result = compare(tmp_path / "base", tmp_path / "new", jobs=1, output_path=tmp_path / "out.xlsx")
    assert (result.verdict, result.peak_memory.comparison_bytes) == ("regressed", 391 * MIB)
    assert compare(tmp_path / "base", tmp_path / "new", rank=0).verdict == "unchanged"
    assert analyze(tmp_path / "new", jobs=1).peak_memory.base_bytes == 391 * MIB
    training().write(tmp_path / "new" / "later.pickle")
    with pytest.raises(InputError, match=r"3 snapshots.*later\.pickle"):
        analyze(tmp_path / "new")


def test_repeats_and_gzip(tmp_path, base):
    repeat = tmp_path / "repeat.pickle.gz"
    repeat.write_bytes(gzip.compress(pickle.dumps(training(150).content())))
    assert compare(base, training().write(tmp_path / "new.pkl"), comparison_repeats=[repeat]).verdict == "regressed"


class _MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda _: pickle.dumps(training().content())[:700], "cut short"),
        (lambda _: b"", "cut short"),
        (lambda _: b"\x80\x02]" + b"K\x01a" * 9000 + b"r\x00\x00\x10\x00.", "cut short or damaged"),  # a wild index
        (lambda mark: pickle.dumps(training().content() | {"note": _MakesFile(mark)}), "names the class or function"),
        (lambda mark: pickle.dumps(_MakesFile(mark)), "names the class or function"),
        (lambda _: pickle.dumps({"segments": [{"blocks": 3}]}), "not as PyTorch's"),
        (lambda _: pickle.dumps({"segments": [], "device_traces": [[]]}), "no allocations"),
        (lambda _: pickle.dumps([1.0, 2.0]), "safetensors"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_snapshot_is_refused_in_one_line_and_nothing_runs(tmp_path, base, content, cause):
    bad, mark = tmp_path / "bad.pkl", tmp_path / "ran"
    bad.write_bytes(content(mark))
    with pytest.raises(InputError, match=rf"\A[^\n]*bad\.pkl: [^\n]*{cause}[^\n]*\Z"):
        compare(base, bad)
    assert not mark.exists()


def test_no_output_replaces_a_snapshot(tmp_path, base):
    other = training().write(tmp_path / "other.json")
    before = other.read_bytes()
    with pytest.raises(InputError, match=r"other\.json"):
        analyze(base, json=other)
    assert other.read_bytes() == before


@pytest.mark.parametrize(
    ("option", "cause"), [({"base_step": 1}, "no step 1"), ({"save": "x.profile"}, "needs a trace")]
)
def test_what_needs_a_trace_is_refused(tmp_path, monkeypatch, base, option, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        analyze(base, **option)


def test_reading_needs_no_torch(base):
    code = "import sys, compare_interface as c; c.analyze(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, base], check=True)
