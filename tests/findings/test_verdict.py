"""The verdict's rules, on synthetic jobs. Durations are microseconds."""

import pytest

from compare_backend.findings.verdict import overall_verdict
from compare_backend.report.document.distribution import distribution_tables
from compare_interface import InputError, compare
from tests.jobs import ALLREDUCE, bridge, host_bound, recorded, scripted, summary
from tests.synthetic import Kineto


def against(tmp_path, base, comparison, **options):
    return compare(recorded(tmp_path / "a.json", base), recorded(tmp_path / "b.json", comparison), **options)


@pytest.mark.parametrize(("factor", "verdict"), [(1.04, "regressed"), (1.015, "unchanged"), (0.96, "improved")])
def test_a_change_spread_over_every_kernel_counts_from_two_percent(tmp_path, factor, verdict):
    result = scripted(
        tmp_path, lambda trace, changed, _: trace.op("aten::mm", 10_000 * factor**changed), fail_on="slower"
    )
    assert (result.verdict, result.findings, bool(result.failed_gates)) == (verdict, [], verdict == "regressed")
    assert bridge(result) == {"compute": round(10_000 * (factor - 1))}


@pytest.mark.parametrize(
    ("pause", "verdict"),
    [(1100, "unchanged"), (1550, "inconclusive"), (1700, "regressed"), (650, "inconclusive"), (580, "improved")],
)
def test_the_host_must_change_the_step_more_than_it_drifts(tmp_path, pause, verdict):
    result = against(tmp_path, host_bound(1000), host_bound(pause))
    assert (result.verdict, "drift" in summary(result)) == (verdict, verdict in ("unchanged", "inconclusive"))
    assert result.step.diff_ms == pytest.approx((pause - 1000) / 100)


def test_a_profiler_that_slows_one_host_more_proves_nothing(tmp_path):
    def with_frames(trace, number):
        with trace.module("Net_0"):
            host_bound(2000)(trace, number)

    result = against(tmp_path, host_bound(1000), with_frames)
    assert (result.verdict, "same profiler options" in summary(result)) == ("inconclusive", True)


@pytest.mark.parametrize(("repeats", "verdict"), [(2, "regressed"), (1, "inconclusive")])
def test_three_recordings_a_side_prove_a_change_of_the_host(tmp_path, repeats, verdict):
    base, new = (
        [recorded(tmp_path / f"{p}.json", host_bound(p)) for p in (low, low + 20, low + 40)] for low in (1000, 1200)
    )
    result = compare(base[0], new[0], base_repeats=base[1 : 1 + repeats], comparison_repeats=new[1 : 1 + repeats])
    assert (result.verdict, result.step.diff_ms) == (verdict, pytest.approx(2))


@pytest.mark.parametrize("side", ["base_repeats", "comparison_repeats"])
def test_repeats_of_one_side_alone_prove_a_change_of_the_host(tmp_path, side):
    low = {"base_repeats": 1000, "comparison_repeats": 1200}[side]
    repeats = [recorded(tmp_path / f"{pause}.json", host_bound(pause)) for pause in (low + 20, low + 40)]
    assert against(tmp_path, host_bound(1000), host_bound(1200), **{side: repeats}).verdict == "regressed"


def test_a_recording_given_three_times_is_one(tmp_path):
    base, new = (recorded(tmp_path / f"{pause}.json", host_bound(pause)) for pause in (1000, 1200))
    result = compare(base, new, base_repeats=[base, base], comparison_repeats=[new, new])
    assert result.verdict == "inconclusive"
    assert any("given twice" in warning for warning in result.warnings)


def test_a_module_must_differ_between_all_recordings(tmp_path):
    def run(duration):
        return recorded(tmp_path / f"{duration}.json", lambda trace, _: trace.op("aten::mm", duration))

    result = compare(
        run(1000), run(1300), base_repeats=[run(1001), run(1400)], comparison_repeats=[run(1301), run(1302)]
    )
    assert (result.verdict, result.findings) == ("inconclusive", [])


def test_a_repeat_on_another_device_is_refused(tmp_path):
    base, other = recorded(tmp_path / "a.json", host_bound(10)), Kineto(device="Other GPU")
    other.op("aten::mm", 5)
    with pytest.raises(InputError, match=r"c\.json: not a repeat of .*a\.json: it differs in its device"):
        compare(base, base, base_repeats=other.write(tmp_path / "c.json"))


def test_far_fewer_launches_explain_less_idle_time(tmp_path):
    many, one = host_bound(130, kernel=100, launches=20), host_bound(130, kernel=2000, launches=1)
    assert (against(tmp_path, many, one).verdict, against(tmp_path, one, many).verdict) == ("improved", "regressed")


@pytest.mark.parametrize(
    ("pause", "kernel", "verdict"), [(1100, 50, "unchanged"), (990, 50, "improved"), (900, 150, "regressed")]
)
def test_device_time_decides_when_the_step_cannot(tmp_path, pause, kernel, verdict):
    result = against(tmp_path, host_bound(1000), host_bound(pause, kernel))
    assert (result.verdict, result.step.timing in ("same", "unknown")) == (verdict, True)
    assert summary(result).partition(": ")[2].startswith("the step" if verdict == "unchanged" else "device time")
    assert "sets the pace" not in summary(result)  # under the profiler, that is not known


@pytest.mark.parametrize(("duration", "verdict"), [(200, "regressed"), (20, "improved")])
def test_a_finding_decides_when_the_totals_cannot(tmp_path, duration, verdict):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        trace.op("aten::gelu", duration if changed else 100)

    result = scripted(tmp_path, step)
    assert (result.verdict, result.device.timing) == (verdict, "same")


@pytest.mark.parametrize(("gelu", "verdict"), [(1000, "unchanged"), (1150, "regressed"), (850, "improved")])
def test_parts_decide_by_their_net_change(tmp_path, gelu, verdict):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        trace.op("aten::add", 1000 if changed else 500)
        trace.op("aten::gelu", gelu if changed else 1500)

    result = scripted(tmp_path, step)
    assert (result.verdict, sorted(finding.timing for finding in result.findings)) == (verdict, ["faster", "slower"])


def test_a_findings_size_is_its_bridge_rows_even_beside_another_stream(tmp_path):
    """The two streams share the first 2 ms equally, so the product is charged 3 ms and then 5."""

    def step(trace, changed, _):
        with trace.operator("aten::copy_"):
            trace.kernel("copy_kernel", 2000, stream=8)
        trace.op("aten::mm", 6000 if changed else 4000)

    result = scripted(tmp_path, step)
    (finding,) = result.findings
    assert (finding.base_ms, finding.comparison_ms) == pytest.approx((3, 5), abs=0.01)
    assert bridge(result) == {"aten::mm": round(finding.diff_ms * 1000)}


def test_one_step_a_side_has_no_interval_to_print(tmp_path):
    result = scripted(tmp_path, lambda trace, changed, _: trace.op("aten::mm", 1000 + 500 * changed), steps=1)
    assert (result.verdict, "±" in summary(result)) == ("regressed", False)


def test_a_small_gain_is_none_if_the_steps_measured_longer(tmp_path):
    def step(trace, changed, _):
        trace.wait(500 if changed else 300)
        trace.op("aten::mm", 10_000)
        trace.op("aten::gelu", 20 if changed else 100)

    assert scripted(tmp_path, step).verdict == "unchanged"


def test_a_hidden_collective_costs_nothing_but_still_fails_slower(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        trace.kernel(ALLREDUCE, 8000 if changed else 4000, stream=20)

    result = scripted(tmp_path, step, fail_on="slower")
    assert (result.verdict, result.failed_gates, bridge(result)) == ("unchanged", ["slower"], {})
    assert "costs the step nothing" in result.findings[0].reason


def test_lost_overlap_is_a_regression_even_beside_a_slow_host(tmp_path):
    def step(trace, changed, _):
        trace.wait(5000)
        trace.op("aten::mm", 10_000)
        if changed:
            trace.synchronize()
        trace.kernel(ALLREDUCE, 3000, stream=20)

    result = scripted(tmp_path, step)
    assert (result.verdict, result.findings, bridge(result)["exposed allreduce"]) == ("regressed", [], 3000)


def test_lost_overlap_is_no_regression_if_the_steps_measured_shorter(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        if changed:
            trace.synchronize()
        trace.kernel(ALLREDUCE, 3000, stream=20)
        trace.synchronize()
        trace.wait(6800 if changed else 10_000)

    result = scripted(tmp_path, step)
    assert (result.verdict, bridge(result)["exposed allreduce"]) == ("unchanged", 3000)
    assert result.step.diff_ms == pytest.approx(-0.2, abs=0.02)


@pytest.mark.parametrize(("idle", "verdict"), [(5000, "unchanged"), (0, "regressed")])
def test_where_hosts_set_the_pace_a_jumpy_collective_may_be_their_drift(tmp_path, idle, verdict):
    def step(trace, changed, number):
        trace.wait(idle)
        trace.op("aten::mm", 10_000)
        trace.kernel(ALLREDUCE, 2500 if changed and number else 1000)

    assert scripted(tmp_path, step, steps=12).step.timing == {"unchanged": "same", "regressed": "slower"}[verdict]


@pytest.mark.parametrize(("paused", "verdict", "added"), [((3, 7, 11), "regressed", 4), ((5,), "inconclusive", 4 / 3)])
def test_a_pause_that_recurs_decides_and_a_single_one_leaves_a_doubt(tmp_path, paused, verdict, added):
    def step(trace, changed, number):
        trace.op("aten::mm", 12_000)
        trace.synchronize()
        if changed and number in paused:
            with trace.annotation("log_metrics"):
                trace.wait(15_998)

    result = scripted(tmp_path, step, steps=12)
    assert (result.verdict, result.step.diff_ms) == (verdict, pytest.approx(added))
    assert "log_metrics" in summary(result)


def test_an_ignored_module_is_in_the_bridge_but_in_no_verdict_or_gate(tmp_path):
    def step(trace, changed, _):
        for name in ("Attention_0", "Mlp_0"):
            with trace.module(name), trace.module(f"Linear_{int(name == 'Mlp_0')}"):
                trace.op("aten::mm", 3000 if changed and name == "Mlp_0" else 1000)

    result = scripted(tmp_path, step, ignore="Mlp*", fail_on="slower,step:1%")
    assert (result.verdict, result.findings, result.failed_gates) == ("unchanged", [], [])
    assert bridge(result) == {"ignored modules": 2000}
    assert scripted(tmp_path, step, ignore="Attention").verdict == "regressed"


def test_a_floor_that_the_user_sets_holds_on_a_cpu_whatever_its_value(tmp_path):
    def step(trace, changed, _):
        for _ in range(4 if changed else 3):
            with trace.operator("aten::mm"):
                trace.wait(998)

    assert len(scripted(tmp_path, step).findings) == 1
    assert scripted(tmp_path, step, min_change=100, min_step_share=3).findings == []


def test_a_name_with_an_arrow_is_no_swap(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        trace.kernel("Memcpy HtoD (Pageable -> Device)", 200 if changed else 100)

    assert "Memcpy HtoD (Pageable -> Device) is 0.10 ms slower" in summary(scripted(tmp_path, step))


def accumulating(optimizer, period=4, first=0):
    def step(trace, number):
        trace.op("aten::mm", 5000)
        if (first + number) % period == period - 1:
            trace.op("aten::_fused_adam_", optimizer)

    return step


def test_under_gradient_accumulation_the_optimizer_is_no_spike(tmp_path):
    result = compare(*(recorded(tmp_path / f"{time}.json", accumulating(time), 5) for time in (3000, 12_000)))
    assert (result.verdict, result.step.diff_ms) == ("regressed", pytest.approx(9 / 5))


def test_where_in_the_cycle_a_recording_begins_is_no_change(tmp_path):
    result = compare(*(recorded(tmp_path / f"{first}.json", accumulating(3000, 2, first), 3) for first in (0, 1)))
    assert (result.verdict, result.step.diff_ms) == ("unchanged", pytest.approx(0))


def test_new_work_in_every_few_steps_is_a_finding(tmp_path):
    runs = (recorded(tmp_path / f"{period}.json", accumulating(8000, period), 8) for period in (99, 4))
    assert [(f.name, f.timing, f.diff_ms) for f in compare(*runs).findings] == [("aten::_fused_adam_", "added", 2)]


def test_warming_up_neither_makes_nor_hides_a_change(tmp_path):
    def step(trace, changed, number):
        trace.wait(0 if changed else (60_000, 0, 0, 0, 0)[number])
        trace.op("aten::mm", 6000 if changed else 5000)

    result = scripted(tmp_path, step, steps=5)
    assert (result.verdict, result.step.diff_ms) == ("regressed", pytest.approx(1))


def test_two_wild_steps_do_not_pass_for_a_slower_host(tmp_path):
    def step(trace, changed, number):
        trace.wait(200_000 * changed * (number in (7, 15)))
        trace.op("aten::mm", 5000)

    assert scripted(tmp_path, step, steps=20).verdict == "inconclusive"


def test_a_step_in_which_only_the_host_works_counts(tmp_path):
    def step(trace, changed, number):
        trace.wait(90_000 if changed else 900) if number % 3 == 1 else trace.op("aten::mm", 5000)

    result = scripted(tmp_path, step, steps=9)
    assert (result.verdict, result.step.diff_ms) == ("regressed", pytest.approx(29.7))


def test_ignoring_a_module_that_only_one_run_records_is_no_change(tmp_path):
    def step(trace, changed, _):
        with trace.annotation("nccl:label") if changed else trace.module("Head_0"):
            trace.op("aten::sum", 1000)

    result = scripted(tmp_path, step, ignore="Head")
    assert (result.verdict, any("--ignore" in warning for warning in result.warnings)) == ("unchanged", True)


def test_a_recording_on_both_sides_is_refused(tmp_path):
    base, new = (recorded(tmp_path / f"{pause}.json", host_bound(pause)) for pause in (10, 12))
    with pytest.raises(InputError, match=r"12\.json: is given for both sides"):
        compare(base, new, base_repeats=[new])


def test_lost_overlap_shows_through_a_jittery_host(tmp_path):
    def step(trace, changed, number):
        trace.wait((1000, 9000, 5000)[number - changed])
        trace.op("aten::mm", 10_000)
        if changed:
            trace.synchronize()
        trace.kernel(ALLREDUCE, 3000, stream=20)

    result = scripted(tmp_path, step)
    assert (result.verdict, result.step.timing) == ("regressed", "unknown")
    assert "exposed communication (allreduce, +3.00 ms)" in summary(result)


@pytest.mark.parametrize(
    ("one", "other", "verdict"),
    [
        ("improved", "inconclusive", "inconclusive"),
        ("unchanged", "inconclusive", "inconclusive"),
        ("regressed", "inconclusive", "regressed"),
        ("improved", "regressed", "regressed"),
        ("improved", "unchanged", "improved"),
        ("unchanged", None, "unchanged"),
        (None, None, "inconclusive"),
    ],
)
def test_a_half_that_was_not_judged_hides_no_fault_and_passes_nothing(one, other, verdict):
    assert overall_verdict(one, other) == overall_verdict(other, one) == verdict


def test_the_printed_split_of_time_is_the_verdicts_without_warm_up(tmp_path):
    def step(trace, changed, number):
        trace.wait(500 if changed else 100)
        trace.op("aten::mm", 2000 if changed else 90_000 if number == 0 else 1000)

    result = scripted(tmp_path, step, steps=5)
    (table,) = distribution_tables(result._outcome)
    rows = {row.name: row.numbers for row in table.rows}
    assert rows["Computing Time"][::2] == pytest.approx((1, 2, 1))
    assert rows["E2E Time"][::2] == pytest.approx((result.step.base_ms, result.step.comparison_ms, result.step.diff_ms))
