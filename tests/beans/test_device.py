"""The sheets that need no operators: OverallMetrics, CommunicationCompare and the kernel sheets."""

import pytest

from compare_interface import compare
from tests.beans.building import NCCL_ALLREDUCE, AscendKernels, compared, operators, rows, sides
from tests.captures import CAPTURES, needs_captures
from tests.synthetic import Kineto


def timeline(*work):
    """Of (name, start, duration, category)."""
    trace = Kineto()
    for stream, (name, start, duration, category) in enumerate(work):
        trace.now = 1000 + start
        trace.kernel(name, duration, category, stream, api=None)
    return trace


def test_overall_splits_the_span_into_computing_communication_and_free_time(tmp_path):
    def run(collective):
        return timeline(
            ("sgemm", 0, 300, "kernel"),
            ("relu", 200, 200, "kernel"),  # overlaps the product by 100
            (NCCL_ALLREDUCE, 350, collective, "kernel"),  # 50 of it is hidden
            ("Memcpy DtoH (Device -> Pinned)", 900, 100, "gpu_memcpy"),
        )

    table = compared(tmp_path, run(150), run(450)).tables["OverallMetrics"]
    base = ("Base Duration(ms)", "Base Duration Ratio", "Base Number")
    assert rows(table, "Index", *base, "Diff Duration(ms)", "Diff Ratio") == [
        ("Computing Time", 0.4, 0.4, 2, 0, 1),
        ("\tMatmul", 0.3, 0.3, 1, 0, 1),
        ("\t\tMatmul (Cube)", 0.3, 0.3, 1, 0, 1),
        ("\tVector", 0.2, 0.2, 1, 0, 1),
        ("\t\tVector (No Trans)", 0.2, 0.2, 1, 0, 1),
        ("Uncovered Communication Time", 0.1, 0.1, "/", 0.3, 4),
        ("Free Time", 0.5, 0.5, "/", -0.3, 0.4),
        ("\tSDMA", 0.1, 0.1, "/", 0, 1),
        ("\tFree", 0.4, 0.4, "/", -0.3, 0.25),
        ("E2E Time", 1, 1, "/", 0, 1),
    ]


def test_nccl_and_hccl_meet_in_a_row_per_collective(tmp_path):
    gather = "ncclKernel_AllGather_RING_LL_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)"
    gpu = timeline((NCCL_ALLREDUCE, 0, 10, "kernel"), (gather, 20, 5, "kernel"), (NCCL_ALLREDUCE, 40, 30, "kernel"))
    npu = AscendKernels(
        ("hcom_broadcast__123_0_1", "hcom_broadcast_", "HCCL", 7),
        ("hcom_allReduce__123_1_1", "hcom_allReduce_", "HCCL", 60),
    )
    table = compared(tmp_path, gpu, npu).tables["CommunicationCompare"]
    durations = (f"Base {name} Duration(us)" for name in ("Total", "Avg", "Max", "Min"))
    assert rows(table, *sides("Communication OP Name", "Calls"), *durations, "Diff Duration(us)", "Diff Ratio") == [
        ("allreduce", 2, "allreduce", 1, 40, 20, 30, 10, 20, 1.5),
        ("allgather", 1, None, 0, 5, 5, 5, 5, -5, 0),
        (None, 0, "broadcast", 1, 0, 0, None, None, 7, float("inf")),
    ]


@needs_captures
def test_task_rows_pair_by_name():
    """The counts are msprof-analyze's."""
    runs = (CAPTURES / "ascend" / f"alexnet-{chip}" / "db-level1" / "rank0_ascend_pt" for chip in ("910a", "910b"))
    table = compare(*runs, enable_communication_compare=True).tables["CommunicationCompare"]
    assert rows(table, "Base Communication OP Name", *sides("Task Name", "Calls")) == [
        ("allreduce", None, 4, None, 4),
        ("|", "Memcpy", 40, "Memcpy", 36),
        ("|", "Notify_Record", 152, "Notify_Record", 112),
        ("|", "Notify_Wait", 152, "Notify_Wait", 112),
        ("|", "Reduce_Inline", 28, "Reduce_Inline", 36),
    ]
    assert table["Diff Ratio"][1:].isna().all()


def test_kernels_are_grouped_by_name_and_their_operators_shapes(tmp_path):
    def run(*calls):
        trace = Kineto()
        for size, duration in calls:
            trace.op("aten::mm", duration, kernel="sgemm", shapes=[[size, 8]])
        return trace

    table = compared(tmp_path, run((2, 10), (4, 50), (2, 30)), run((4, 25), (2, 60))).tables["KernelCompare"]
    durations = (f"Base {name} Duration(us)" for name in ("Total", "Avg", "Max", "Min"))
    assert rows(table, "Kernel", "Input Shape", *durations, *sides("Calls"), "Diff Total Ratio", "Diff Avg Ratio") == [
        ("sgemm", "[[2, 8]]", 40, 20, 30, 10, 2, 1, 1.5, 3),
        ("sgemm", "[[4, 8]]", 50, 50, 50, 50, 1, 1, 0.5, 0.5),
    ]


def test_shapes_that_one_run_lacks_keep_no_kernels_apart(tmp_path):
    shaped = Kineto()
    shaped.op("aten::mm", 10, shapes=[[2, 8]])
    table = compared(tmp_path, shaped, operators(("aten::mm", 20))).tables["KernelCompare"]
    assert rows(table, "Kernel", "Input Shape", "Diff Total Ratio") == [("mm_kernel", "N/A", 2)]


def test_kernel_types_are_sorted_by_ratio(tmp_path):
    def run(add, product):
        return AscendKernels(
            ("Add1", "Add", "AI_VECTOR_CORE", add),
            ("Add2", "Add", "AI_VECTOR_CORE", 10),
            ("Add3", "Add", "AI_CPU", 4),
            ("MatMul1", "MatMul", "AI_CORE", product),
        )

    table = compared(tmp_path, run(30, 50), run(10, 150), use_kernel_type=True).tables["KernelTypeCompare"]
    assert rows(table, "Kernel Type", "Core Type", *sides("Total Duration(us)"), "Diff Total Ratio") == [
        ("MatMul", "AI_CORE", 50, 150, 3),
        ("Add", "AI_CPU", 4, 4, 1),
        ("Add", "AI_VECTOR_CORE", 40, 20, 0.5),
    ]


def test_a_gpu_kernels_type_is_its_name_without_template_arguments(tmp_path):
    runs = (timeline((f"void at::native::reduce_kernel<{size}, float>(int)", 0, size, "kernel")) for size in (2, 8))
    table = compared(tmp_path, *runs, use_kernel_type=True).tables["KernelTypeCompare"]
    assert rows(table, "Kernel Type", "Diff Total Ratio") == [("reduce_kernel", 4)]


@pytest.mark.parametrize("category", ["kernel", "gpu_memcpy"])
def test_work_that_takes_no_time_gives_no_undefined_number(tmp_path, category):
    instant = timeline(("Memcpy DtoD (Device -> Device)" if category == "gpu_memcpy" else "empty", 0, 0, category))
    result = compared(tmp_path, instant, instant, output_path=tmp_path / "out.xlsx")
    assert rows(result.tables["KernelCompare"], "Base Calls", "Diff Total Ratio") == [(1, 1)]
