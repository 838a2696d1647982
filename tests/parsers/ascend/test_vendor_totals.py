"""Real captures against the totals that the vendor's own tools wrote beside them."""

import csv
import json
import sqlite3
from collections import Counter
from contextlib import closing
from functools import cache

import pytest

from compare_interface import compare
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.parsers.ascend.reading import by_kind, by_launcher, module_self_times, overall, read

pytestmark = needs_captures

ASCEND = CAPTURES / "ascend"
MLP = "mlp-5steps/host_59186_20260601142437309_ascend_pt"
MLP_BY_MSPROF = f"{MLP}/PROF_000001_20260601142437347_00059186NEKMCJOO"
CSV_ONLY = [f"qwen3-csv-only/rank_{rank}_ascend_pt" for rank in (0, 2)]
SPLIT = ("Computing Time", "Uncovered Communication Time", "Free Time")
VENDOR_SPLIT = ("Computing", "Communication(Not Overlapped)", "Free")


def alexnet(kind, chips="ab", levels="01"):
    ranks = (("0", 0), ("1", 0), ("1", 1))
    return [f"alexnet-910{c}/{kind}-level{n}/rank{rank}_ascend_pt" for c in chips for n, rank in ranks if n in levels]


EVERY_CAPTURE = [*alexnet("text"), *alexnet("db"), MLP, MLP_BY_MSPROF, *CSV_ONLY, "msprof-one-kernel"]


@cache
def with_itself(capture):
    return compare(ASCEND / capture, ASCEND / capture, use_kernel_type=True)


def vendor_rows(capture, name):
    (path,) = (ASCEND / capture).glob(f"*/{name}*.csv")
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def analysis(capture, query):
    path = ASCEND / capture / "ASCEND_PROFILER_OUTPUT/analysis.db"
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(query).fetchall()


def split(result):
    return [overall(result)[label] for label in SPLIT]


@pytest.mark.parametrize("capture", [*alexnet("text"), MLP, *CSV_ONLY])
def test_time_split_is_that_of_step_trace_time(capture):
    steps = vendor_rows(capture, "step_trace_time")
    expected = [sum(float(step[column]) for step in steps) for column in VENDOR_SPLIT]
    assert split(with_itself(capture)) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("step", range(3, 8))
def test_each_step_is_that_of_step_trace_time(step):
    (row,) = (row for row in vendor_rows(MLP, "step_trace_time") if row["Step"] == str(step))
    result = compare(ASCEND / MLP, ASCEND / MLP, base_step=step, comparison_step=step, enable_profiling_compare=True)
    assert split(result) == pytest.approx([float(row[column]) for column in VENDOR_SPLIT], abs=0.1)


@pytest.mark.parametrize("capture", [*alexnet("text", "b", "1"), MLP, MLP_BY_MSPROF, *CSV_ONLY, "msprof-one-kernel"])
def test_kernel_types_are_those_of_op_statistic(capture):
    table = with_itself(capture).tables["KernelTypeCompare"]
    table = table[~table["Core Type"].isin(["COPY", "COMMUNICATION"])].set_index(["Kernel Type", "Core Type"])
    rows = {(row["OP Type"], row["Core Type"]): row for row in vendor_rows(capture, "op_statistic")}
    assert table["Base Calls"].to_dict() == {key: int(row["Count"]) for key, row in rows.items()}
    expected = {key: float(row["Total Time(us)"]) for key, row in rows.items()}
    assert table["Base Total Duration(us)"].to_dict() == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize("capture", [*alexnet("text", "b"), MLP])
def test_operators_device_time_is_that_of_operator_details(capture):
    own, total = Counter(), Counter()
    for row in vendor_rows(capture, "operator_details"):
        own[row["Name"]] += float(row["Device Self Duration(us)"])
        total[row["Name"]] += float(row["Device Total Duration(us)"])
    assert by_launcher(read(ASCEND / capture)) == pytest.approx(dict(+own), rel=0.001)
    # The sheet has outermost calls only, so only operators that never run inside another compare.
    table = with_itself(capture).tables["OperatorCompareStatistic"].set_index("Operator Name")
    outermost = [name for name in +total if name.startswith("autograd::engine") or name == "aten::linear"]
    assert outermost
    found = [table.loc[name, "Base Device Duration(ms)"] * 1000 for name in outermost]
    assert found == pytest.approx([total[name] for name in outermost], rel=0.001)


@pytest.mark.parametrize("capture", alexnet("db"))
def test_database_split_is_that_of_analysis_db(capture):
    (expected,) = analysis(capture, "SELECT computing, communication_not_overlapped, free FROM StepTraceTime")
    # On the 910A, StepTraceTime's communication is less than that of the file's own CommAnalyzerTime.
    compared = 1 if "910a" in capture else 3
    assert split(with_itself(capture))[:compared] == pytest.approx(expected[:compared], abs=0.1)


@pytest.mark.parametrize("capture", alexnet("db", levels="1"))
def test_database_collectives_are_those_of_analysis_db(capture):
    figures = "COUNT(*), SUM(elapse_time) * 1000, MAX(elapse_time) * 1000, MIN(elapse_time) * 1000"
    (expected,) = analysis(capture, f"SELECT {figures} FROM CommAnalyzerTime")
    row = with_itself(capture).tables["CommunicationCompare"].iloc[0]
    found = [row["Base Calls"], *(row[f"Base {figure} Duration(us)"] for figure in ("Total", "Max", "Min"))]
    assert (row["Base Communication OP Name"], found) == ("allreduce", pytest.approx(expected, abs=0.1))


@pytest.mark.parametrize("capture", alexnet("db", levels="0"))
def test_level0_databases_list_each_collective_once(capture):
    table = with_itself(capture).tables["CommunicationCompare"]
    assert table["Base Calls"].tolist() == [4]  # the rows of COMMUNICATION_OP


@pytest.mark.parametrize("capture", alexnet("db", chips="b"))
def test_a_databases_swapped_shapes_and_types_are_put_right(capture):
    calls = with_itself(capture).tables["OperatorCompare"]
    first = calls[calls["Base Operator Name"] == "aten::conv2d"].iloc[0]
    assert (first["Base Input Shape"][:12], first["Base Input Type"][:5]) == ("32,3,224,224", "float")


def test_a_rank_that_waits_on_one_plane_of_several_is_seen_to_wait():
    """The first all-reduce opens with one Notify_Wait of 78.76 ms, of which at most 4.03 ms overlap computing."""
    table = with_itself(alexnet("text", chips="b", levels="1")[0]).tables["OverallMetrics"].set_index("Index")
    assert table.loc["\t\tWait", "Base Duration(ms)"] > 78.76 - 4.03


@pytest.mark.parametrize("capture", alexnet("text", levels="1"))
def test_bandwidth_is_that_of_the_total_in_communication_json(capture):
    (step,) = json.loads((ASCEND / capture / "ASCEND_PROFILER_OUTPUT/communication.json").read_text()).values()
    total = step["collective"]["Total Op Info"]["Communication Bandwidth Info"]["SDMA"]
    expected = total["Transit Size(MB)"] / total["Transit Time(ms)"]
    assert read(ASCEND / capture).capture.bandwidths == {"SDMA": pytest.approx(expected)}


@pytest.mark.parametrize("capture", [*alexnet("text"), MLP, *CSV_ONLY])
def test_compute_and_communication_are_the_sum_of_kernel_details(capture):
    expected = sum(float(row["Duration(us)"]) for row in vendor_rows(capture, "kernel_details"))
    trace = read(ASCEND / capture)
    assert by_kind(trace)["compute"] + by_kind(trace).get("communication", 0) == pytest.approx(expected, abs=0.1)
    assert trace.capture.warnings == ()


@pytest.mark.parametrize("export", ["text-level0", "text-level1", "db-level0", "db-level1"])
def test_two_chips_pair_module_by_module_with_backward_rows(export):
    base, comparison = (ASCEND / f"alexnet-910{chip}/{export}/rank0_ascend_pt" for chip in "ab")
    result = compare(base, comparison, enable_operator_compare=True, disable_details=True)
    table = result.tables["ModuleCompareStatistic"]
    backward = table[(table["Operator Name"] == "[ TOTAL ]") & table["Module Name"].str.startswith("/[ BACKWARD ]")]
    timed = backward[(backward["Base Device Self Time(ms)"] > 0) & (backward["Comparison Device Self Time(ms)"] > 0)]
    classes = Counter(timed["Module Class"].str.rpartition(" ")[2])
    assert [classes[name] for name in ("Conv2d", "Linear", "MaxPool2d", "ReLU")] == [5, 3, 3, 7]  # AlexNet's layers
    assert sum(module_self_times(result).values()) == pytest.approx(sum(by_kind(read(base)).values()), abs=0.1)


def test_two_exports_of_one_run_show_no_kernel_difference():
    table = compare(ASCEND / MLP, ASCEND / MLP_BY_MSPROF).tables["KernelCompare"]
    assert table["Base Calls"].sum() == len(vendor_rows(MLP, "kernel_details"))
    for figure in ("Calls", "Total Duration(us)", "Max Duration(us)", "Min Duration(us)"):
        assert table[f"Base {figure}"].tolist() == table[f"Comparison {figure}"].tolist()


@pytest.mark.parametrize("capture", EVERY_CAPTURE)
def test_a_capture_does_not_differ_from_itself(capture):
    result = with_itself(capture)
    assert (result.verdict, result.findings) == ("unchanged", [])
    differences = [(table, column) for table in result.tables.values() for column in table if "Diff" in column]
    assert differences
    for table, column in differences:
        assert set(table[column].dropna()) <= {1 if "Ratio" in column else 0}, column


@pytest.mark.parametrize("capture", EVERY_CAPTURE)
def test_a_capture_compares_with_a_gpu_capture(capture):
    gpu = SAMPLES / "gpt/base/rank0.pt.trace.json.gz"
    result = compare(ASCEND / capture, gpu)
    assert overall(result)["Computing Time"] == overall(with_itself(capture))["Computing Time"] > 0
