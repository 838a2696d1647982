"""The module tree: own and total time, backward work, recomputation."""

import json
from contextlib import ExitStack

import pytest

from compare_backend.model.columns import sum_by
from compare_backend.parsers.folders.locate import find_sources
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.trees.tree import build_tree
from compare_interface import InputError, compare
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.parsers.kineto.traces import self_device_time
from tests.synthetic import Kineto

GPT = SAMPLES / "gpt"


def totals(result, column="Base Device Self Time(ms)"):
    table = result.tables["ModuleCompareStatistic"]
    rows = table[table["Operator Name"] == "[ TOTAL ]"]
    return {name: round(time * 1000, 6) for name, time in zip(rows["Module Name"], rows[column], strict=True)}


def against_itself(trace, tmp_path):
    path = trace.write(tmp_path / "trace.json")
    return compare(path, path)


@pytest.fixture(scope="module")
def gpt():
    return compare(GPT / "base", GPT / "candidate", disable_details=True)


@pytest.mark.parametrize(("run", "side"), [("base", "Base"), ("candidate", "Comparison")])
def test_forward_totals_equal_a_separate_reading(gpt, run, side):
    expected = json.loads((GPT / "forward_totals_us.json").read_text())[run]
    found = totals(gpt, f"{side} Device Total Time(ms)")
    forward = {name.rpartition(" ")[2]: time for name, time in found.items() if name.startswith("/ ")}
    assert forward == pytest.approx(expected, abs=0.001)


def test_self_times_add_up_to_the_files_total(gpt):
    assert sum(totals(gpt).values()) == pytest.approx(100690.707, abs=0.001)
    assert sum(totals(gpt, "Comparison Device Self Time(ms)").values()) == pytest.approx(120666.021, abs=0.001)


def test_the_unfused_attention_gained_most(gpt):
    gains = totals(gpt, "Device Self Time Diff(ms)")
    assert all(name.endswith("Attention_2") for name in sorted(gains, key=gains.get)[-2:])


@pytest.mark.parametrize("run", ["base", "candidate"])
def test_self_device_time_agrees_with_pytorch(run):
    tree = build_tree(read_trace(find_sources(GPT / run)[0], Reading()))
    text = tree.trace.text
    found = dict(zip(text, sum_by(tree.trace.host.name, self_device_time(tree), len(text)) / 1000, strict=True))
    rows = json.loads((GPT / run / "torch_totals.json").read_text())
    expected = {row["name"]: row["self_device_us"] for row in rows if row["name"].startswith("aten::")}
    assert len(expected) > 50
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)


@needs_captures
def test_only_the_inserted_linear_is_one_sided():
    result = compare(GPT / "base", CAPTURES / "h200/gpt/inserted", disable_details=True)
    table = result.tables["ModuleCompareStatistic"]
    lone = table[(table["Base Number"] == 0) != (table["Comparison Number"] == 0)]
    assert set(lone["Module Name"]) == {"/ GPT_0/ Block_0/ Linear_2", "/[ BACKWARD ]/ GPT_0/ Block_0/ Linear_2"}
    assert set(lone["Dotted Name"]) == {"blocks.0.extra"}


def forward_pass(trace):
    with trace.module("Net_0"):
        with trace.module("Linear_0"):
            trace.op("aten::addmm", 10, sequence=1)
        trace.op("aten::relu", 3, sequence=2)
    trace.op("aten::sum", 1, sequence=3)


def test_backward_work_goes_to_its_forward_module_and_rolls_up(tmp_path):
    trace = Kineto()
    forward_pass(trace)
    for name, sequence, duration in (("SumBackward0", 3, 2), ("ReluBackward0", 2, 4), ("AddmmBackward0", 1, 20)):
        with trace.node(name, sequence):
            trace.op("aten::mul", duration)
    result = against_itself(trace, tmp_path)
    assert totals(result) == {
        "/ Net_0": 3,
        "/ Net_0/ Linear_0": 10,
        "/[ BACKWARD ]/ Net_0": 4,
        "/[ BACKWARD ]/ Net_0/ Linear_0": 20,
        "[ NO MODULE ]": 3,
    }
    assert totals(result, "Base Device Total Time(ms)")["/[ BACKWARD ]/ Net_0"] == 24


def test_the_last_operator_with_a_sequence_number_made_the_node(tmp_path):
    trace = Kineto()
    with trace.module("First_0"):
        trace.op("aten::view", sequence=5)
    with trace.module("Second_0"):
        trace.op("aten::mul", 1, sequence=5)
    with trace.node("MulBackward0", 5):
        trace.op("aten::mul", 7)
    assert totals(against_itself(trace, tmp_path))["/[ BACKWARD ]/ Second_0"] == 7


def test_a_flow_wins_over_the_sequence_number(tmp_path):
    trace = Kineto()
    with trace.module("First_0"), trace.operator("aten::mul", sequence=5) as forward:
        trace.kernel("mul", 1)
    with trace.module("Second_0"):
        trace.op("aten::mul", 1, sequence=5)
    with trace.node("MulBackward0", 5):
        function = trace.events[-1]
        trace.op("aten::mul", 7)
    for phase, event in (("s", forward), ("f", function)):
        trace.events.append({"ph": phase, "cat": "fwdbwd", "id": 1} | {key: event[key] for key in ("pid", "tid", "ts")})
    assert totals(against_itself(trace, tmp_path))["/[ BACKWARD ]/ First_0"] == 7


def test_recomputed_modules_keep_their_work_under_their_backward_path(tmp_path):
    trace = Kineto()
    forward_pass(trace)
    with trace.node("ReluBackward0", 2):
        with trace.module("Linear_0"):
            trace.op("aten::addmm", 11)
        trace.op("aten::threshold_backward", 4)
    found = totals(against_itself(trace, tmp_path))
    assert (found["/ Net_0/ Linear_0"], found["/[ BACKWARD ]/ Net_0/ Linear_0"]) == (10, 11)
    assert found["/[ BACKWARD ]/ Net_0"] == 4


def test_a_module_on_another_thread_does_not_claim_the_work(tmp_path):
    trace = Kineto()
    with trace.module("Net_0"):
        trace.op("aten::mm", 5)
        trace.thread = 3
        trace.op("aten::copy_", 8)
        trace.thread = 1
    assert totals(against_itself(trace, tmp_path)) == {"/ Net_0": 5, "[ NO MODULE ]": 8}


def test_without_a_device_operators_self_time_is_the_device_time(tmp_path):
    trace = Kineto()
    with trace.module("Net_0"), trace.operator("aten::linear"), trace.operator("aten::addmm"):
        trace.wait(40)
    result = against_itself(trace, tmp_path)
    assert totals(result) == {"/ Net_0": 44}  # 40, and 2 for each operator's own span
    kernels = result.tables["KernelCompare"]
    assert dict(zip(kernels["Kernel"], kernels["Base Total Duration(us)"], strict=True)) == {
        "aten::linear": 2,
        "aten::addmm": 42,
    }
    assert any("the CPU is the device" in warning for warning in result.warnings)


def test_calls_nested_past_the_limit_are_refused_by_file_name(tmp_path):
    trace = Kineto()
    with ExitStack() as spans:
        spans.enter_context(trace.annotation("forward"))
        for _ in range(2001):
            spans.enter_context(trace.operator("aten::deep"))
    with pytest.raises(InputError, match=r"trace\.json: calls are nested more than 2,000 deep"):
        against_itself(trace, tmp_path)


def test_a_templated_return_type_is_not_a_kernels_type(tmp_path):
    trace = Kineto()
    trace.op("aten::mv", 5, kernel="std::enable_if<!(false), void>::type internal::gemvx::kernel<int, 7>(Params<int>)")
    path = trace.write(tmp_path / "trace.json")
    assert compare(path, path, use_kernel_type=True).tables["KernelTypeCompare"]["Kernel Type"].tolist() == ["kernel"]
