"""Captures as people make them: bare loops, no warm-up, one cold pass. Durations are microseconds."""

import json

import pytest

from compare_interface import InputError, analyze, compare
from compare_interface.cli import main
from tests.captures import CAPTURES, needs_captures
from tests.jobs import summary
from tests.models import run_of
from tests.synthetic import Kineto

LAYER = ("layer_norm", "mm", "softmax", "gelu")


def forward(trace, layers=4, duration=100, kernels="fp32"):
    for name in ("embedding", *LAYER * layers, "linear"):
        trace.op(f"aten::{name}", duration, kernel=f"{kernels}_{name}")


def wait(trace):
    with trace.span("cuda_runtime", "cudaDeviceSynchronize"):
        trace.synchronize()


def load_kernels(trace, duration):
    with trace.span("cuda_runtime", "cudaMalloc"):
        trace.wait(duration)


def passes(path, count=6, first=100, loading=0, **model):
    trace = Kineto()
    for number in range(count):
        if number == 0:
            trace.op("aten::arange", 1, kernel="arange_cuda")
            load_kernels(trace, loading)
        forward(trace, **model | ({"duration": first} if number == 0 and first != 100 else {}))
        wait(trace)
    return trace.write(path)


def blocks(path, count, names=("mm", "relu"), duration=100):
    trace = Kineto()
    for name in names * count:
        trace.op(f"aten::{name}", duration)
    return trace.write(path)


def saved(path):
    analyze(path, save=path.with_suffix(".profile"))
    return path.with_suffix(".profile")


def test_set_up_is_reported_and_not_judged(tmp_path):
    paths = [passes(tmp_path / f"{loading}.json", loading=loading) for loading in (50_000, 400_000)]
    main([*map(str, paths), "--json", str(tmp_path / "report.json"), "-o", str(tmp_path / "out")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["verdict"] == "unchanged"
    assert [report[side]["warm_up_ms"] for side in ("base", "comparison")] == pytest.approx([50, 400], abs=2)
    assert any("set aside" in warning for warning in report["warnings"])


def test_no_module_is_judged_where_the_run_cannot_be(tmp_path):
    paths = (run_of(("Net", 100), tmp_path / f"{first}.json", (first, 1, 1, 1, 1)) for first in (5, 15))
    result = compare(*paths)
    assert (result.verdict, set(result.tables["TimingVsAccuracy"]["Timing"])) == ("inconclusive", {"unknown"})


def test_a_slower_prefill_is_not_passed_as_warm_up(tmp_path):
    result = compare(passes(tmp_path / "a.json", first=500), passes(tmp_path / "b.json", first=1500))
    assert result.verdict == "inconclusive"
    assert "from 9.00 ms to 27.00 ms" in summary(result)


def test_a_cold_start_is_inconclusive_has_findings_and_is_not_saved(tmp_path):
    cold = passes(tmp_path / "cold.json", 1, loading=500_000)
    result = compare(cold, passes(tmp_path / "warm.json", 1, duration=200))
    assert (result.verdict, "the base is only a cold start" in summary(result)) == ("inconclusive", True)
    assert sum(finding.comparison_ms - finding.base_ms for finding in result.findings) == pytest.approx(1.8, abs=0.01)
    with pytest.raises(InputError, match="cold start"):
        saved(cold)
    assert not cold.with_suffix(".profile").exists()


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("with_operators", [True, False])
def test_other_kernel_names_are_no_other_model(tmp_path, count, with_operators):
    paths = passes(tmp_path / "a.json", count), passes(tmp_path / "b.json", count, duration=40, kernels="bf16")
    for path in () if with_operators else paths:
        trace = json.loads(path.read_text())
        path.write_text(json.dumps({"traceEvents": [one for one in trace["traceEvents"] if one["cat"] != "cpu_op"]}))
    assert compare(*paths).verdict == "improved"


def test_replaced_kernels_lead_the_findings_of_windows_that_cannot_be_judged(tmp_path):
    paths = []
    for count, gemm, duration in ((17, "sgemm", 1000), (15, "hgemm", 300)):
        trace = Kineto()
        trace.op("aten::embedding", 50)
        for _ in range(count):
            trace.op("aten::mm", duration, kernel=gemm)
            trace.op("aten::gelu", 20)
        trace.op("aten::head", 200)
        paths.append(trace.write(tmp_path / f"{gemm}.json"))
    result = compare(*paths)
    assert result.verdict == "inconclusive"
    assert (result.findings[0].base_ms, result.findings[0].comparison_ms) == pytest.approx((15, 4.5))


@needs_captures
def test_a_graph_that_is_timed_whole_is_one_swap_for_the_kernels_that_it_replaced():
    folder = CAPTURES / "unprepared/nsight_compiled"
    first = compare(folder / "base.sqlite.gz", folder / "new.sqlite.gz", disable_details=True).findings[0]
    assert (first.base_ms, first.comparison_ms) == pytest.approx((843.5, 781.2), rel=0.01)


def test_one_pass_of_a_deeper_model_is_judged(tmp_path):
    paths = []
    for layers in (6, 12):
        trace = Kineto()
        with trace.module("Net_0"):
            forward(trace, layers)
        paths.append(trace.write(tmp_path / f"{layers}.json"))
    assert compare(*paths).verdict == "regressed"


def sweep(path, factor):
    trace = Kineto()
    for size in (1, 2, 4, 8, 16, 32):
        trace.op("aten::mm", factor * size**2, shapes=[[size]])
        wait(trace)
    return trace.write(path)


def test_a_sweep_over_sizes_is_judged_as_a_whole(tmp_path):
    result = compare(sweep(tmp_path / "a.json", 100), sweep(tmp_path / "b.json", 130))
    assert result.verdict == "regressed"
    assert (result.step.base_ms, result.step.comparison_ms) == pytest.approx((136.5, 177.45), abs=0.1)


def stack(path, pause, duration, count=32):
    """A cold run of four equal layers with nothing around them. Only a pause over 10 us shows where a pass begins."""
    trace = Kineto()
    for number in range(count):
        trace.wait(10 if number % 4 else pause)
        for name in ("layer_norm", "mm", "softmax", "add", "layer_norm", "addmm", "gelu", "add_"):
            trace.op(f"aten::{name}", duration)
        if number == 0:
            load_kernels(trace, 500_000)
    return trace.write(path)


def test_layers_are_joined_into_passes_like_those_of_the_other_run(tmp_path):
    result = compare(stack(tmp_path / "a.json", 30, 100), stack(tmp_path / "b.json", 10, 200))
    assert (result.verdict, result.base.steps, result.comparison.steps) == ("regressed", 8, 8)
    assert (result.step.base_ms, result.step.comparison_ms) == pytest.approx((3.2, 6.4), rel=0.02)


def test_cold_blocks_that_repeat_unequally_often_are_not_called_one_cold_pass(tmp_path):
    result = compare(stack(tmp_path / "a.json", 10, 100, 16), stack(tmp_path / "b.json", 10, 100))
    assert result.verdict == "inconclusive"
    assert "16 times in the base and 32" in summary(result)


@pytest.mark.parametrize(("kernel", "verdict", "warm_up_ms"), [("new", "unchanged", 42), (None, "inconclusive", 0)])
def test_a_later_step_is_warm_up_only_if_it_stalls_to_load_a_new_kernel(tmp_path, kernel, verdict, warm_up_ms):
    trace = Kineto()
    for number in range(8):
        forward(trace)
        if number == 5:
            trace.synchronize()
            with trace.span("cuda_runtime", "cudaLaunchKernel", correlation=9999):
                trace.wait(40_000)
            trace.kernel(kernel or "fp32_mm", 1, api=None)["args"]["correlation"] = 9999
        wait(trace)
    result = compare(passes(tmp_path / "a.json", 8), trace.write(tmp_path / "b.json"))
    assert (result.verdict, result.comparison.warm_up_ms) == (verdict, pytest.approx(warm_up_ms, abs=0.5))


@pytest.mark.parametrize(("kernel", "verdict"), [("encoder", "inconclusive"), ("fp32_mm", "unchanged")])
def test_new_work_before_the_loop_is_a_change_unless_it_is_more_of_the_loops_own(tmp_path, kernel, verdict):
    trace = Kineto()
    trace.op("aten::conv2d", *[500] * 8, kernel=kernel)
    trace.synchronize()
    for _ in range(6):
        forward(trace)
        wait(trace)
    assert compare(passes(tmp_path / "a.json"), trace.write(tmp_path / "b.json")).verdict == verdict


PAIRS = {
    "more repeats, each of them slower": (
        lambda path: blocks(path, 8),
        lambda path: blocks(path, 16, duration=150),
        "regressed",
    ),
    "more repeats, each of them faster, but longer in all": (
        lambda path: blocks(path, 8),
        lambda path: blocks(path, 16, duration=70),
        "inconclusive",
    ),
    "one pass meets one step": (lambda path: passes(path), lambda path: passes(path, 1, duration=200), "regressed"),
    "a longer benchmark": (lambda path: passes(path), lambda path: passes(path, 9), "unchanged"),
    "a longer benchmark of one operator": (
        lambda path: blocks(path, 10, ("mm",)),
        lambda path: blocks(path, 30, ("mm",)),
        "unchanged",
    ),
    "more layers or more iterations": (lambda path: blocks(path, 8), lambda path: blocks(path, 16), "inconclusive"),
    "a loop is vectorised": (
        lambda path: blocks(path, 200, duration=20),
        lambda path: blocks(path, 1, ("bmm",), 400),
        "improved",
    ),
    "other operators repeat": (
        lambda path: blocks(path, 8, LAYER),
        lambda path: blocks(path, 8, ("fused",)),
        "improved",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_like_meets_like_in_traces_and_in_saved_profiles(tmp_path, name):
    write_base, write_comparison, verdict = PAIRS[name]
    base, comparison = write_base(tmp_path / "a.json"), write_comparison(tmp_path / "b.json")
    results = [compare(*pair) for pair in ((base, comparison), (saved(base), comparison), (base, saved(comparison)))]
    assert [result.verdict for result in results] == [verdict] * 3
    assert len({(result.step.base_ms, result.step.comparison_ms) for result in results}) == 1


@needs_captures
@pytest.mark.parametrize(
    ("folder", "verdict", "steps"),
    [
        ("unprepared/loader_workers", "improved", (160, 116)),
        ("unprepared/nsight_compiled", "improved", (843.5, 781.2)),
        ("unprepared/cold_and_warm", "inconclusive", None),
        ("unprepared/both_cold", "inconclusive", None),
        ("causes/unmarked_generation", "improved", (10.9, 0.67)),
        ("causes/slow_upload", "unchanged", (10.4, 10.4)),
        ("cpu/torch_2_5", "regressed", None),
    ],
)
def test_known_answers(folder, verdict, steps):
    result = compare(*(next((CAPTURES / folder).glob(f"{side}*")) for side in ("base", "new")), disable_details=True)
    assert result.verdict == verdict
    assert ("cold start" in summary(result)) == (verdict == "inconclusive")
    if steps:
        assert (result.step.base_ms, result.step.comparison_ms) == pytest.approx(steps, rel=0.03)


@needs_captures
def test_a_cold_start_among_the_repeats_is_not_averaged_into_the_base():
    folder = CAPTURES / "unprepared/cold_and_warm"
    result = compare(folder / "new.json.gz", folder / "new.json.gz", base_repeats=[folder / "base.json.gz"])
    assert result.verdict == "inconclusive"
    assert result.base["warm_up_ms"] > 10_000  # the cold pass takes 12 s, and a warm one 26 ms
    assert any("cold start" in warning for warning in result.warnings)
