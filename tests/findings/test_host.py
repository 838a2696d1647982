"""The host, call by call. In the synthetic step the host prepares for 1 ms, then launches 10 kernels of 1 ms."""

from contextlib import nullcontext

import numpy as np
import pytest

from compare_backend.findings.finding import Link
from compare_backend.parsers.names.python_frames import is_user_frame
from compare_backend.report.workbook.links import target_of
from compare_interface import analyze, compare
from tests.captures import CAPTURES, needs_captures
from tests.jobs import recorded, scripted

MAIN, PREPROCESS = "train.py(50): main", "train.py(24): preprocess"


def function(trace, name):
    return trace.span("python_function", name)


def spend(trace, name, milliseconds):
    with function(trace, name):
        trace.wait(milliseconds * 1000)


def synchronise(trace):
    with trace.span("cuda_runtime", "cudaDeviceSynchronize"):
        trace.synchronize()


def training(prepare=lambda trace, changed, number: None, within=lambda trace, changed, number, layer: None, speed=1):
    """`prepare` runs in `preprocess` and `within` in each layer. The new host takes `speed` times as long."""

    def step(trace, changed, number):
        factor = speed if changed else 1
        with function(trace, MAIN):
            with function(trace, PREPROCESS):
                trace.wait(1000 * factor)
                prepare(trace, changed, number)
            for layer in range(10):
                with function(trace, f"model.py({layer + 1}): layer{layer}"):
                    synchronise(trace)
                    trace.wait(50 * factor)
                    within(trace, changed, number, layer)
                    trace.op("aten::mm", 1000)
            synchronise(trace)

    return step


def found(result):
    return [(one.name, one.timing, round(one.diff_ms), one.source) for one in result.findings]


def test_a_slower_machine_is_a_common_factor_and_no_finding(tmp_path):
    result = scripted(tmp_path, training(speed=1.5), 6)
    assert (result.findings, result.host_speed) == ([], pytest.approx(1.5, rel=0.03))


@pytest.mark.parametrize("speed", [0.7, 1, 1.5])
def test_a_slower_function_is_named_on_any_machine(tmp_path, speed):
    result = scripted(tmp_path, training(lambda trace, changed, _: trace.wait(6000 * changed), speed=speed), 6)
    assert found(result) == [("preprocess", "slower", round(5 + speed), "train.py:24")]
    assert result.verdict == "regressed"


def test_a_new_function_is_one_finding_with_all_that_it_calls(tmp_path):
    def prepare(trace, changed, _):
        if changed:
            with function(trace, "text.py(7): tokenise"):
                for helper in range(30):  # each is too small to stand out
                    spend(trace, f"text.py({100 + helper}): helper{helper}", 0.2)

    result = scripted(tmp_path, training(prepare), 4)
    assert found(result) == [("tokenise", "slower", 6, "text.py:7")]
    assert "preprocess (train.py:24)" in result.findings[0].reason


def test_a_function_whose_callees_all_got_slower_is_named(tmp_path):
    def prepare(trace, changed, _):
        with function(trace, "text.py(7): tokenise"):
            for helper in range(8):
                spend(trace, f"text.py({100 + helper}): helper{helper}", 0.1 + 0.5 * changed)

    assert found(scripted(tmp_path, training(prepare), 4)) == [("tokenise", "slower", 4, "text.py:7")]


@pytest.mark.parametrize("helpers", [("text.py(7): clean", None), ("text.py(7): clean", "text.py(7): scrub")])
def test_inlining_or_renaming_a_function_is_no_finding(tmp_path, helpers):
    def prepare(trace, changed, _):
        spend(trace, helpers[changed], 5) if helpers[changed] else trace.wait(5000)

    result = scripted(tmp_path, training(prepare), 4)
    assert (result.verdict, result.findings) == ("unchanged", [])


def test_a_function_that_moved_in_its_file_is_the_same_function(tmp_path):
    step = training(lambda trace, changed, _: spend(trace, f"text.py({7 + 5 * changed}): clean", 2 + 4 * changed))
    result = scripted(tmp_path, step, 4)
    assert found(result) == [("clean", "slower", 4, "text.py:12")]
    assert "only the" not in result.findings[0].reason


def test_a_slow_call_that_the_device_does_not_wait_for_is_no_finding(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 20_000)
        spend(trace, PREPROCESS, 1 + 9 * changed)
        trace.op("aten::mm", 1000)

    result = scripted(tmp_path, step, 4)
    assert (result.verdict, result.findings) == ("unchanged", [])


@pytest.mark.parametrize(("paused", "timing"), [((5,), "unknown"), ((1, 5, 9), "slower")])
def test_a_lone_pause_is_named_but_only_a_recurring_one_decides(tmp_path, paused, timing):
    step = training(lambda trace, changed, number: trace.wait(24_000 * (changed and number in paused)))
    result = scripted(tmp_path, step, 12)
    assert found(result) == [("preprocess", timing, 2 * len(paused), "train.py:24")]
    assert result.verdict == {"unknown": "inconclusive", "slower": "regressed"}[timing]


def test_pauses_that_hit_another_call_each_time_blame_none_of_them(tmp_path):
    def within(trace, changed, number, layer):
        trace.wait(12_000 * (changed and number % 3 == 1 and layer == number % 10))

    result = scripted(tmp_path, training(within=within), 12)
    assert found(result) == [("pauses at varying places", "unknown", 4, None)]
    assert result.verdict == "inconclusive"


def test_a_function_is_still_named_among_stray_pauses(tmp_path):
    def within(trace, changed, number, layer):
        trace.wait(12_000 * (number % 2 and layer == (number + changed) % 10))

    step = training(lambda trace, changed, _: trace.wait(5000 * changed), within)
    assert found(scripted(tmp_path, step, 10)) == [("preprocess", "slower", 5, "train.py:24")]


def test_interruptions_that_fall_in_step_with_the_loop_blame_no_function(tmp_path):
    def within(trace, changed, number, layer):
        trace.wait(12_000 * (not changed and layer == number))

    step = training(lambda trace, changed, _: trace.wait(12_000 * changed), within)
    assert "slower" not in {finding.timing for finding in scripted(tmp_path, step, 8).findings}


def test_a_periodic_function_is_named_beside_a_larger_one_that_both_runs_have(tmp_path):
    def prepare(trace, changed, number):
        spend(trace, "train.py(70): save", 80 * (number % 4 == 2))
        with function(trace, "train.py(80): evaluate"):
            for helper in range(3):
                spend(trace, f"metrics.py({helper + 1}): metric{helper}", (1 + 12 * changed) * (number % 4 == 0))

    result = scripted(tmp_path, training(prepare), 12)
    assert {one.timing for one in result.findings} == {"slower"}
    assert sum(one.diff_ms for one in result.findings) == pytest.approx(9, abs=0.1)


def test_a_pause_that_begins_just_before_an_operator_ends_keeps_its_cause(tmp_path):
    def prepare(trace, changed, _):
        with trace.operator("aten::view"):
            pass
        if changed:
            trace.wait(-0.1)
            spend(trace, "Python GC", 8)

    assert found(scripted(tmp_path, training(prepare), 4)) == [("garbage collection", "slower", 8, None)]


@pytest.mark.parametrize(("stall", "expected"), [(3000, [("Router_0", "slower", 3, None)]), (100, [])])
def test_a_stall_is_named_for_its_module_if_it_matters_to_the_step(tmp_path, stall, expected):
    def step(trace, changed, _):
        with trace.module("Net_0"):
            trace.op("aten::mm", 5000)
            with trace.module("Router_0"):
                synchronise(trace)
                trace.wait(stall * changed)
            trace.op("aten::mm", 5000)
        synchronise(trace)

    assert found(scripted(tmp_path, step)) == expected


def test_an_added_synchronisation_is_charged_the_lead_that_the_host_loses(tmp_path):
    def step(trace, changed, _):
        for _ in range(10):
            spend(trace, PREPROCESS, 0.5)
            trace.op("aten::mm", 1000)
            if changed:
                with trace.operator("aten::item"):
                    synchronise(trace)
        synchronise(trace)

    (finding,) = scripted(tmp_path, step, 4).findings
    assert (finding.timing, finding.diff_ms) == ("slower", pytest.approx(4.5, abs=0.2))
    assert "aten::item" in finding.reason


@pytest.mark.parametrize(("kernel", "kinds"), [(400, {"operator"}), (30, {"idle", "operator"})])
def test_launching_added_work_is_its_own_finding_only_if_it_outweighs_the_work(tmp_path, kernel, kinds):
    def step(trace, changed, _):
        with function(trace, PREPROCESS):
            trace.op("aten::mm", 10_000)
        with function(trace, "train.py(9): log_norms") if changed else nullcontext():
            for _ in range(10 * changed):
                synchronise(trace)
                with trace.operator("aten::norm"):
                    trace.wait(300)
                    trace.kernel("reduce", kernel)
        synchronise(trace)

    result = scripted(tmp_path, step, 4)
    assert {finding.kind for finding in result.findings} == kinds
    assert [round(row.diff_ms) for row in result.bridge if "log_norms" in row.name] == [3]


def test_without_frames_a_pause_at_the_end_of_each_step_is_one_finding(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 10_000)
        synchronise(trace)
        trace.wait(5000 * changed)

    result = scripted(tmp_path, step, 4)
    assert found(result) == [("before aten::mm", "slower", 5, None)]
    assert "with_stack" in result.findings[0].reason


def test_other_work_is_stated_even_where_its_time_is_too_small_to_show(tmp_path):
    def step(trace, changed, _):
        trace.op("aten::mm", 20_000)
        for _ in range(3 * changed):
            trace.op("aten::clone", 2)

    result = scripted(tmp_path, step, 4)
    assert result.findings == []
    assert any("aten::clone 0 to 3" in warning for warning in result.warnings)


def test_a_finding_links_to_its_own_row_of_idle_time(tmp_path):
    def prepare(trace, changed, _):
        spend(trace, "data.py(3): load", 9)
        spend(trace, "text.py(7): clean", 0.1 + 4 * changed)

    result = scripted(tmp_path, training(prepare), 4)
    rows = result.tables["IdleTime"]
    (row,) = np.flatnonzero(rows["Finding"].notna())
    assert (rows["Function"][row], rows["Diff(ms)"][row]) == ("clean (text.py:7)", pytest.approx(4))
    sheets, link = result._outcome.sheets, result._outcome.findings[0].link
    assert target_of(link, sheets) == target_of(Link("idle", int(row)), sheets)


def test_one_run_names_the_function_that_the_device_waits_for(tmp_path):
    step = training(lambda trace, *_: trace.wait(5000))
    result = analyze(recorded(tmp_path / "run.json", lambda trace, number: step(trace, False, number)))
    assert "preprocess" in repr(result)
    idle = result.tables["StepBridge"].set_index("Name")["Duration(ms)"]
    assert idle["idle: Python in preprocess"] == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize(
    ("frame", "is_user"),
    [
        ("/home/me/train.py(3): main", True),
        ("torch/optim/adam.py(9): step", False),
        ("/usr/lib/python3.11/json/encoder.py(9): encode", False),
        (f"hz/c{'a1' * 25}z.py(506): call", False),  # Inductor's output
    ],
)
def test_whose_frame_it_is(frame, is_user):
    assert is_user_frame(frame) == is_user


@needs_captures
@pytest.mark.parametrize(
    ("folder", "words", "milliseconds", "source"),
    [
        ("empty_cache_each_step", "allocator", 21.55 - 14.27, None),
        ("gc_moving_pause", "garbage collection", 23.91 - 14.27, None),
        ("launch_blocking", "launches block", 10.43 - 7.86, None),
        ("checkpoint_thread", "dumps", 11.38, None),
        ("batch_made_on_cpu", "aten::randn", 40, "train.py:41"),
    ],
)
def test_each_known_cause_is_the_only_finding(folder, words, milliseconds, source):
    result = compare(*(CAPTURES / "causes" / folder / side for side in ("base", "new")), jobs=1, disable_details=True)
    (finding,) = result.findings
    assert (result.verdict, finding.kind, finding.source) == ("regressed", "idle", source)
    assert words in finding.reason
    assert finding.diff_ms == pytest.approx(milliseconds, rel=0.05)
    assert result.host_speed == pytest.approx(1, abs=0.03)


@needs_captures
@pytest.mark.parametrize("runs", [(0, 1), (1, 2), (3, 1), (3, 4)])
def test_reruns_on_a_loaded_cpu_have_no_finding_on_the_host(runs):
    result = compare(*(CAPTURES / "cpu" / "reruns" / f"run{run}.json.gz" for run in runs), jobs=1, disable_details=True)
    assert [finding.name for finding in result.findings if finding.kind == "idle"] == []
