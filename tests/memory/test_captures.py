"""Real captures, against figures from a plain replay of their raw events."""

import csv

import pytest

from compare_interface import analyze, compare
from tests.captures import CAPTURES, needs_captures
from tests.memory.inputs import MIB, rows_of, summary_of

pytestmark = needs_captures
GPT, SNAPSHOTS = CAPTURES / "h200" / "gpt", CAPTURES / "memory"


def trace(run):
    return next((GPT / run).glob("*.json.gz"))


@pytest.mark.parametrize(
    ("run", "peak", "classes"),
    [
        ("base", 4438.4, (2048, 896, 289.1, 256, 132)),
        ("recompute", 1699.7, (384, 224, 64.2, 128, 33)),
        ("candidate", 4566.4, (1536, 800, 289.1, 256, 740)),
    ],
)
def test_the_classes_at_the_peak(run, peak, classes):
    rows = rows_of(analyze(trace(run), enable_memory_compare=True, disable_details=True))
    assert round(sum(size for size, _ in rows.values()), 1) == peak
    assert (
        tuple(round(rows[name][0], 1) for name in ("Activation", "Linear", "LayerNorm", "Block", "Attention"))
        == classes
    )


def test_a_rerun_has_no_change_and_no_growth():
    result = compare(trace("base"), trace("rerun"), enable_memory_compare=True, disable_details=True)
    assert all(base == rerun for base, rerun in rows_of(result).values())
    assert result.peak_memory.base_growth_bytes == result.peak_memory.comparison_growth_bytes == 0
    assert "memory" not in summary_of(result)


def test_a_leak_has_its_rate_and_owner():
    result = compare(*(CAPTURES / "causes" / "memory_leak" / side for side in ("base", "new")), disable_details=True)
    assert (result.peak_memory.base_growth_bytes, result.peak_memory.comparison_growth_bytes) == (0, 128 * MIB)
    assert "128.00 MiB a step, in MLP" in summary_of(result)


@pytest.mark.parametrize(
    ("name", "peak", "largest"),
    [
        ("cuda_vanilla.pickle", 1000.0, {"no Python frame": 500, "cross_entropy": 250, ".py:6 ": 250}),
        ("cuda_liger.pickle", 250.0, {".py:8 ": 250}),
        ("npu_base.pkl", 449.7, {"no Python frame": 90, ".py:26 ": 90}),
        ("npu_leak.pkl", 569.7, {"memory_leaks_demo.py:12 ": 120, "before the recording": 90}),
    ],
)
def test_the_lines_at_a_snapshots_peak(name, peak, largest):
    rows = {name: size for name, (size, _) in rows_of(analyze(SNAPSHOTS / name)).items()}
    assert round(sum(rows.values()), 1) == peak
    assert {part: round(sum(size for name, size in rows.items() if part in name)) for part in largest} == largest


def test_a_leak_between_snapshots_names_its_line():
    result = compare(SNAPSHOTS / "npu_base.pkl", SNAPSHOTS / "npu_leak.pkl")
    assert result.verdict == "regressed"
    assert "led by memory_leaks_demo.py:12" in summary_of(result)
    assert (result.peak_memory.base_growth_bytes, result.peak_memory.comparison_growth_bytes) == (0, 40 * MIB)


@pytest.mark.parametrize("chip", ["910a", "910b"])
def test_an_ascend_peak_is_that_of_the_memory_record(chip):
    folder = CAPTURES / "ascend" / f"alexnet-{chip}" / "text-level1" / "rank0_ascend_pt"
    with (folder / "ASCEND_PROFILER_OUTPUT" / "memory_record.csv").open() as file:
        peak = max(float(row["Total Allocated(MB)"]) for row in csv.DictReader(file) if row["Component"] == "PTA")
    rows = rows_of(analyze(folder, enable_memory_compare=True, disable_details=True))
    assert sum(size for size, _ in rows.values()) == pytest.approx(peak, abs=1e-6)
    assert rows["before the recording"][0] == pytest.approx(3 * 233.1, rel=0.01)  # weights, momentum, DDP's buckets
