"""Small synthetic runs, and ways to read the sheets made from them. Times are microseconds."""

import csv

import openpyxl
import pandas as pd

from compare_backend.model.sheet import Tone
from compare_interface import compare
from compare_interface.cli import main
from tests.synthetic import Kineto

NCCL_ALLREDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def operators(*calls):
    """A run of (operator, duration, ...) calls."""
    trace = Kineto()
    for call in calls:
        trace.op(*call)
    return trace


def allocate(trace, address, size):
    """A negative size frees. Takes 1 us."""
    args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size, "Total Reserved": 2**30}
    event = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 9, "tid": trace.thread, "ts": trace.now}
    trace.events.append(event | {"args": args})
    trace.wait(1)


def training(mm=100):
    """One step with something for every sheet. The device does 2 * mm + 10 + 6 + 4 + 40 + 8 + 2 + 5 of work."""
    trace = Kineto()
    with trace.step(1):
        with trace.module("Net_0"):
            with trace.module("Linear_0"), trace.operator("aten::linear", [[2, 3], [4, 3]], sequence=1):
                allocate(trace, 1, 2**20)
                trace.op("aten::mm", mm, kernel="sgemm")
            trace.op("aten::relu", 10)
        trace.op("aten::sum", 6)
        with trace.annotation("## backward ##"), trace.node("MmBackward0", 1):
            trace.op("aten::mm", mm, kernel="sgemm")
            trace.op("aten::add_", 4)
        with trace.operator("c10d::allreduce_"):
            trace.kernel(NCCL_ALLREDUCE, 40, stream=20)
        with trace.annotation("Optimizer.step#SGD.step"):
            trace.op("aten::_foreach_add_", 8)
        trace.kernel("Memset (Device)", 2, "gpu_memset", api="cudaMemsetAsync")
        trace.kernel("orphan", 5, api=None)
        trace.synchronize()
    return trace


class AscendKernels:
    """A capture that is only a kernel_details.csv, of (name, type, core, duration) kernels run back to back."""

    def __init__(self, *kernels):
        self.kernels = kernels

    def write(self, path):
        folder = path.with_suffix("") / "ASCEND_PROFILER_OUTPUT"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "kernel_details.csv", "w", newline="") as file:
            table, start = csv.writer(file), 1000
            table.writerow(["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Wait Time(us)"])
            for *description, duration in self.kernels:
                table.writerow([*description, start, duration, 0])
                start += duration
        return folder.parent


def compared(folder, base, comparison, **options):
    return compare(base.write(folder / "in" / "base.json"), comparison.write(folder / "in" / "cmp.json"), **options)


def workbook(folder, base, comparison, *flags):
    """Through the command line, in msprof-analyze's form."""
    paths = base.write(folder / "in" / "base.json"), comparison.write(folder / "in" / "cmp.json")
    assert main(["-bp", str(paths[0]), "-d", str(paths[1]), "-o", str(folder / "out.xlsx"), *flags]) == 0
    return openpyxl.load_workbook(folder / "out.xlsx")


def rows(table, *columns):
    """Blanks are None, and numbers are rounded to hide the noise of floats."""

    def plain(value):
        return None if pd.isna(value) else round(value, 9) if isinstance(value, float) else value

    return [tuple(map(plain, row)) for row in table[list(columns)].itertuples(index=False)]


def sides(*headers):
    return [f"{side} {header}" for side in ("Base", "Comparison") for header in headers]


def sheet(result, name):
    return next(sheet for sheet in result._outcome.sheets if sheet.name == name)


def tones(result, name, column):
    return [Tone(tone) for tone in sheet(result, name).column(column).tones]
