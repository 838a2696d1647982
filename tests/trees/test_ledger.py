"""Every sheet that breaks device time down adds up to the capture's total, whatever the other side holds."""

import json

import pytest

from compare_interface import compare
from tests.beans.building import AscendKernels, compared, operators, training
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.synthetic import Kineto


def totals(tables, side):
    """Microseconds, by each way of adding up that the tables allow."""
    found = {}
    for name, column, scale in [
        ("OperatorCompareStatistic", "Device Duration(ms)", 1000),
        ("OperatorCompare", "Device Duration(us)", 1),
        ("KernelCompare", "Total Duration(us)", 1),
        ("KernelTypeCompare", "Total Duration(us)", 1),
        ("ModuleCompareStatistic", "Device Self Time(ms)", 1000),
        ("ModuleCompare", "Device Self Time(us)", 1),
    ]:
        if name in tables:
            values = tables[name][f"{side} {column}"] * scale
            if name.startswith("Module"):
                is_total = tables[name][f"{side} {column.replace('Self', 'Total')}"].notna()
                found[f"{name} operators"] = values[~is_total].sum()
                values = values[is_total]
            found[name] = values.sum()
    return found


def assert_adds_up(tables, expected, ways):
    for side, total in zip(("Base", "Comparison"), expected, strict=True):
        found = totals(tables, side)
        assert len(found) >= ways
        assert found == pytest.approx(dict.fromkeys(found, total), abs=0.001)


def only_kernels():
    trace = Kineto()
    trace.kernel("sgemm", 9, api=None)
    return trace


def idle_module():
    trace = Kineto()
    with trace.module("Other_0"):
        pass
    trace.kernel("sgemm", 9, api=None)
    return trace


def outside_steps():
    trace = training()
    trace.wait(10)
    with trace.module("Net_0"):
        trace.op("aten::mm", 11)
    trace.op("aten::add", 3)
    return trace


RUNS = {
    "training": (training, 275),
    "work outside steps": (outside_steps, 289),
    "no modules, memory or collectives": (lambda: operators(("aten::mm", 7)), 7),
    "no device work": (lambda: operators(("aten::mm",)), 0),
    "no operators": (only_kernels, 9),
    "a module without operators": (idle_module, 9),
    "Ascend tables": (lambda: AscendKernels(("Add1", "Add", "AI_CORE", 4)), 4),
}


@pytest.mark.parametrize(("base", "comparison"), [(a, b) for a in RUNS for b in RUNS if not a == b == "no device work"])
def test_any_two_runs(tmp_path, base, comparison):
    (make_base, base_total), (make_comparison, comparison_total) = RUNS[base], RUNS[comparison]
    for options in ({}, {"max_kernel_num": 4, "use_kernel_type": True, "use_input_shape": True}):
        tables = compared(tmp_path, make_base(), make_comparison(), **options).tables
        assert_adds_up(tables, (base_total, comparison_total), ways=1)


def test_without_a_device_operators_self_time_is_the_total(tmp_path):
    """Each span lasts 2 us longer than what it holds."""
    trace = Kineto()
    del trace.header["deviceProperties"]
    with trace.module("Net_0"), trace.operator("aten::linear"), trace.operator("aten::mm"):
        trace.wait(30)
    assert_adds_up(compared(tmp_path, trace, trace).tables, (34, 34), ways=7)


@needs_captures
@pytest.mark.parametrize(("run", "options"), [("recompute", {"max_kernel_num": 4}), ("cuda_graph", {})])
def test_real_captures(run, options):
    ledgers = json.loads((CAPTURES / "h200" / "ledgers.json").read_text())
    expected = [next(ledger for name, ledger in ledgers.items() if f"gpt/{one}" in name) for one in ("base", run)]
    tables = compare(SAMPLES / "gpt" / "base", CAPTURES / "h200" / "gpt" / run, **options).tables
    assert_adds_up(tables, [ledger["total_us"] for ledger in expected], ways=3)
