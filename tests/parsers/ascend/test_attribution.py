"""What counts as work, and whose it is. Each synthetic run is read both from text and from a database."""

import json

import pytest

from compare_backend.parsers.collectives import collective_kind
from compare_backend.report.words import say
from compare_interface import InputError, compare
from sample_traces.make_ascend_synthetic import CUBE, Recording, text_export, trace_events, training, write
from tests.parsers.ascend.exports import DATABASE, KERNELS, TRACE, database_tables, without, write_database
from tests.parsers.ascend.reading import by_kind, by_launcher, by_origin, by_type, module_self_times, overall, read


@pytest.fixture(params=["text", "database"])
def export(request, tmp_path):
    def written(run):
        if request.param == "text":
            return write(tmp_path, text_export(run))
        return write_database(tmp_path / DATABASE, database_tables(run))

    return written


def with_itself(path, **options):
    return compare(path, path, **options)


def test_waits_and_control_tasks_are_not_work_and_copies_only_beside_compute(export):
    run = Recording()
    time = run.op("aten::add", "Add", 10).end
    for name in ("EVENT_WAIT", "EVENT_RECORD", "NOTIFY_WAIT", "PROFILING_DISABLE", "TASK_TIMEOUT_SET", "Write Value"):
        run.task("other", name, time, time := time + 100_000)
    run.task("other", "MEMCPY_ASYNC", time, time + 7000)
    run.task("other", "MEMCPY_ASYNC", time, time + 50_000, stream=30)
    trace = read(export(run))
    assert (by_kind(trace), by_origin(trace)) == ({"compute": 10, "copy": 7}, {"operator": 10, "no_launch_recorded": 7})


def test_a_copy_that_an_operator_asked_for_counts_on_any_stream(tmp_path):
    run = Recording()
    run.op("aten::add", "Add", 10)
    with run.operator("aten::copy_"):
        run.launch("other", "MEMCPY_ASYNC", 7, stream=30)
    assert by_launcher(read(write(tmp_path, text_export(run)))) == {"aclnnAdd": 10, "aten::copy_": 7}


def test_kernels_that_start_in_the_same_nanosecond_keep_their_operators(tmp_path):
    run = Recording()
    first, second = run.op("aten::add", "Add", 10), run.op("aten::mul", "Mul", 30, stream=3)
    first.start, first.end = second.start, second.start + 10_000
    run.tasks.reverse()
    assert by_launcher(read(write(tmp_path, text_export(run)))) == {"aclnnAdd": 10, "aclnnMul": 30}


def test_a_wait_after_rdma_sends_is_the_transfer(export):
    run = Recording()
    send = "RDMASend", 1
    run.all_reduce(("Notify_Wait", 100), send, send, ("Notify_Wait", 20), send, ("Notify_Wait", 30), ("Memcpy", 4))
    run.all_reduce(send, ("Notify_Wait", 7))
    times = overall(with_itself(export(run)))
    assert (times["Wait"], times["Transmit"]) == pytest.approx((100 + 7, 3 + 20 + 30 + 4 + 1))


def test_a_fused_matmul_and_collective_is_split_by_its_counters_and_signals(export):
    run = Recording()
    counters = {"aic_mac_time": 300, "aic_mte2_time": 350, "aiv_time": 40}
    start = run.op("npu::npu_mm_all_reduce_base", "MatmulAllReduce", 1000, "MIX_AIC", counters=counters).start
    for end in (100, 250, 600, 680):
        run.task("other", "C_CORE_SQE", start + (end - 5) * 1000, start + end * 1000, stream=40)
    times = overall(with_itself(export(run)))
    found = [times[label] for label in ("Computing Time", "MatmulAllReduce", "Computing", "Communication")]
    assert found == pytest.approx([1000, 1000, 350 + 40, 150 + 80])


def test_kernels_that_carry_out_a_collective_are_not_computing(export):
    run = Recording()
    run.op("aten::add", "Add", 10)
    with run.operator("npu::npu_all_gather_base_mm"):
        run.launch("kernel", "allgatherAicpuKernel", 80, stream=40, core="AI_CPU")
    assert by_kind(read(export(run))) == {"compute": 10, "communication": 80}


def test_a_collective_that_also_runs_as_a_kernel_counts_once(tmp_path):
    run = Recording()
    run.op("aten::add", "Add", 10)
    collective = run.all_reduce(("Memcpy", 50))
    listed = text_export(run)[KERNELS]
    run.task("kernel", "hcom_allReduce_", collective.start, collective.end, stream=30, core="MIX_AIV")
    text = write(tmp_path / "text", text_export(run) | {KERNELS: listed})
    for path in (text, write_database(tmp_path / "run.db", database_tables(run))):
        assert by_kind(read(path)) == {"compute": 10, "communication": 50}


def test_graph_replay_repeats_a_task_id_and_counts_each_time(tmp_path):
    run = Recording()
    run.op("aten::add", "Add", 10)
    tables = database_tables(run)
    tables["TASK"] += [row | {key: row[key] + 50_000 for key in ("startNs", "endNs")} for row in tables["TASK"]]
    assert by_type(read(write_database(tmp_path / "run.db", tables))) == {"Add": 20}


def test_on_a_single_core_chip_only_the_mac_counter_shows_cube_work(export):
    run = Recording()
    run.op("npu::first", "Opaque", 70, CUBE, counters={"mac_time": 50})
    run.op("npu::second", "Obscure", 20, CUBE, counters={"mac_time": 0})
    times = overall(with_itself(export(run)))
    assert (times["Cube"], times["Vector"]) == pytest.approx((70, 20))


@pytest.mark.parametrize("name", ["cann::MatMulV2", "Graph_11"])
def test_the_runtimes_allocation_goes_to_the_operator_that_queued_it(export, name):
    run = Recording()
    task = run.op("aten::mm", "MatMulV2", 10, CUBE)
    with run.operator("aten::relu"):
        run.wait(10)  # the consumer serves aten::mm meanwhile
        run.allocate("aten::relu", 1024, held=0)
    run.allocate(name, 4096, held=5, time=task.call.start)
    table = with_itself(export(run)).tables["MemoryCompareStatistic"].set_index("Operator Name")
    assert table["Base Allocated Memory(MB)"].to_dict() == {"aten::mm": 4, "aten::relu": 1}


def test_recomputed_modules_are_found_though_the_autograd_thread_numbers_them_afresh(export):
    run = Recording()

    def block(number, linears, sequence, durations):
        with run.module(f"Block_{number}"):
            for place, (linear, duration) in enumerate(zip(linears, durations, strict=True)):
                with run.module(f"Linear_{linear}"):
                    run.op("aten::addmm", "MatMulV2", duration, CUBE, sequence=sequence + place)

    with run.module("Net_0"):
        block(0, (0, 1), 10, (1, 2))
        block(1, (2, 3), 12, (3, 4))
    with run.node("AddmmBackward0", 13):
        block(0, (0, 1), 100, (30, 40))  # the second block, which this thread meets first
    with run.node("AddmmBackward0", 11):
        block(1, (2, 3), 102, (10, 20))
    times = module_self_times(with_itself(export(run)))
    paths = [f"/Net_0/Block_{linear // 2}/Linear_{linear}" for linear in range(4)]
    paths += [f"/[ BACKWARD ]{path}" for path in paths]
    assert times == dict(zip(paths, [1, 2, 3, 4, 10, 20, 30, 40], strict=True))


def test_work_belongs_to_the_step_that_launched_it_and_steps_add_up(export):
    run = Recording()
    starts = []
    for step, (duration, pause) in enumerate([(900, 0), (50, 2000), (30, 0)], 1):
        with run.step(step):
            run.wait(100)
            starts.append(run.op("aten::add", "Add", duration).start / 1000)
            run.wait(pause)
    path = export(run)
    steps = [overall(with_itself(path, base_step=step, comparison_step=step)) for step in (1, 2, 3)]
    assert [step["Computing Time"] for step in steps] == pytest.approx([900, 50, 30])
    spans = [900, starts[2] - starts[1], 30]
    assert [step["E2E Time"] for step in steps] == pytest.approx(spans, abs=0.5)
    with pytest.raises(InputError, match="there is no step 9; its steps are 1, 2, 3"):
        with_itself(path, base_step=9, comparison_step=9)


def test_several_devices_in_one_capture_are_all_counted_and_named(export, tmp_path):
    run = Recording()
    run.op("aten::add", "Add", 5000)
    run.op("aten::add", "Add", 30, device=1)
    for path in (export(run), write(tmp_path / "CSV only", without(text_export(run), TRACE))):
        trace = read(path)
        (warning,) = map(say, trace.capture.warnings)
        assert (by_kind(trace), "holds 2 devices" in warning) == ({"compute": 5030}, True)


def test_the_order_of_events_does_not_matter(tmp_path):
    run = training()
    path = write(tmp_path, text_export(run) | {TRACE: json.dumps(trace_events(run)[::-1])})
    assert module_self_times(with_itself(path))["/[ BACKWARD ]/Net_0/Block_1/GELU_1"] == 4 * 90
    assert overall(with_itself(path))["Wait"] == pytest.approx(4 * 200)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("hcom_allReduce__586_0_1", "allreduce"),
        ("hcom_reduceScatter__586_0_1", "reducescatter"),
        ("hcom_batchSendRecv__128_3_1", "sendrecv"),
        ("hcom_alltoallv__128_3_1", "alltoall"),
        ("hcom_receive__128_3_1", "receive"),
        ("Default/network-ReduceLoss/AllGather-op3", "allgather"),
        ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)", "sendrecv"),
        ("ncclKernel_Reduce_RING_LL_Sum_float(ncclWorkElem)", "reduce"),
        ("c10d::_reduce_scatter_base_", "reducescatter"),
        ("ncclDevKernel_Generic(ncclGather*)", ""),
    ],
)
def test_kinds_of_collective(name, kind):
    assert collective_kind(name) == kind
