"""What is alive at the peak of synthetic traces, in every output."""

import json
import zipfile
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from compare_interface import analyze, compare
from tests.memory.inputs import MIB, MemoryTrace, rows_of, summary_of, trace_of

LAYERS = {"Linear_0": 10, "Linear_1": 10, "Linear_2": 10, "Linear_3": 10, "Norm_0": 4}
WIDER = LAYERS | {f"Linear_{number}": 30 for number in range(4)}


def pair(tmp_path, base, comparison, **options):
    paths = (
        trace_of(tmp_path / f"{side}.json", **({"layers": LAYERS} | one)) for side, one in enumerate((base, comparison))
    )
    return compare(*paths, **options)


def test_like_changes_are_one_row_for_the_class(tmp_path):
    result = pair(tmp_path, {}, {"layers": WIDER}, markdown=tmp_path / "out.md", output_path=tmp_path / "out.xlsx")
    assert rows_of(result) == {"Linear": (40, 120), "before the recording": (100, 100), "Norm": (4, 4)}
    assert "led by Linear (+80.00 MiB)" in summary_of(result)
    assert (result.verdict, result.findings) == ("unchanged", [])
    assert "Alive at the peak" in (tmp_path / "out.md").read_text()
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        assert any(b"Allocated memory over a step" in book.read(name) for name in book.namelist() if "chart" in name)


def test_a_change_in_one_instance_names_it(tmp_path):
    rows = rows_of(pair(tmp_path, {}, {"layers": LAYERS | {"Linear_2": 50}}))
    assert next(iter(rows.items())) == ("Linear_2", (10, 50))
    assert rows["other Linear"] == (30, 30)


def test_a_small_rise_is_explained_only_if_its_gate_fails(tmp_path):
    more, report = {"layers": LAYERS | {"Norm_0": 8}}, tmp_path / "out.md"
    assert "memory" not in summary_of(pair(tmp_path, {}, more, markdown=report))
    assert "Norm" not in report.read_text()
    assert pair(tmp_path, {}, more, markdown=report, fail_on="memory:1%").failed_gates
    assert "Norm" in report.read_text()


_EVENTS = st.lists(st.tuples(st.sampled_from(["A_0", "A_1", "B_0", None]), st.integers(-8, 1000)), max_size=25)


@settings(max_examples=15)
@given(st.tuples(_EVENTS, _EVENTS), st.integers(0, 5000))
@example(([], [("A_0", 449), ("A_0", 70), ("A_0", 83)]), 0)  # three calls pass for three steps that grow
def test_every_view_sums_to_the_peak(tmp_path_factory, sides, held):
    paths, peaks, folder = [], [], tmp_path_factory.mktemp("sums")
    for side, events in enumerate(sides):
        trace = MemoryTrace(held)
        with trace.step(0):
            live = [trace.allocate(1)]
            for module, size in events:
                with trace.module(module) if module else trace.annotation("other"):
                    if size > 0 and size % 3:
                        live.append(trace.allocate(size, f"aten::op{size % 2}"))
                    elif live:
                        trace.free(live.pop(size % len(live)))
        paths.append(trace.write(folder / f"{side}.json"))
        peaks.append(trace.peak)
    result = compare(*paths, enable_memory_compare=True)
    table = result.tables["PeakMemory"]
    for side, peak in zip(("base", "comparison"), peaks, strict=True):
        assert (
            sum(row[f"{side}_bytes"] for row in result.peak_memory.rows) == result.peak_memory[f"{side}_bytes"] == peak
        )
        sums = table.groupby("View")[f"{side.capitalize()} Size(MiB)"].sum()
        sums = sums.drop(["largest tensors", "growth"], errors="ignore")  # these list other things than the peak
        assert len(sums) >= 3
        assert list(sums * MIB) == pytest.approx([peak] * len(sums))


@pytest.mark.parametrize(
    ("kept", "rate"),
    [
        ((8, 8, 8, 8, 8), 8),
        ((300, 8, 8, 8, 8), 8),  # set-up as well
        ((300, 0, 0, 0, 0), 0),
        ((300, 50, 0, 0), 0),  # set-up in two steps, as when DDP rebuilds its buckets
        ((0, 0, 0, 64, 0, 0), 0),
        ((8, 8), None),
    ],
)
def test_growth_is_told_from_set_up(tmp_path, kept, rate):
    result = pair(tmp_path, {"kept": (0,) * len(kept)}, {"kept": kept})
    assert result.peak_memory.comparison_growth_bytes == (rate and rate * MIB)
    assert ("grows by 8.00 MiB a step, in Cache (aten::clone)" in summary_of(result)) == bool(rate)


@pytest.mark.parametrize("kept", [(3, 9, 5, 14, 2, 8, 11), (0, 16, 0, 16, 0, 16, 0)])
def test_uneven_growth_is_found(tmp_path, kept):
    growth = analyze(trace_of(tmp_path / "run.json", LAYERS, kept)).peak_memory.base_growth_bytes
    assert growth / MIB == pytest.approx(sum(kept) / len(kept), rel=0.25)


def test_a_cache_that_grows_alike_is_no_news(tmp_path):
    result = pair(tmp_path, {"kept": (8,) * 5}, {"kept": (8,) * 5})
    assert result.peak_memory.base_growth_bytes == result.peak_memory.comparison_growth_bytes == 8 * MIB
    assert "grows" not in summary_of(result)


def test_reserved_memory_is_reported_when_only_it_changed(tmp_path):
    assert "reserved 344.00 MiB for a peak of 144.00 MiB" in summary_of(pair(tmp_path, {}, {"slack": 200}))


@pytest.mark.parametrize(
    ("base", "comparison"),
    [
        ({}, {"layers": WIDER}),  # it follows the peak
        ({}, {"slack": 20}),  # one segment
        ({"slack": 80}, {"layers": WIDER}),  # the device holds as much as before
        ({"held": 9000}, {"held": 9000, "slack": 200}),  # 2% of the whole
    ],
)
def test_reserved_memory_is_otherwise_left_out(tmp_path, base, comparison):
    assert "reserved" not in summary_of(pair(tmp_path, base, comparison))


def test_the_highest_recording_counts(tmp_path):
    repeat = trace_of(tmp_path / "repeat.json", WIDER, kept=(0,) * 6)
    result = pair(tmp_path, {}, {}, comparison_repeats=[repeat], fail_on="memory:5%")
    assert rows_of(result)["Linear"] == (40, 120)
    assert result.failed_gates
    assert "peak at 144.00 MiB to 224.00 MiB" in summary_of(result)


def test_one_run_and_its_saved_profile(tmp_path):
    run, saved = trace_of(tmp_path / "run.json", LAYERS, kept=(8,) * 5), tmp_path / "run.profile"
    alone = analyze(run, save=saved)
    assert rows_of(alone) == {
        "before the recording": (100, None),
        "Linear": (40, None),
        "Cache": (40, None),
        "Norm": (4, None),
    }
    assert "grows by 8.00 MiB" in summary_of(alone)
    other = trace_of(tmp_path / "other.json", WIDER)
    assert compare(saved, other).tables["PeakMemory"].equals(compare(run, other).tables["PeakMemory"])


def test_a_job_reports_its_fullest_rank_and_any_other_that_moved(tmp_path):
    for side, layers in {"base": LAYERS, "new": WIDER}.items():
        trace_of(tmp_path / side / "rank0.json", LAYERS, held=900, rank=0)
        trace_of(tmp_path / side / "rank1.json", layers, rank=1)
    result = compare(tmp_path / "base", tmp_path / "new", jobs=1)
    assert result.peak_memory.comparison_bytes == 944 * MIB
    assert "rank 1, peak memory rose from 144.00 MiB to 224.00 MiB, led by Linear" in summary_of(result)
    ranks = result.tables["PeakMemory"].query("View == 'rank'")
    assert Counter(ranks["Diff(MiB)"]) == {0: 1, 80: 1}


def test_a_run_folder_names_what_the_model_held_before_the_recording(tmp_path):
    trace_of(tmp_path / "rank0.pt.trace.json", {"Linear_0": 10})
    modules = [{"name": name, "class": kind} for name, kind in (("", "Net"), ("fc", "Linear"), ("cache", "Cache"))]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    held = {"weights": 30 * MIB, "gradients": 0, "optimizer_state": 60 * MIB}
    (tmp_path / "model_memory.json").write_text(json.dumps({"cuda:0": held, "cpu": held | {"weights": 1}}))
    sizes = {name: size for name, (size, _) in rows_of(analyze(tmp_path)).items()}
    assert sizes == {"optimizer state": 60, "weights": 30, "before the recording": 10, "Linear": 10}


def test_a_chosen_step_has_its_own_peak(tmp_path):
    result = pair(tmp_path, {"kept": (8,) * 5}, {"kept": (8,) * 5}, base_step=1, comparison_step=3)
    assert (result.peak_memory.base_bytes, result.peak_memory.comparison_bytes) == (160 * MIB, 176 * MIB)
    assert [sum(sizes) for sizes in zip(*rows_of(result).values(), strict=True)] == [160, 176]
