import pytest

from compare_backend.beans.calls import context
from tests.beans.building import compared, operators, rows, sheet, sides, training, workbook
from tests.synthetic import Kineto

INF = float("inf")
STATISTIC = ("Operator Name", *sides("Device Duration(ms)", "Operator Number"))
CALLS = sides("Operator Name", "Device Duration(us)")


def test_statistic_is_sorted_by_diff_and_keeps_one_sided_operators(tmp_path):
    base = operators(("aten::mm", 100, 20), ("aten::tanh", 30), ("aten::mm", 80), ("aten::view",))
    comparison = operators(("aten::mm", 100, 20), ("aten::gelu", 10), ("aten::mm", 130), ("aten::view",))
    tables = compared(tmp_path, base, comparison).tables
    assert rows(tables["OperatorCompareStatistic"], "Top", *STATISTIC, "Diff Duration(ms)", "Diff Ratio") == [
        (1, "aten::mm", 0.2, 2, 0.25, 2, 0.05, 1.25),
        (2, "aten::gelu", 0, 0, 0.01, 1, 0.01, INF),
        (3, "aten::view", 0, 1, 0, 1, 0, 1),
        (4, "aten::tanh", 0.03, 1, 0, 0, -0.03, 0),
    ]
    assert rows(tables["OperatorCompare"], *CALLS, "Diff Duration(us)", "Diff Ratio") == [
        ("aten::mm", 120, "aten::mm", 120, 0, 1),
        ("aten::tanh", 30, None, 0, -30, 0),
        (None, 0, "aten::gelu", 10, 10, INF),
        ("aten::mm", 80, "aten::mm", 130, 50, 1.625),
        ("aten::view", 0, "aten::view", 0, 0, 1),
    ]
    assert rows(tables["OperatorCompare"][:1], "Base Input Shape", "Base Kernel Details") == [
        ("N/A", "mm_kernel [duration: 100.0]\nmm_kernel [duration: 20.0]")
    ]


@pytest.mark.parametrize("category", ["user_annotation", "cpu_op"])
def test_an_annotation_hides_no_operator(tmp_path, category):
    labelled = Kineto()
    with labelled.span(category, "## backward ##"):
        labelled.op("aten::mm", 7)
        labelled.op("aten::add", 3)
    table = compared(tmp_path, labelled, operators(("aten::mm", 7), ("aten::add", 3))).tables["OperatorCompare"]
    assert rows(table, *CALLS) == [("aten::mm", 7, "aten::mm", 7), ("aten::add", 3, "aten::add", 3)]


def fused(name, mm):
    """Five kernels, one of them the outer operator's own."""
    trace = Kineto()
    with trace.operator(name):
        trace.kernel("own", 1)
        trace.op("aten::mm", mm, 10)
        trace.op("aten::add", 2, 2)
    return trace


def test_max_kernel_num_splits_a_pair_and_keeps_its_own_kernels(tmp_path):
    runs = fused("my::block", 10), fused("my::block", 30)
    whole = compared(tmp_path, *runs, max_kernel_num=5).tables
    assert rows(whole["OperatorCompare"], *CALLS) == [("my::block", 25, "my::block", 45)]
    split = compared(tmp_path, *runs, max_kernel_num=4).tables
    assert rows(split["OperatorCompare"], *CALLS) == [
        ("my::block", 1, "my::block", 1),
        ("aten::mm", 20, "aten::mm", 40),
        ("aten::add", 4, "aten::add", 4),
    ]
    book = workbook(tmp_path, *runs, "--max_kernel_num", "4", "--disable_details")
    assert [cell.value for cell in book["OperatorCompareStatistic"][4]][1:6] == ["aten::mm", 0.02, 1, 0.04, 1]


def test_max_kernel_num_never_splits_a_one_sided_operator(tmp_path):
    table = compared(tmp_path, fused("my::a", 10), fused("my::b", 10), max_kernel_num=4).tables["OperatorCompare"]
    assert rows(table, *CALLS) == [("my::a", 25, None, 0), (None, 0, "my::b", 25)]


def test_op_name_map_pairs_calls_and_statistic_rows(tmp_path):
    runs = operators(("my::slow", 30)), operators(("my::fast", 20))
    book = workbook(tmp_path, *runs, "--op_name_map", "{'my::fast': 'my::slow'}")
    (statistic,) = book["OperatorCompareStatistic"].iter_rows(min_row=4, values_only=True)
    assert (*statistic[1:6], statistic[8]) == ("my::slow", 0.03, 1, 0.02, 1, "my::fast")
    (call,) = book["OperatorCompare"].iter_rows(min_row=4, values_only=True)
    assert (call[1], call[6], call[11]) == ("my::slow", "my::fast", -10)


def products(*sizes):
    """One marked step. Without the marker, each product would be taken for a step of a sweep over sizes."""
    trace = Kineto()
    with trace.step(1):
        for size in sizes:
            trace.op("aten::mm", size, shapes=[[size, 8], [8, 8]])
    return trace


def test_use_input_shape_keeps_other_shapes_apart(tmp_path):
    runs, durations = (products(1, 2), products(1, 3)), sides("Device Duration(us)")
    assert rows(compared(tmp_path, *runs).tables["OperatorCompare"], *durations) == [(1, 1), (2, 3)]
    calls = workbook(tmp_path, *runs, "--use_input_shape")["OperatorCompare"].iter_rows(min_row=4, values_only=True)
    assert [(call[5], call[10]) for call in calls] == [(1, 1), (2, 0), (0, 3)]


def test_among_equal_names_the_extra_call_is_the_one_with_other_shapes(tmp_path):
    table = compared(tmp_path, products(1, 2, 3), products(1, 9, 2, 3)).tables["OperatorCompare"]
    assert rows(table, *sides("Device Duration(us)")) == [(1, 1), (0, 9), (2, 2), (3, 3)]


def test_an_extra_backward_run_shifts_nothing(tmp_path):
    def run(backward_runs):
        trace = Kineto()
        for iteration, count in enumerate(backward_runs, 1):
            trace.op("aten::mm", iteration, sequence=iteration)
            for _ in range(count):
                with trace.node("MmBackward0", iteration):
                    trace.op("aten::mm", 10 * iteration)
        return trace

    table = compared(tmp_path, run([1, 1, 1]), run([2, 1, 1])).tables["OperatorCompare"]
    assert rows(table, *sides("Device Duration(us)")) == [(1, 1), (10, 10), (0, 10), (2, 2), (20, 20), (3, 3), (30, 30)]


def steps(*durations):
    """The device lags, so each step's kernel runs after its step has ended on the host."""
    trace = Kineto()
    for number, duration in enumerate(durations, 1):
        with trace.step(number), trace.module("Net_0"):
            trace.op("aten::mm", duration)
    return trace


def test_a_gpu_step_is_chosen_in_every_sheet(tmp_path):
    runs = steps(1000, 2000, 3000), steps(4000, 5000, 6000)
    tables = compared(tmp_path, *runs, base_step=2, comparison_step="3").tables
    assert rows(tables["OperatorCompareStatistic"], *STATISTIC) == [("aten::mm", 2, 1, 6, 1)]
    assert rows(tables["ModuleCompare"][:1], *sides("Device Total Time(us)")) == [(2000, 6000)]
    assert rows(tables["KernelCompare"], *sides("Total Duration(us)", "Calls")) == [(2000, 1, 6000, 1)]
    assert rows(tables["OverallMetrics"][:1], *sides("Duration(ms)")) == [(2, 6)]
    assert rows(tables["ApiCompare"], *sides("Calls")) == [(1, 1), (1, 1)]
    book = workbook(tmp_path, *runs, "--base_step", "3", "--comparison_step", "1")
    assert [cell.value for cell in book["OperatorCompareStatistic"][4]][2:6] == [3, 1, 4, 1]


def test_long_captures_list_only_the_median_step(tmp_path, monkeypatch):
    runs, durations = (steps(30, 10, 20), steps(50, 60, 40)), sides("Device Duration(us)")
    everything = [(30, 50), (10, 60), (20, 40)]
    monkeypatch.setattr(context, "MAX_DETAILED_CALLS", 6)  # three module calls and three operators
    assert rows(compared(tmp_path, *runs).tables["OperatorCompare"], *durations) == everything
    monkeypatch.setattr(context, "MAX_DETAILED_CALLS", 5)
    result = compared(tmp_path, *runs)
    assert rows(result.tables["OperatorCompare"], *durations) == [(20, 50)]
    assert rows(result.tables["ModuleCompare"], *sides("Device Self Time(us)")) == [(20, 50), (20, 50)]
    assert rows(result.tables["OperatorCompareStatistic"], *STATISTIC) == [("aten::mm", 0.06, 3, 0.15, 3)]
    assert "(base: 3, comparison: 1)" in sheet(result, "ModuleCompare").note
    assert "--all_details" in workbook(tmp_path, *runs)["OperatorCompare"]["A2"].value
    assert rows(compared(tmp_path, *runs, all_details=True).tables["OperatorCompare"], *durations) == everything


def test_gpu_flow_cat_names_the_flows_that_link_launches(tmp_path):
    trace = Kineto()
    with trace.operator("aten::mm") as operator:
        kernel = trace.kernel("sgemm", 5, api=None)
    kernel["args"] = {}
    for phase, event in (("s", operator), ("f", kernel)):
        place = {key: event[key] for key in ("pid", "tid", "ts")}
        trace.events.append({"ph": phase, "cat": "my_flow", "name": "launch", "id": 1} | place)
    for options, duration in (({}, 0), ({"gpu_flow_cat": "my_flow"}, 5)):
        table = compared(tmp_path, trace, trace, **options).tables["OperatorCompare"]
        assert rows(table[:1], *CALLS) == [("aten::mm", duration, "aten::mm", duration)]


def test_api_sheet_has_host_time_at_any_depth(tmp_path):
    """A launch takes 2 us, and each span 2 us more than what it holds."""

    def run(calls, pause):
        trace = Kineto()
        with trace.step(1), trace.module("Net_0"):
            for _ in range(calls):
                with trace.operator("aten::linear"):
                    trace.wait(pause)
                    trace.op("aten::mm", 1)
        return trace

    table = compared(tmp_path, run(2, 4), run(1, 19)).tables["ApiCompare"]
    figures = sides("Total Duration(ms)", "Self Time(ms)", "Avg Duration(ms)", "Calls")
    assert rows(table, "api name", *figures) == [
        ("aten::linear", 0.020, 0.012, 0.010, 2, 0.025, 0.021, 0.025, 1),
        ("aten::mm", 0.008, 0.004, 0.004, 2, 0.004, 0.002, 0.004, 1),
        ("cudaLaunchKernel", 0.004, 0.004, 0.002, 2, 0.002, 0.002, 0.002, 1),
    ]
    ratios = (f"Diff {name} Ratio" for name in ("Total", "Self", "Avg", "Calls"))
    assert rows(table[:1], *ratios) == [(1.25, 1.75, 2.5, 0.5)]


def test_work_outside_operators_has_rows_of_its_own(tmp_path):
    table = compared(tmp_path, training(), training()).tables["OperatorCompareStatistic"]
    assert rows(table[-2:], *STATISTIC) == [
        ("cudaMemsetAsync", 0.002, 1, 0.002, 1),
        ("[ NO LAUNCH RECORDED ]", 0.005, 1, 0.005, 1),
    ]
