"""What an Ascend export says besides times: operands, the chip, messages and memory."""

import json

import pytest

from sample_traces.make_ascend_synthetic import CUBE, OUTPUT, Recording, as_csv, kernel_rows, text_export, write
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend.exports import KERNELS, TRACE, without
from tests.parsers.ascend.reading import read
from tests.parsers.kineto.traces import names

MATMUL = {
    "Input Data Types": "DT_BF16;FLOAT;UNDEFINED",
    "Input Formats": "FORMAT_ND;FRACTAL_NZ;ND",
    "Output Shapes": '"8,16"',
    "HF32 Eligible": "YES",
    "Block Num": 10,
    "aicore_time(us)": 80,
    "aic_total_cycles": 80 * 10 * 1500,
    "cube_utilization(%)": 40,  # 10 of 20 cores, for 80 of 100 us
}
TIMES = {"Start Timestamp(us)": 1, "Wait Time(ms)": 0.03, "Transit Time(ms)": 0.02}
LINK = {"Transit Size(MB)": 1.5, "Transit Time(ms)": 0.05}


@pytest.fixture(params=["with a timeline", "CSV only"])
def trace(request, tmp_path):
    run = Recording()
    run.op("aten::mm", "MatMulV2", 100, CUBE, "8,4;4,16")
    name = run.all_reduce(("Notify_Wait", 30), ("Memcpy", 20)).name
    entry = {"Communication Time Info": TIMES, "Communication Bandwidth Info": {"HCCS": LINK, "SDMA": LINK}}
    memory = [
        {"Component": component, "Total Allocated(MB)": allocated, "Total Reserved(MB)": 64}
        for component, allocated in (("PTA", 2), ("PTA", 3.5), ("PTA+GE", 9), ("APP", ""))
    ]
    files = text_export(run) | {
        KERNELS: as_csv([row | MATMUL for row in kernel_rows(run)]),
        f"{OUTPUT}/communication.json": json.dumps({"step": {"collective": {f"{name}@99123": entry}}}),
        f"{OUTPUT}/memory_record.csv": as_csv(memory),
    }
    return read(write(tmp_path, without(files, TRACE) if request.param == "CSV only" else files))


def test_a_kernels_operands(trace):
    work = trace.work
    assert (trace.dtypes[work.dtypes[0]], trace.text[work.formats[0]]) == (
        ("bfloat16", "float32", ""),
        "ND;FRACTAL_NZ;ND",
    )
    assert (trace.dims[work.output_shapes[0]], work.reduced_float32[0]) == (((8, 16),), True)


def test_the_chip_and_its_memory(trace):
    capture = trace.capture
    assert (capture.matrix_cores, capture.clock_mhz, capture.peak_allocated_bytes) == (20, 1500, 3.5 * 2**20)


def test_the_vendors_split_of_a_collective(trace):
    told = trace.messages
    assert (trace.work.message.tolist(), names(trace, told.group), told.serial.tolist()) == ([-1, 0], ["99123"], [0])
    assert (*told.wait, *told.transit, *told.link_bytes, *told.link_time) == (30_000, 20_000, 1_500_000, 50_000)


@needs_captures
@pytest.mark.parametrize("export", ["text-level1", "db-level1"])
def test_two_real_ranks_agree_on_their_collectives_and_chip(export):
    ranks = [read(CAPTURES / "ascend/alexnet-910b" / export / f"rank{rank}_ascend_pt") for rank in (0, 1)]
    keys = [list(zip(names(one, one.messages.group), one.messages.serial, strict=True)) for one in ranks]
    assert keys[0] == keys[1]
    assert len(set(keys[0])) == 4
    assert ranks[0].messages.size.sum() == 4 * 61_100_840  # AlexNet's parameters
    assert (ranks[0].capture.matrix_cores, ranks[0].capture.clock_mhz) == (24, 1800)
    matmul = names(ranks[0], ranks[0].work.type).index("MatMulV2")
    assert ranks[0].dims[ranks[0].work.output_shapes[matmul]] == ((32, 4096),)
    assert ranks[0].dtypes[ranks[0].work.dtypes[matmul]] == ("float32",) * 3


@needs_captures
@pytest.mark.parametrize("run", ["alexnet-910a/text-level1/rank0_ascend_pt", "qwen3-csv-only/rank_2_ascend_pt"])
def test_waiting_and_transit_add_up_to_the_vendors_totals(run):
    told = read(CAPTURES / "ascend" / run).messages
    (step,) = json.loads((CAPTURES / "ascend" / run / OUTPUT / "communication.json").read_text()).values()
    totals = [kind["Total Op Info"]["Communication Time Info"] for kind in step.values() if kind]
    for times, key in ((told.wait, "Wait Time(ms)"), (told.transit, "Transit Time(ms)")):
        assert times[times > 0].sum() / 1e6 == pytest.approx(sum(total[key] for total in totals), abs=1e-4)


@pytest.mark.parametrize(("model", "replayed"), [("4.29497E+09", False), ("4,294,967,295", False), ("7", True)])
def test_columns_that_no_time_depends_on_may_be_dressed_up(model, replayed, tmp_path):
    run = Recording()
    run.op("aten::mm", "MatMulV2", 100, CUBE)
    rows = [row | MATMUL | {"aic_total_cycles": "1,200,000", "Model ID": model} for row in kernel_rows(run)]
    trace = read(write(tmp_path, {KERNELS: as_csv(rows)}))
    assert (trace.work.duration.tolist(), trace.work.replayed.tolist()) == ([100_000], [replayed])
    assert trace.capture.matrix_cores is None
