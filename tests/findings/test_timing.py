"""Findings on synthetic runs. Durations are microseconds."""

import pytest

from compare_interface import compare
from tests.jobs import scripted
from tests.models import run_of
from tests.synthetic import Kineto


def net(attention=1000, mlp=1000, *more):
    return ("Net", 1000, ("Block", 100, ("Attention", attention), ("MLP", mlp), *more))


def judged(tmp_path, base, comparison, scales=((1, 1, 1), (1, 1, 1)), **options):
    paths = run_of(base, tmp_path / "a.json", scales[0]), run_of(comparison, tmp_path / "b.json", scales[1])
    return compare(*paths, **options)


def described(result):
    return [(finding.kind, finding.name, finding.timing, round(finding.diff_ms * 1000)) for finding in result.findings]


def test_a_finding_sits_on_the_module_and_not_on_its_ancestors(tmp_path):
    result = judged(tmp_path, net(), net(attention=1500))
    assert described(result) == [("module", "Attention_0", "slower", 500)]
    assert (result.findings[0].base_ms, result.findings[0].comparison_ms) == (1, 1.5)
    assert result.findings[0].reason == "in Block_0; slower calls of aten::attention (+0.50 ms)"
    assert result.verdict == "regressed"


def test_only_faster_is_improved_and_a_mixed_change_goes_by_the_step(tmp_path):
    assert judged(tmp_path, net(), net(attention=500)).verdict == "improved"
    mixed = judged(tmp_path, net(), net(attention=500, mlp=1100))
    assert mixed.verdict == "improved"
    assert [finding.name for finding in mixed.findings] == ["Attention_0", "MLP_0"]


@pytest.mark.parametrize(
    ("base", "comparison", "options", "found"),
    [
        (1000, 1049, {}, False),
        (1000, 1051, {}, True),
        (1000, 1049, {"min_change": 4}, True),
        (10, 20, {}, False),  # 10 us is under 0.5% of a 2,110 us step
        (10, 21, {}, True),
        (10, 20, {"min_step_share": 0.4}, True),
    ],
)
def test_both_floors_must_be_exceeded(tmp_path, base, comparison, options, found):
    assert bool(judged(tmp_path, net(base), net(comparison), **options).findings) == found


def test_a_change_within_the_spread_of_steps_is_noise(tmp_path):
    jumpy = (0.8, 1, 1.2, 0.9, 1.1)
    assert judged(tmp_path, net(), net(attention=1200), (jumpy, jumpy[::-1])).findings == []
    assert len(judged(tmp_path, net(), net(attention=3000), (jumpy, jumpy[::-1])).findings) == 1


def test_steps_that_vary_alike_in_both_runs_hide_nothing(tmp_path):
    lengths = (1, 2, 3, 1.5, 2.5)
    result = judged(tmp_path, net(), net(attention=1200), (lengths, lengths))
    assert described(result) == [("module", "Attention_0", "slower", 400)]
    assert any("steps differ widely" in warning for warning in result.warnings)


@pytest.mark.parametrize(("duration", "found"), [(400, []), (800, [("operator", "aten::_fused_adam_", "slower", 200)])])
def test_an_optimizer_that_runs_every_other_step(tmp_path, duration, found):
    def step(trace, changed, number):
        trace.op("aten::mm", 1000)
        if number % 2 == changed:
            trace.op("aten::_fused_adam_", duration if changed else 400)

    assert described(scripted(tmp_path, step, steps=5)) == found


def test_a_minority_of_small_instances_adds_up(tmp_path):
    base, comparison = (
        ("Net", 50_000, *[("MLP", 0, ("Linear", 100), ("Linear", 100), ("Linear", down))] * 10) for down in (100, 200)
    )
    result = judged(tmp_path, base, comparison)
    assert described(result) == [("module_class", "Linear", "slower", 1000)]
    assert result.findings[0].reason.startswith("10 of 30 instances")


def test_of_two_instances_the_one_that_stands_out_is_named(tmp_path):
    result = judged(
        tmp_path, ("Net", 0, ("Block", 1000), ("Block", 1000)), ("Net", 0, ("Block", 1060), ("Block", 9000))
    )
    assert described(result) == [("module", "Block_1", "slower", 8000), ("module", "Block_0", "slower", 60)]


def test_a_far_faster_module_in_anothers_place_is_no_regression(tmp_path):
    result = judged(tmp_path, net(1000, 1000, ("Swish", 2000)), net(1000, 1000, ("Gate", 100)))
    assert described(result) == [("module", "Block_0", "faster", -1900)]
    assert result.findings[0].reason.startswith("replaces Swish with Gate")


@pytest.mark.parametrize("scales", [(5, 1), (5, 1, 1), (5, 1, 1, 1, 1, 1, 1)])
def test_a_slow_first_step_is_no_finding(tmp_path, scales):
    assert judged(tmp_path, net(), net(), ((1, 1, 1), scales)).verdict == "unchanged"


def test_a_stub_last_step_neither_makes_nor_hides_a_finding(tmp_path):
    def step(trace, changed, number):
        for _ in range(1 if number else 10):
            trace.op("aten::mm", 120 if changed else 100)

    assert described(scripted(tmp_path, step, steps=2)) == [("operator", "aten::mm", "slower", 200)]


@pytest.mark.parametrize("iterations", [1, 4])
def test_a_capture_without_step_markers_is_compared_step_by_step(tmp_path, iterations):
    marked, unmarked = Kineto(), Kineto()
    for number in range(4):
        with marked.step(number):
            marked.op("aten::mm", 100)
    for _ in range(iterations):
        unmarked.op("aten::mm", 150)
    result = compare(marked.write(tmp_path / "a.json"), unmarked.write(tmp_path / "b.json"))
    assert described(result) == [("operator", "aten::mm", "slower", 50)]


def test_added_and_removed_subtrees_are_one_finding_each(tmp_path):
    larger = net(1000, 1000, ("Adapter", 100, ("Down", 200), ("Up", 300)))
    assert described(judged(tmp_path, net(), larger)) == [("module", "Adapter_0", "added", 600)]
    assert described(judged(tmp_path, larger, net())) == [("module", "Adapter_0", "removed", -600)]


def test_submodules_fused_into_their_parent_are_one_change(tmp_path):
    base = ("Net", 5000, ("MLP", 0, ("Linear", 500), ("GELU", 500)))
    result = judged(tmp_path, base, ("Net", 5000, ("MLP", 700)))
    assert described(result) == [("module", "MLP_0", "faster", -300)]


def test_small_changes_in_most_instances_add_up_to_a_class_finding(tmp_path):
    base, comparison = (("Net", 10_000, *[("Norm", duration)] * 20) for duration in (20, 30))
    result = judged(tmp_path, base, comparison)
    assert described(result) == [("module_class", "Norm", "slower", 200)]
    assert result.findings[0].reason.startswith("20 of 20 instances")


def test_one_instance_that_stands_out_keeps_its_own_finding(tmp_path):
    base = ("Net", 0, *[("Block", 1000)] * 6)
    comparison = ("Net", 0, *[("Block", 1100)] * 5, ("Block", 4000))
    assert described(judged(tmp_path, base, comparison)) == [
        ("module", "Block_5", "slower", 3000),
        ("module_class", "Block", "slower", 500),
    ]


def test_a_minority_of_instances_is_named_one_by_one(tmp_path):
    comparison = ("Net", 0, *[("Block", 1000)] * 4, ("Block", 1600), ("Block", 1500))
    result = judged(tmp_path, ("Net", 0, *[("Block", 1000)] * 6), comparison)
    assert [finding.name for finding in result.findings] == ["Block_4", "Block_5"]


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([{}, {}], "more calls of aten::mm (1 to 2, +0.10 ms)"),
        (
            [{"duration": 200, "shapes": [[8, 8]]}],
            "other shapes for aten::mm (+0.10 ms); aten::mm 4x4 -> 8x8: 100 -> 200 us a call",
        ),
        (
            [{"duration": 200, "kernel": "slow_gemm"}],
            "another kernel for aten::mm (+0.10 ms); aten::mm 4x4: 100 -> 200 us a call, kernel mm_kernel -> slow_gemm",
        ),
        ([{"duration": 300, "name": "aten::einsum"}], "adds aten::einsum (+0.30 ms); drops aten::mm (-0.10 ms)"),
    ],
)
def test_reasons(tmp_path, calls, reason):
    def step(trace, changed, _):
        with trace.module("Net_0"):
            for given in calls if changed else [{}]:
                call = {"name": "aten::mm", "duration": 100, "shapes": [[4, 4]]} | given
                trace.op(call.pop("name"), call.pop("duration"), **call)

    assert [finding.reason for finding in scripted(tmp_path, step).findings] == [reason]


def test_a_collective_never_blames_the_module_that_launched_it(tmp_path):
    def step(trace, changed, _):
        with trace.module("Net_0"):
            trace.op("aten::mm", 100)
            trace.op("c10d::allreduce_", 900 if changed else 100, kernel="ncclDevKernel_AllReduce_Sum_f32_RING_LL")

    assert described(scripted(tmp_path, step)) == [("communication", "allreduce", "slower", 800)]


def test_work_outside_modules_is_judged_by_operator(tmp_path):
    def step(trace, changed, _):
        with trace.module("Net_0"):
            trace.op("aten::mm", 100)
        trace.op("aten::cross_entropy_loss", 90 if changed else 40)

    assert described(scripted(tmp_path, step)) == [("operator", "aten::cross_entropy_loss", "slower", 50)]


def test_a_faster_replacement_is_no_regression(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 1000)
        trace.op(*(("aten::gelu", 60) if changed else ("aten::tanh", 100)))

    assert described(scripted(tmp_path, step)) == [("operator", "aten::tanh -> aten::gelu", "faster", -40)]


def test_graph_replay_on_one_side_is_judged_by_kernel(tmp_path):
    def step(trace, changed, _):
        for name, duration in (("gemm", 100), ("gelu", 80 if changed else 50)):
            if changed:
                trace.kernel(name, duration, api="cudaGraphLaunch")
            else:
                trace.op(f"aten::{name}", duration, kernel=name)

    assert described(scripted(tmp_path, step)) == [("kernel", "gelu", "slower", 30)]


@pytest.mark.parametrize(
    ("durations", "found"),
    [((1900, 1900, 1900), False), ((1100, 5000, 5000), False), ((2100, 2100, 2100), True), ((2100, 5000, 9000), True)],
)
def test_on_a_cpu_the_best_step_must_take_twice_as_long(tmp_path, durations, found):
    def step(trace, changed, number):
        with trace.module("Net_0"), trace.operator("aten::mm"):
            trace.wait(durations[number] if changed else 1000)

    assert [finding.name for finding in scripted(tmp_path, step).findings] == ["Net_0"] * found


def test_on_a_cpu_more_calls_are_proof_enough_of_a_smaller_change(tmp_path):
    def step(trace, changed, _):
        with trace.module("Net_0"):
            for _ in range(4 if changed else 3):
                with trace.operator("aten::mm"):
                    trace.wait(998)

    assert described(scripted(tmp_path, step)) == [("module", "Net_0", "slower", 1000)]
    assert scripted(tmp_path, step, min_change=50).findings == []


def test_other_shapes_throughout_are_warned_of(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 100, shapes=[[64 if changed else 32, 8]])

    assert any("input shapes differ for 100%" in warning for warning in scripted(tmp_path, step).warnings)


def test_a_run_without_device_work_against_one_with_is_inconclusive(tmp_path):
    result = scripted(tmp_path, lambda trace, changed, _: trace.op("aten::mm", *[100] * changed))
    assert (result.verdict, result.findings) == ("inconclusive", [])
    assert any("the base ran no device work" in warning for warning in result.warnings)
