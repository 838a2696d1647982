import pytest

from tests.beans.building import compared, rows, sides, training
from tests.synthetic import Kineto

TIMES = ("Device Self Time(ms)", "Number", "Device Total Time(ms)")
NET, LINEAR, BACKWARD = "/ Net_0", "/ Net_0/ Linear_0", "/[ BACKWARD ]"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return compared(tmp_path_factory.mktemp("modules"), training(100), training(150)).tables


def test_statistic_has_self_and_total_time_of_each_pass(tables):
    table = tables["ModuleCompareStatistic"]
    totals = table[table["Operator Name"] == "[ TOTAL ]"]
    assert rows(totals, "Module Name", "Module Level", *sides(*TIMES), "Device Total Time Diff(ms)") == [
        (NET, 1, 0.010, 1, 0.110, 0.010, 1, 0.160, 0.05),
        (LINEAR, 2, 0.100, 1, 0.100, 0.150, 1, 0.150, 0.05),
        (BACKWARD + NET, 2, 0, 0, 0.104, 0, 0, 0.154, 0.05),
        (BACKWARD + LINEAR, 3, 0.104, 1, 0.104, 0.154, 1, 0.154, 0.05),
        ("/Optimizer.step#SGD.step", 1, 0.008, 1, 0.008, 0.008, 1, 0.008, 0),
        ("[ NO MODULE ]", 0, 0.053, 0, 0.053, 0.053, 0, 0.053, 0),
    ]
    assert list(totals["Module Class"][:2]) == ["nn.Module: Net", "nn.Module: Linear"]


def test_operator_rows_leave_totals_blank_and_show_the_self_ratio(tables):
    table = tables["ModuleCompareStatistic"]
    shown = ("Base Kernel Details", "Base Device Total Time(ms)", "Device Total Time Diff(ms)", "Diff Total Ratio")
    assert rows(table[table["Operator Name"] == "aten::linear"], *shown, "Device Self Time Diff(ms)") == [
        ("sgemm, [number: 1], [duration_ms: 0.100]", None, None, 1.5, 0.05)
    ]


def test_detail_lists_each_call_and_then_its_operators(tables):
    shown = ("Module Name", "Base Operator Name", "Base Device Self Time(us)", "Base Device Total Time(us)")
    assert rows(tables["ModuleCompare"], *shown, "Device Self Time Diff(us)") == [
        (NET, "TOTAL", 10, 110, 0),
        (NET, "aten::relu", 10, None, 0),
        (LINEAR, "TOTAL", 100, 100, 50),
        (LINEAR, "aten::linear", 100, None, 50),
        (BACKWARD + LINEAR, "TOTAL", 104, 104, 50),
        (BACKWARD + LINEAR, "aten::mm", 100, None, 50),
        (BACKWARD + LINEAR, "aten::add_", 4, None, 0),
        ("/Optimizer.step#SGD.step", "TOTAL", 8, 8, 0),
        ("/Optimizer.step#SGD.step", "aten::_foreach_add_", 8, None, 0),
        ("[ NO MODULE ]", "TOTAL", 53, 53, 0),
        ("[ NO MODULE ]", "aten::sum", 6, None, 0),
        ("[ NO MODULE ]", "c10d::allreduce_", 40, None, 0),
        ("[ NO MODULE ]", "cudaMemsetAsync", 2, None, 0),
        ("[ NO MODULE ]", "[ NO LAUNCH RECORDED ]", 5, None, 0),
    ]


def net(child, *calls):
    trace = Kineto()
    with trace.module("Net_0"), trace.module(child):
        for call in calls:
            trace.op(*call)
    return trace


def test_one_sided_operators_have_rows(tmp_path):
    result = compared(tmp_path, net("Act_0", ("aten::tanh", 30)), net("Act_0", ("aten::gelu", 20)))
    table = result.tables["ModuleCompareStatistic"][2:]
    assert rows(table, "Operator Name", *sides("Device Self Time(ms)"), "Diff Total Ratio", "Only In") == [
        ("aten::tanh", 0.03, 0, 0, "base"),
        ("aten::gelu", 0, 0.02, float("inf"), "comparison"),
    ]


def test_op_name_map_pairs_modules_and_their_operators(tmp_path):
    runs = net("Old_0", ("my::slow", 30)), net("Shiny_0", ("my::fast", 20))
    assert compared(tmp_path, *runs).tables["ModuleCompareStatistic"]["Only In"].notna().sum() == 4
    tables = compared(tmp_path, *runs, op_name_map={"Old": "Shiny", "my::slow": "my::fast"}).tables
    shown = ("Operator Name", "Comparison Operator Name", "Comparison Module Name", "Device Self Time Diff(ms)")
    assert rows(tables["ModuleCompareStatistic"][1:], *shown) == [
        ("[ TOTAL ]", None, "/ Net_0/ Shiny_0", -0.01),
        ("my::slow", "my::fast", "/ Net_0/ Shiny_0", -0.01),
    ]
    assert rows(tables["ModuleCompare"][2:], *sides("Operator Name")) == [("my::slow", "my::fast")]
