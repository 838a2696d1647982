"""Causes of idle time. Times are microseconds; unless a test says otherwise, the device is idle from 100 to 200."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.pipeline.runs import find_job
from compare_backend.profiles.building import idle
from compare_backend.profiles.building.reduction import profile_of
from compare_backend.profiles.building.wall import step_windows
from compare_backend.profiles.profile import IdleCause
from compare_backend.trees.cpu import with_operators_as_work
from compare_backend.trees.tree import build_tree
from compare_interface import compare
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.parsers.kineto.traces import flow, kernel, read_events, span

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def host(category):
    return lambda name, start, end, **args: span(category, name, start, end - start, **args)


op, call, label, frame = map(host, ("cpu_op", "cuda_runtime", "user_annotation", "python_function"))


def launched(start, runs, until, **where):
    """An operator of 10 us, whose launch returns after 8."""
    return [
        op("aten::mm", start, start + 10, **where),
        call("cudaLaunchKernel", start + 4, start + 8, correlation=runs, **where),
        kernel("gemm", runs, until - runs, correlation=runs),
    ]


FIRST, LAST = launched(1, 10, 100), launched(190, 200, 210)
OF_LAST = {"LAUNCHING": 8, "QUEUED": 2}


def causes(profile, column="wall", step=0):
    """`CAUSE place asker` -> microseconds."""
    table, text, found = profile.idle.take(profile.idle.step == step), profile.text, Counter()
    for row, time in enumerate(getattr(table, column).tolist()):
        module = text[profile.modules.frame[table.module[row]]].partition(": ")[2]
        words = IdleCause(table.cause[row]).name, text[table.label[row]] or module, text[table.asker[row]]
        found[" ".join(filter(None, words))] += time / 1000
    return +found


@pytest.fixture
def profiled(tmp_path):
    return lambda *events: profile_of(build_tree(read_events(tmp_path, list(events))))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], {"PYTHON": 90}),
        ([op("aten::view", 110, 140)], {"PYTHON": 60, "LAUNCHING": 30}),
        ([label("log", 110, 150)], {"PYTHON": 50, "PYTHON log": 40}),
        ([label(LOADER, 50, 180), op("aten::stack", 110, 140)], {"PYTHON": 10, "DATA_LOADING": 80}),
        ([label(LOADER, 50, 180, tid=5)], {"PYTHON": 90}),
        ([label("backend_compile (dynamo_timed)", 100, 190), call("cudaMalloc", 120, 130)], {"COMPILATION": 90}),
        (
            [op("aten::empty", 100, 190), call("cudaMalloc", 110, 180)],
            {"LAUNCHING": 20, "ALLOCATOR aten::empty": 70},
        ),
        ([op("aten::to", 120, 190), call("cudaMemcpyAsync", 120, 190)], {"PYTHON": 20, "COPY aten::to": 70}),
        ([call("cudaDeviceSynchronize", 150, 155)], {"PYTHON": 85, "SYNCHRONISATION cudaDeviceSynchronize": 5}),
    ],
    ids=[
        *("python", "operator", "range", "loader", "loader of another thread", "compilation", "allocator", "copy"),
        "synchronisation of an idle device",
    ],
)
def test_a_gap_is_divided_by_what_the_host_did(profiled, events, expected):
    assert causes(profiled(*FIRST, *events, *LAST)) == Counter(expected) + Counter(OF_LAST)


def test_a_synchronisation_answers_for_the_time_until_the_next_launch_except_in_a_range(profiled):
    events = *FIRST, call("cudaDeviceSynchronize", 20, 105), *LAST
    assert causes(profiled(*events)) == {"SYNCHRONISATION cudaDeviceSynchronize": 98, "QUEUED": 2}
    logging = profiled(*events, label("log", 110, 190))
    assert causes(logging) == {"SYNCHRONISATION cudaDeviceSynchronize": 18, "PYTHON log": 80, "QUEUED": 2}


def test_a_synchronisation_has_its_module_and_the_operator_that_asked(profiled):
    item = op("aten::item", 20, 106), op("aten::_local_scalar_dense", 21, 105), call("cudaStreamSynchronize", 22, 104)
    modules = frame("nn.Module: Mlp_0", 15, 150), frame("nn.Module: Head_0", 160, 201)
    profile = profiled(*FIRST, *modules, *item, *LAST)
    assert causes(profile) == {
        "SYNCHRONISATION Mlp_0 aten::item": 50,
        "PYTHON": 10,
        "PYTHON Head_0": 30,
        "LAUNCHING Head_0": 8,
        "QUEUED Head_0": 2,
    }
    assert causes(profile, "host") == {"SYNCHRONISATION Mlp_0 aten::item": 82}


@pytest.mark.parametrize(
    ("returns", "expected"),
    [(104, {"COPY aten::item": 4, "SYNCHRONISATION aten::item": 94, "QUEUED": 2}), (30, {"PYTHON": 90} | OF_LAST)],
    ids=["blocking", "asynchronous"],
)
def test_a_copy_that_blocks_is_a_synchronisation(profiled, returns, expected):
    copy = (
        call("hipMemcpyWithStream", 22, returns, correlation=90),
        kernel("Copy", 90, 10, "gpu_memcpy", correlation=90),
    )
    profile = profiled(*launched(1, 10, 90), op("aten::item", 20, returns + 1), *copy, *LAST)
    assert causes(profile) == expected


def test_the_host_is_not_blamed_once_the_next_kernel_is_queued(profiled):
    profile = profiled(*FIRST, *launched(20, 200, 210), label(LOADER, 50, 180))
    assert (causes(profile), causes(profile, "host")) == ({"QUEUED": 100}, {"DATA_LOADING": 130})


def test_work_without_a_launch_waits_for_the_thread_that_launches_next(profiled):
    profile = profiled(*FIRST, label(LOADER, 100, 150), kernel("Memcpy HtoD", 160, 40, "gpu_memcpy"), *LAST)
    assert causes(profile) == {"DATA_LOADING": 50, "PYTHON": 10}


def test_autograd_and_the_thread_that_waits_for_it_are_one(profiled):
    def node(start, end):
        return op("autograd::engine::evaluate_function: MmBackward0", start, end, tid=2, **{"Fwd thread id": 1})

    backward = node(190, 250), *launched(190, 200, 210, tid=2)
    profile = profiled(*FIRST, label(LOADER, 100, 170), *backward, *launched(290, 300, 310))
    assert causes(profile) == {"DATA_LOADING": 70, "PYTHON": 20 + 40, "LAUNCHING": 8 + 40 + 8, "QUEUED": 2 + 2}


def test_a_gap_is_cut_at_the_edge_of_its_step(profiled):
    steps = label("ProfilerStep#1", 0, 130), label("ProfilerStep#2", 130, 220)
    profile = profiled(*steps, *FIRST, label("log", 110, 130), label(LOADER, 135, 185), *LAST)
    assert causes(profile) == {"PYTHON": 1 + 10, "LAUNCHING": 8, "QUEUED": 1, "PYTHON log": 20}
    assert causes(profile, step=1) == {"DATA_LOADING": 50, "PYTHON": 5 + 5 + 10} | OF_LAST


def test_what_is_not_recorded_is_not_called_python(profiled):
    assert causes(profiled(FIRST[2], LAST[2])) == {"UNRECORDED": 100}
    assert causes(profiled(*FIRST[1:], *LAST[1:])) == {"UNRECORDED": 94, "LAUNCHING": 4, "QUEUED": 2}


def test_a_cpu_is_idle_between_its_operators(tmp_path):
    events = [op("aten::mm", 10, 100), label(LOADER, 110, 180), op("aten::stack", 150, 170), op("aten::mm", 200, 210)]
    profile = profile_of(build_tree(with_operators_as_work(read_events(tmp_path, events))))
    assert causes(profile) == {"DATA_LOADING": 50, "PYTHON": 30}


def test_ascend_compiles_on_the_thread_of_its_task_queue(profiled):
    processes = [(2, "Ascend Hardware"), (3, "CANN")]
    events = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in processes]
    for number, (start, runs, until) in enumerate([(1, 10, 100), (20, 200, 210)]):
        operator = op("aten::mm", start, start + 5)
        task = span("", "MatMul", runs, until - runs, 2, 5, **{"Task Type": "AI_CORE", "Task Id": number})
        events += [operator, task, *flow("async_npu", number, operator, task)]
    events.append(span("", "AscendCL@opCompile", 30, 150, 3, 10, level="acl"))
    assert causes(profiled(*events)) == {"COMPILATION": 80, "QUEUED": 20}


def plain_idle_time(work, start, end):
    total, reach = 0, start
    for opens, closes in sorted(work):
        total += max(min(opens, end) - reach, 0)
        reach = max(reach, closes)
    return total + max(end - reach, 0)


SPANS = st.tuples(
    st.sampled_from([(label, LOADER), (label, "log"), (op, "aten::view"), (call, "cudaDeviceSynchronize")]),
    st.integers(1, 400),
    st.integers(0, 100),
    st.sampled_from([9, 2]),
)
KERNELS = st.lists(st.tuples(st.integers(20, 400), st.integers(1, 40)), min_size=1, unique_by=lambda one: one[0])


@settings(max_examples=25)
@given(st.lists(SPANS, max_size=8), KERNELS)
def test_causes_sum_to_the_idle_time_however_spans_cross_and_gaps_are_sliced(tmp_path_factory, spans, kernels):
    events = [label("ProfilerStep#1", 0, 600)]
    events += [make(name, start, start + length, tid=thread) for (make, name), start, length, thread in spans]
    events += [event for start, length in kernels for event in launched(start - 15, start, start + length)]
    tree = build_tree(read_events(tmp_path_factory.mktemp("trace"), events))
    whole = causes(profile_of(tree))
    assert whole.total() == plain_idle_time([(start, start + length) for start, length in kernels], 0, 600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(idle, "_GAPS_AT_ONCE", 2)
        assert causes(profile_of(tree)) == whole


@needs_captures
@pytest.mark.parametrize("name", ["kineto/bert/mi300.json.gz", "ascend/mlp-5steps", "ascend/qwen3-csv-only"])
def test_causes_sum_to_the_idle_time_of_real_captures(name):
    trace = read_trace(find_job(CAPTURES / name, None).runs[0].source, Reading())
    tree = build_tree(trace)
    windows, work = step_windows(tree), list(zip(trace.work.start.tolist(), trace.work.end.tolist(), strict=True))
    plain = [plain_idle_time(work, *window) for window in zip(windows.start, windows.end, strict=True)]
    assert profile_of(tree).idle_wall.tolist() == plain


def idle_sheet(base, comparison):
    return compare(base, comparison, jobs=1, disable_details=True).tables["IdleTime"]


@needs_captures
@pytest.mark.parametrize(
    ("name", "cause", "diff"), [("slow_loader", "data loading", 5.5), ("host_doubled", "launching", 13.1)]
)
def test_the_sheet_leads_with_the_known_cause(name, cause, diff):
    sheet = idle_sheet(*(CAPTURES / "steps" / name / f"{side}.json.gz" for side in ("base", "comparison")))
    assert sheet["Cause"][0] == cause
    assert sheet["Diff(ms)"][sheet["Cause"] == cause].sum() == pytest.approx(diff, abs=0.1)


@needs_captures
def test_the_sheet_names_a_real_stall():
    row = idle_sheet(SAMPLES / "gpt/base", CAPTURES / "h200/gpt/host_stall").iloc[0]
    assert (row["Cause"], row["Place"], row["Asked By"]) == ("synchronisation", "blocks.2.mlp", "aten::item")
    assert row["Diff(ms)"] == pytest.approx(10, abs=0.5)
