"""What the events of a Kineto trace mean."""

import json

import pytest

from compare_backend.model.trace import NEVER, Kind, Role
from compare_backend.parsers.timestamps import nanoseconds
from compare_backend.report.words import say
from compare_backend.trees.tree import build_tree
from compare_interface import compare
from tests.parsers.kineto.traces import (
    flow,
    kernel,
    launchers,
    ledger,
    memory,
    names,
    one_call,
    read,
    read_events,
    span,
)


@pytest.mark.parametrize(
    ("operator", "runtime", "work", "kind"),
    [
        ("cpu_op", "cuda_runtime", "kernel", "compute"),
        ("cpu_op", "cuda_driver", "kernel", "compute"),
        ("cpu_op", "cuda_runtime", "gpu_memcpy", "copy"),
        ("cpu_op", "cuda_runtime", "gpu_memset", "copy"),
        ("Operator", "Runtime", "Kernel", "compute"),
        ("Operator", "Runtime", "Memcpy", "copy"),
        ("Operator", "Runtime", "Memset", "copy"),
        ("cpu_op", "xpu_runtime", "kernel", "compute"),
        ("cpu_op", "xpu_driver", "kernel", "compute"),
        ("cpu_op", "privateuse1_runtime", "kernel", "compute"),
        ("hpu_op", "privateuse1_driver", "kernel", "compute"),
        ("cpu_op", "mtia_runtime", "mtia_ccp_events", "compute"),
    ],
)
def test_categories(operator, runtime, work, kind, tmp_path):
    events = [event | {"cat": cat} for event, cat in zip(one_call(), (operator, runtime, work), strict=True)]
    trace = read_events(tmp_path, events)
    assert launchers(trace) == {"gemm": "aten::mm"}
    assert (ledger(trace).by_kind[kind], trace.capture.warnings) == (5000, ())


def test_what_is_not_work(tmp_path):
    events = [kernel("ProfilerStep#1", 110, 50, category) for category in ("gpu_user_annotation", "cuda_sync")]
    events += [kernel("event_wait", 110, 50, "mtia_ccp_events"), span("Trace", "Profiler", 0, 999, "Spans", "")]
    events += [{"ph": "X", "cat": "overhead", "name": "Buffer", "pid": -1, "tid": 0, "ts": 1, "dur": 9}]
    events += [{"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 999}, {}]
    trace = read_events(tmp_path, one_call() + events)
    assert (ledger(trace).total, len(trace.steps), trace.capture.warnings) == (5000, 0, ())


@pytest.mark.parametrize(("host", "runtime", "stream"), [("25", 25, "stream 7"), (-1936, -1936, 0), (25.0, "25", 7.0)])
def test_thread_ids(host, runtime, stream, tmp_path):
    events = [event | {"tid": tid} for event, tid in zip(one_call(), (host, runtime, stream), strict=True)]
    events.append(span("cpu_op", "aten::elsewhere", 101, 5, tid=3))
    assert launchers(read_events(tmp_path, events)) == {"gemm": "aten::mm"}


@pytest.mark.parametrize("whole", [1712867402348667, 7344226856871])
def test_times_keep_every_nanosecond(whole, tmp_path):
    events = ",".join(
        f'{{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": {whole}.{part:03}, "dur": 0.001}}'
        for part in range(1000)
    )
    (path := tmp_path / "trace.json").write_text(f'{{"displayTimeUnit": "ms", "traceEvents": [{events}]}}')
    work = read(path, piece_bytes=9000).work
    assert work.start.tolist() == [whole * 1000 + part for part in range(1000)]
    assert set(work.duration) == {1}


def test_times_in_every_spelling():
    assert nanoseconds([1, 0.001, -2.5, "3.25"]).tolist() == [1000, 1, -2500, 3250]
    assert nanoseconds([1712867402348667, "1712867402348667.001"]).tolist() == [
        1712867402348667000,
        1712867402348667001,
    ]
    assert nanoseconds(["1.5e3", "1712867402348667.42"]).tolist() == [1_500_000, 1712867402348667420]
    for bad in (None, "", "nan", "1,5", 10**400, "9712867402348667.001", "171286740234866x.001"):
        with pytest.raises(ValueError, match="is not a time"):
            nanoseconds([bad])


def test_the_innermost_operator_launches_whatever_the_order_in_the_file(tmp_path):
    events = [
        span("cpu_op", "aten::linear", 100, 10, **{"External id": 1}),
        *one_call(),
        kernel("second", 130, 2, correlation=1),
    ]
    events[1]["args"]["External id"] = 2
    for ordered in (events, events[::-1]):
        assert launchers(read_events(tmp_path, ordered)) == {"gemm": "aten::mm", "second": "aten::mm"}


def test_a_repeated_correlation_goes_to_the_last_call_before_it(tmp_path):
    first, second = one_call(100), one_call(200)
    second[0]["name"], second[2]["name"] = "aten::add", "add"
    trace = read_events(tmp_path, [*second, *first, kernel("early", 101, 1, correlation=1), kernel("none", 300, 1)])
    assert launchers(trace) == {"gemm": "aten::mm", "add": "aten::add", "early": "aten::mm", "none": None}


@pytest.mark.parametrize("category", ["ac2g", "async", "async_gpu", "async_cpu_to_gpu"])
def test_a_launch_by_flow(category, tmp_path):
    operator, call, work = (event | {"args": {}} for event in one_call())
    other, lone = span("cpu_op", "aten::other", 50, 5), kernel("lone", 140, 1)
    flows = flow(category, 4, call, work) + flow("fwdbwd", 4, other, operator) + flow(category, 5, other, lone)[1:]
    trace = read_events(tmp_path, [operator, call, work, other, lone, *flows])
    assert launchers(trace) == {"gemm": "aten::mm", "lone": None}


def test_gpu_flow_cat(tmp_path):
    operator, _, work = one_call()
    read_events(tmp_path, [operator, work, *flow("MyFlow", 4, operator, work)])
    for options, origin in (({}, "no_launch_recorded"), ({"gpu_flow_cat": "MyFlow"}, "operator")):
        compare(tmp_path / "trace.json", tmp_path / "trace.json", json=tmp_path / "report.json", **options)
        assert json.loads((tmp_path / "report.json").read_text())["base"]["device_time_us"]["by_origin"][origin] == 5


def test_the_external_id_is_only_a_fallback(tmp_path):
    def naming(name, ts, correlation):
        return kernel(name, ts, 1, correlation=correlation, **{"External id": 7})

    events = [*one_call(correlation=5), span("cpu_op", "aten::add", 50, 5, **{"External id": 7})]
    events += [naming("linked", 130, 8), naming("correlated", 131, 5), naming("repeats", 132, 7)]
    events += [naming("too early", 40, 9), naming("queued before", 60, 2)]
    assert launchers(read_events(tmp_path, events)) == {
        "gemm": "aten::mm",
        "linked": "aten::add",
        "correlated": "aten::mm",
        **dict.fromkeys(["repeats", "too early", "queued before"]),
    }


@pytest.mark.parametrize("api", ["cudaGraphLaunch", "hipGraphLaunch", "cuGraphLaunch"])
def test_graph_replay_wins_over_the_operator(api, tmp_path):
    operator, call, work = one_call()
    captured = span("cuda_runtime", "cudaLaunchKernel", 50, 1, correlation=0)
    copy = kernel("Memcpy DtoD", 130, 2, "gpu_memcpy", correlation=1)
    totals = ledger(read_events(tmp_path, [captured, operator, call | {"name": api}, work, copy]))
    assert totals.by_origin["graph_replay"] == totals.total == 7000


def test_work_belongs_to_the_step_that_launched_it(tmp_path):
    events = [span("user_annotation", f"ProfilerStep#{550 + step}", 90 + 25 * step, 25) for step in (0, 1)]
    events += [*one_call(correlation=9), kernel("queued", 95, 3, correlation=8), kernel("lost", 130, 4, correlation=10)]
    trace = read_events(tmp_path, events)
    assert trace.steps.number.tolist() == [550, 551]
    assert build_tree(trace).work_step.tolist() == [-1, 0, 1]
    assert (ledger(trace).by_origin["no_launch_recorded"], ledger(trace).queued_before_recording) == (7000, 3000)


@pytest.mark.parametrize("category", ["fwdbwd", "forward_backward"])
def test_a_backward_flow_joins_the_inner_operators(category, tmp_path):
    forward, backward = span("cpu_op", "aten::addmm", 10, 5), span("cpu_op", "AddmmBackward0", 50, 5, tid=2)
    engine = span("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0", 49, 9, tid=2)
    events = [
        *flow(category, 1, forward, backward)[::-1],
        backward,
        engine,
        forward,
        span("cpu_op", "aten::linear", 10, 8),
    ]
    trace = read_events(tmp_path, events)
    assert names(trace, trace.host.name[[1, 3]]) == ["aten::addmm", "AddmmBackward0"]
    assert trace.host.forward.tolist() == [-1, -1, -1, 1]


@pytest.mark.parametrize(
    ("category", "name", "role"),
    [
        ("cpu_op", "ProfilerStep#3", Role.STEP),
        ("cpu_op", "## backward ##", Role.ANNOTATION),
        ("cpu_op", "Torch-Compiled Region: 0/0", Role.ANNOTATION),
        ("cpu_op", "my region", Role.ANNOTATION),
        ("user_annotation", "my::region", Role.ANNOTATION),
        ("user_annotation", "Optimizer.step#SGD.step", Role.OPTIMIZER),
        ("cpu_op", "optimizers::fused_adam", Role.OPERATOR),
        ("python_function", "nn.Module: Linear_0", Role.MODULE),
    ],
)
def test_roles(category, name, role, tmp_path):
    assert read_events(tmp_path, [span(category, name, 90, 30), *one_call()]).host.role[0] == role


def test_a_counter_is_no_part_of_a_triton_kernels_label(tmp_path):
    kernels = ["triton_poi_fused_add_3", "triton_poi_fused_add_12_0d1d2de", "void at::native::reduce<512>(int)"]
    trace = read_events(tmp_path, [kernel(name, 10 + row, 1) for row, name in enumerate(kernels)])
    assert names(trace, trace.work.label) == ["triton_poi_fused_add", "triton_poi_fused_add", kernels[2]]
    assert names(trace, trace.work.type)[2] == "reduce"


@pytest.mark.parametrize(
    ("name", "args", "around", "collective"),
    [
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWork*)", {}, "other", "allreduce"),
        ("ncclDevKernel_Generic", {"Collective name": "_allgather_base"}, "nccl:broadcast", "allgather"),
        ("ncclDevKernel_Generic", {}, "nccl:broadcast", "broadcast"),
        ("ncclDevKernel_Generic", {}, "other", "nccl"),
    ],
)
def test_collectives(name, args, around, collective, tmp_path):
    events = [span("user_annotation", around, 101, 5), *one_call()[:2], kernel(name, 120, 5, correlation=1, **args)]
    trace = read_events(tmp_path, events)
    assert (trace.work.kind[0], names(trace, trace.work.collective)) == (Kind.COMMUNICATION, [collective])


def test_memory_of_the_device_or_else_of_the_host(tmp_path):
    records = [memory(101, 512), memory(105, -512), memory(105, 256), memory(90, -8, 32), memory(102, 7, 64, -1, 0)]
    trace = read_events(tmp_path, one_call() + records)
    assert (trace.allocations.size.tolist(), trace.allocations.release.tolist()) == ([512, 256], [105_000, NEVER])
    assert trace.capture.peak_reserved_bytes == 4096
    on_cpu = read_events(tmp_path, one_call()[:1] + records)
    assert (on_cpu.capture.platform, on_cpu.allocations.size.tolist()) == ("CPU", [7])


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ({}, ("GPU", None)),
        ({"deviceProperties": [{"id": 0, "name": ""}], "distributedInfo": {"backend": "nccl"}}, ("GPU", None)),
        (
            {"deviceProperties": [{"id": 1, "name": "A"}, {"id": 0, "name": "B"}], "distributedInfo": {"rank": 0}},
            ("B", 0),
        ),
        ({"distributedInfo": {"rank": "2"}}, ("GPU", 2)),
        ({"distributedInfo": {"rank": -1}}, ("GPU", None)),
        ({"deviceProperties": 3, "distributedInfo": [1]}, ("GPU", None)),
    ],
)
def test_the_header(header, expected, tmp_path):
    capture = read_events(tmp_path, one_call(), header).capture
    assert (capture.device, capture.rank) == expected


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_call_stacks(piece_bytes, tmp_path):
    frames = [("a.py(1): main", 0, 100), ("nn.Module: Net_0", 10, 80), ("a.py(5): forward", 11, 70)]
    frames += [("a.py(9): earlier", 12, 3), ("nn.Module: Linear_0", 20, 10), ("b.py(2): inner", 21, 8)]
    events = [span("python_function", *frame) for frame in frames] + [span("python_function", "other", 0, 99, tid=3)]
    trace = read_events(tmp_path, events[::-1], piece_bytes=piece_bytes)
    assert names(trace, trace.host.name) == ["nn.Module: Net_0", "nn.Module: Linear_0"]
    assert names(trace, trace.host.stack) == ["a.py(1): main", "a.py(1): main;\na.py(5): forward"]


@pytest.mark.parametrize(
    ("events", "warning", "total_us"),
    [
        ([kernel("lost", 0, 2)], "1 kernel(s) are stamped at time zero or long before the capture, such as lost", 7),
        ([kernel("k", 130, -4), span("cpu_op", "aten::t", 90, -1)], "2 event(s) have a negative duration", 5),
        ([kernel("k", 130, None)], "1 event(s) have a negative duration, or none, and count as zero", 5),
        ([kernel("k", 130, 1.7e15)] * 9, "9 event(s) last longer than a day and count as zero", 5),
        ([kernel("long", 110, 2515)], "were shortened; the worst is long, by 2.5 ms", 15),
        (
            [kernel("k", 130, 1500, "new_work")] * 2,
            "unknown categories, 3.000 ms in all, were left out: new_work (2)",
            5,
        ),
        ([kernel("k", 130, 9, "cuda_profiler_range")], "were left out: cuda_profiler_range (1)", 5),
        ([kernel("k", 130, 0) | {"ph": phase} for phase in "BE"], "2 event(s) of an unknown phase", 5),
    ],
)
def test_suspect_data_is_flagged(events, warning, total_us, tmp_path):
    trace = read_events(tmp_path, one_call() + events)
    assert [warning in given for given in map(say, trace.capture.warnings)] == [True]
    assert ledger(trace).total == total_us * 1000


def test_ordinary_overlap_is_not_flagged(tmp_path):
    events = [kernel("overlaps", 117, 7), kernel("on another stream", 110, 5000, tid=20)]
    assert read_events(tmp_path, one_call() + events).capture.warnings == ()


@pytest.mark.parametrize("dims", [[[2, 30], []], [["2", "30"], []], [[2.0, 30.0], []]])
def test_shapes_in_every_spelling(dims, tmp_path):
    trace = read_events(tmp_path, [span("cpu_op", "aten::mm", 1, 1, **{"Input Dims": dims})])
    assert names(trace, trace.host.shapes) == ["[[2, 30], []]"]
