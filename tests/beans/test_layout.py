"""Names, banners and leading headers are those of msprof-analyze 26.2.0, and the flags choose the same sheets."""

import re

import openpyxl
import pytest

from compare_interface.cli import main
from tests.beans.building import compared, operators, sheet, training, workbook
from tests.synthetic import Kineto


def headers(before, each, after):
    names = f"{before}, {each.replace('*', 'Base')}, {each.replace('*', 'Comparison')}, {after}"
    return names.split(", ")


KERNEL_FIGURES = "Total Duration(us), Avg Duration(us), Max Duration(us), Min Duration(us)"
MODULE = "Order Id, Module Class, Module Level, Module Name"
STACKS = "Diff Total Ratio, Base Call Stack, Comparison Call Stack"
LAYOUT = {
    "OverallMetrics": ("B1:D1 E1:G1", "Index", "Duration(ms), Duration Ratio, Number", "Diff Duration(ms), Diff Ratio"),
    "CommunicationCompare": (
        "B1:H1 I1:O1",
        "Order Id",
        f"Communication OP Name, Task Name, Calls, {KERNEL_FIGURES}",
        "Diff Duration(us), Diff Ratio",
    ),
    "ModuleCompareStatistic": (
        "F1:I1 J1:M1",
        f"{MODULE}, Operator Name",
        "Kernel Details, Device Self Time(ms), Number, Device Total Time(ms)",
        f"Device Total Time Diff(ms), Device Self Time Diff(ms), {STACKS}",
    ),
    "ModuleCompare": (
        "E1:H1 I1:L1",
        MODULE,
        "Operator Name, Kernel Details, Device Self Time(us), Device Total Time(us)",
        f"Device Total Time Diff(us), Device Self Time Diff(us), {STACKS}",
    ),
    "OperatorCompareStatistic": (
        "C1:D1 E1:F1",
        "Top, Operator Name",
        "* Device Duration(ms), * Operator Number",
        "Diff Duration(ms), Diff Ratio",
    ),
    "OperatorCompare": (
        "B1:F1 G1:K1",
        "Order Id",
        "Operator Name, Input Shape, Input Type, Kernel Details, Device Duration(us)",
        "Diff Duration(us), Diff Ratio",
    ),
    "MemoryCompareStatistic": (
        "C1:E1 F1:H1",
        "Top, Operator Name",
        "* Allocated Duration(ms), * Allocated Memory(MB), * Operator Number",
        "Diff Memory(MB), Diff Ratio",
    ),
    "MemoryCompare": (
        "B1:F1 G1:K1",
        "Order Id",
        "Operator Name, Input Shape, Input Type, Allocated Details, Size(KB)",
        "Diff Size(KB), Diff Ratio",
    ),
    "ApiCompare": (
        "C1:F1 G1:J1",
        "Order Id, api name",
        "Total Duration(ms), Self Time(ms), Avg Duration(ms), Calls",
        "Diff Total Ratio, Diff Self Ratio, Diff Avg Ratio, Diff Calls Ratio",
    ),
    "KernelCompare": (
        "D1:H1 I1:M1",
        "Order Id, Kernel, Input Shape",
        f"{KERNEL_FIGURES}, Calls",
        "Diff Total Ratio, Diff Avg Ratio",
    ),
    "KernelTypeCompare": (
        "D1:H1 I1:M1",
        "Order Id, Kernel Type, Core Type",
        f"{KERNEL_FIGURES}, Calls",
        "Diff Total Ratio, Diff Avg Ratio",
    ),
}
DEFAULT = list(LAYOUT)[:-1]
OPERATOR_SHEETS = DEFAULT[2:6]


@pytest.mark.parametrize("flags", [[], ["--use_kernel_type"]])
def test_banners_and_headers(tmp_path, flags):
    book = workbook(tmp_path, training(), training(150), *flags)
    for name in ["KernelTypeCompare"] if flags else DEFAULT:
        banners, expected = LAYOUT[name][0].split(), headers(*LAYOUT[name][1:])
        assert sorted(map(str, book[name].merged_cells.ranges)) == banners
        assert [book[name][banner[:2]].value for banner in banners] == [
            f"Base Profiling: {tmp_path / 'in' / 'base.json'}",
            f"Comparison Profiling: {tmp_path / 'in' / 'cmp.json'}",
        ]
        assert [cell.value for cell in book[name][3]][: len(expected)] == expected
        assert book[name]["A4"].value in (1, "Computing Time")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", DEFAULT),
        ("enable_profiling_compare", ["OverallMetrics"]),
        ("enable_communication_compare", ["CommunicationCompare"]),
        ("enable_operator_compare", OPERATOR_SHEETS),
        ("enable_memory_compare", ["MemoryCompareStatistic", "MemoryCompare"]),
        ("enable_api_compare enable_kernel_compare", ["ApiCompare", "KernelCompare"]),
        ("enable_kernel_compare use_kernel_type", ["KernelTypeCompare"]),
        ("enable_operator_compare disable_module", OPERATOR_SHEETS[2:]),
        ("disable_details", [name for name in DEFAULT if f"{name}Statistic" not in DEFAULT]),
        ("force debug", DEFAULT),
    ],
)
def test_flags_choose_sheets(tmp_path, flags, expected):
    book = workbook(tmp_path, training(), training(), *(f"--{flag}" for flag in flags.split()))
    result = compared(tmp_path, training(), training(), **dict.fromkeys(flags.split(), True))
    assert [name for name in book.sheetnames if name in LAYOUT] == expected
    assert [name for name in result.tables if name in LAYOUT] == expected


def test_positional_form_writes_the_default_name_into_a_new_folder(tmp_path):
    runs = [str(operators(("aten::mm", time)).write(tmp_path / "in" / f"{time}.json")) for time in (1000, 3000)]
    assert main([*runs, "-o", str(tmp_path / "new")]) == 0
    (written,) = (tmp_path / "new").iterdir()
    assert re.fullmatch(r"performance_comparison_result_\d{14}\.xlsx", written.name)
    cells = openpyxl.load_workbook(written)["OperatorCompareStatistic"][4]
    assert [cell.value for cell in cells][:8] == [1, "aten::mm", 1, 1, 3, 1, 2, 3]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--max_kernel_num", "3"], "at least 4"),
        (["--base_step", "1"], "both or neither"),
        (["--base_step", "1", "--comparison_step", "9"], "its steps are 1"),
        (["--op_name_map", "['a']"], "must be a dict"),
        (["--kernel_classes", "absent.ini"], "absent.ini"),
    ],
)
def test_bad_flag_values_get_one_line(tmp_path, capsys, flags, complaint):
    run = str(training().write(tmp_path / "in" / "run.json"))
    assert main([run, run, "-o", str(tmp_path / "out"), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert not (tmp_path / "out").exists()


def test_a_sheet_that_cannot_be_made_says_why(tmp_path):
    book = workbook(tmp_path, operators(("aten::mm", 5)), operators(("aten::mm", 5)))
    summary = [" ".join(str(cell) for cell in row if cell) for row in book["Summary"].values]
    for name, why in {
        "ModuleCompareStatistic": "with_stack=True",
        "MemoryCompareStatistic": "profile_memory=True",
        "CommunicationCompare": "has collectives",
    }.items():
        assert name not in book.sheetnames
        assert any(name in line and why in line for line in summary)


def test_the_side_at_fault_is_named(tmp_path):
    host_only = Kineto()
    host_only.op("aten::mm")
    result = compared(tmp_path, training(), host_only)
    assert sheet(result, "ModuleCompare").note.startswith("the comparison has no modules")
    for name in ("OverallMetrics", "KernelCompare"):
        assert sheet(result, name).note.startswith("the comparison has no device work")
    assert sheet(compared(tmp_path, host_only, training()), "KernelCompare").note.startswith("the base has no")
