"""What a Kineto trace says besides times: inputs, messages, memory and what the host was doing."""

import pytest

from compare_backend.model.trace import Activity
from compare_backend.trees.cpu import with_operators_as_work
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend.reading import by_kind
from tests.parsers.ascend.reading import read as read_found
from tests.parsers.kineto.traces import kernel, memory, names, one_call, read_events, span


def with_total(event, allocated):
    return event | {"args": event["args"] | {"Total Allocated": allocated}}


def test_inputs_as_values(tmp_path):
    args = {
        "Input Dims": [[8, 4], [8, 4], [], [], [], [], []],
        "Input Strides": [[4, 1], [0, 1], [], [], [], [], []],
        "Input type": ["c10::BFloat16", "long int", "", "ScalarList", "Scalar", "Scalar", "ScalarList"],
        "Concrete Inputs": ["", "", "", "[2, 2]", "False", "1.0000000000000001e-05", "[True, False]"],
    }
    trace = read_events(tmp_path, [span("cpu_op", "my::op", 1, 5, **args), span("cpu_op", "aten::ones", 9, 1)])
    host = trace.host
    assert [trace.dims[one][:2] for one in host.strides] == [((4, 1), (0, 1)), ()]
    assert [trace.dtypes[one] for one in host.dtypes] == [("bfloat16", "int64", "", "", "", "", ""), ()]
    assert [trace.scalars[one] for one in host.scalars] == [(None, None, None, (2, 2), False, 1e-5, (True, False)), ()]


@pytest.mark.parametrize(
    ("activity", "calls"),
    {
        Activity.LAUNCH: "cudaLaunchKernelExC cuLaunchKernel hipExtModuleLaunchKernel cudaLaunchCooperativeKernel "
        "urEnqueueKernelLaunch zeCommandListAppendLaunchKernel",
        Activity.GRAPH_LAUNCH: "cudaGraphLaunch hipGraphLaunch cuGraphLaunch",
        Activity.SYNCHRONISATION: "cudaStreamSynchronize hipEventSynchronize cuCtxSynchronize urQueueFinish",
        Activity.COPY: "cudaMemcpyAsync hipMemcpyWithStream cudaMemsetAsync urEnqueueUSMMemcpy",
        Activity.ALLOCATOR: "cudaMalloc cudaFree cudaHostAlloc hipMalloc cuMemMap urUSMDeviceAlloc",
        Activity.COMPILATION: "cuModuleLoadData hipModuleLoad",
        Activity.CAPTURE_BEGIN: "cudaStreamBeginCapture",
        Activity.CAPTURE_END: "hipStreamEndCapture",
        Activity.OTHER: "cudaStreamWaitEvent cudaStreamIsCapturing cudaLaunchHostFunc cudaEventQuery",
    }.items(),
)
def test_what_a_runtime_call_does(activity, calls, tmp_path):
    events = [span("cuda_runtime", name, 10 * place, 1) for place, name in enumerate(calls.split())]
    assert read_events(tmp_path, events).host.activity.tolist() == [activity] * len(events)


def test_what_the_framework_does(tmp_path):
    expected = {
        "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__": Activity.DATA_LOADING,
        "_compile.compile_inner (dynamo_timed)": Activity.COMPILATION,
        "entire_frame_compile": Activity.COMPILATION,
        "Torch-Compiled Region: 0/0": Activity.OTHER,
        "Synchronize metrics": Activity.OTHER,
    }
    host = read_events(tmp_path, [span("user_annotation", name, 10 * n, 1) for n, name in enumerate(expected)]).host
    assert host.activity.tolist() == list(expected.values())


def test_a_rocm_launch_names_its_kernel(tmp_path):
    trace = read_events(tmp_path, [span("cuda_runtime", "hipLaunchKernel", 1, 1, kernel="gemm"), *one_call()])
    assert names(trace, trace.host.kernel) == ["gemm", "", ""]


def test_peak_allocated_memory_is_the_devices(tmp_path):
    events = [with_total(memory(1, -300), 700), with_total(memory(2, 200), 900), with_total(memory(3, 9, 8, -1), 5000)]
    assert read_events(tmp_path, one_call() + events).capture.peak_allocated_bytes == 1000
    assert read_events(tmp_path, one_call()[:1] + events).capture.peak_allocated_bytes == 5000
    assert read_events(tmp_path, one_call()).capture.peak_allocated_bytes is None


def test_memory_events_written_as_spans(tmp_path):
    trace = read_events(tmp_path, [*one_call(), with_total(memory(101, 512), 2048) | {"ph": "X", "dur": 40}])
    assert (trace.allocations.size.tolist(), trace.capture.peak_allocated_bytes) == ([512], 2048)
    assert (len(trace.host), trace.capture.warnings) == (2, ())


@needs_captures
@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("h200/gpt/base", 4_654_048_256),
        ("steps/more_memory/comparison.json.gz", 6 << 30),
        ("reported/python_export.json", 49_164),
    ],
)
def test_peak_allocated_memory_of_captures(name, peak):
    capture = read_found(CAPTURES / name).capture
    assert (capture.peak_allocated_bytes, capture.warnings) == (peak, ())


@pytest.mark.parametrize(
    ("name", "collective"),
    [
        ("void sglang::cross_device_reduce_2stage<half, 8>(sglang::RankData*)", "allreduce"),
        ("_ZN5aiter26cross_device_reduce_1stageIDF16bLi8EEEvPNS_8RankDataE", "allreduce"),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "allreduce"),
        ("void quickreduce::allreduce_prototype_twoshot<A>(int)", "allreduce"),
        ("void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(P)", "allreduce"),
        ("void aiter::allgather_lastdim<half, 8>(int)", "allgather"),
        ("void deep_ep::internode_ll::combine<false, 7168>(void*)", "alltoall"),
        ("void dpsk::ep::internode::notify_dispatch<8>(int const*)", "alltoall"),
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", ""),
        ("reduce_segments", ""),
        ("void at::native::vectorized_gather_kernel<16, long>(char*)", ""),
        ("void softmax<WarpAllReduce<Max>>(AllGatherParams)", ""),
        ("triton_poi_fused_add_all_reduce_wait_tensor_3", ""),
        ("moe_dispatch_tokens", ""),
    ],
)
def test_collectives_outside_nccl(name, collective, tmp_path):
    trace = read_events(tmp_path, [kernel(name, 1, 5)])
    assert names(trace, trace.work.collective) == [collective]
    assert by_kind(trace) == {"communication" if collective else "compute": 5}


@needs_captures
def test_the_reported_collectives():
    assert by_kind(read_found(CAPTURES / "reported/custom_collectives.json")) == {"compute": 10, "communication": 200}
    for file in (files := sorted((CAPTURES / "reported/deepep_as_compute/new").iterdir())):
        trace = read_found(file)
        assert names(trace, trace.work.collective) == ["", "alltoall", "", "alltoall"] * 3
    assert len(files) == 2


@pytest.mark.parametrize("stated_by", ["kernel", "operator", "range"])
def test_a_collectives_message(stated_by, tmp_path):
    stated = {"Collective name": "_allgather_base", "In msg nelems": 10, "Out msg nelems": 80, "dtype": "BFloat16"}
    stated |= {"Group size": 8, "Process Group Name": "3", "Seq": 41}
    events = [
        span("cpu_op", "record_param_comms", 1, 9, **(stated if stated_by == "operator" else {})),
        span("user_annotation", "nccl:all_gather", 2, 7, **{"Input Dims": [[2, 5]], "Input type": ["float"]}),
        span("cuda_runtime", "cudaLaunchKernel", 3, 1, correlation=7),
        kernel("ncclDevKernel_Generic", 20, 5, correlation=7, **(stated if stated_by == "kernel" else {})),
    ]
    trace = read_events(tmp_path, events + one_call())
    told = trace.messages
    assert (trace.work.message.tolist(), names(trace, trace.work.collective)) == ([0, -1], ["allgather", ""])
    expected = (40, "", -1, -1) if stated_by == "range" else (160, "3", 8, 41)
    assert (*told.size, *names(trace, told.group), *told.group_size, *told.serial) == expected


def test_a_gloo_collectives_message(tmp_path):
    reduce = span("user_annotation", "gloo:all_reduce", 1, 9, **{"Input Dims": [[6]], "Input type": ["double"]})
    trace = with_operators_as_work(read_events(tmp_path, [reduce, span("cpu_op", "aten::mm", 20, 5)]))
    assert (trace.work.message.tolist(), trace.messages.size.tolist()) == ([0, -1], [48])


@pytest.mark.parametrize("category", ["cuda_sync", "xpu_sync", "privateuse1_sync", "mtia_sync"])
def test_no_back_ends_wait_is_work(category, tmp_path):
    trace = read_events(tmp_path, [*one_call(), kernel("Stream Sync", 130, 900, category)])
    assert (by_kind(trace), trace.capture.warnings) == ({"compute": 5}, ())


def test_a_kernel_that_starts_early_on_its_stream_is_not_suspect(tmp_path):
    trace = read_events(tmp_path, [kernel("gemm", 10, 9000), kernel("gelu", 20, 9100), kernel("norm", 5000, 4200)])
    assert (by_kind(trace), trace.capture.warnings) == ({"compute": 22300}, ())
