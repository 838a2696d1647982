"""A trace that lost kernels is told from a sound one, whose ends are ragged and whose graphs differ."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from compare_backend.report.words import say
from compare_backend.trees.lost_work import LostWork, lost_work, unfinished_steps
from compare_backend.trees.tree import build_tree
from compare_interface import compare
from sample_traces.make_ascend_synthetic import CANN, Recording, stamp, trace_events
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend.exports import database_tables, write_database
from tests.parsers.ascend.reading import read
from tests.parsers.kineto.traces import kernel, read_events, span
from tests.synthetic import Kineto

LAYER = [("norm", 10), ("gemm", 100), ("attention", 60), ("gemm", 100), ("add", 10)]


def eager(steps=4, lost=(), marked=True, operators=(("aten::mm", 100), ("aten::gelu", 20), ("aten::add", 10))):
    """`lost` numbers the kernels that are left out."""
    trace = Kineto()
    for step in range(steps):
        with trace.step(step) if marked else trace.annotation("loop"):
            for name, duration in operators:
                trace.op(name, duration)
            trace.synchronize()
            trace.wait(500)
    kernels = [event for event in trace.events if event["cat"] == "kernel"]
    return [event for event in trace.events if not any(event is kernels[number] for number in lost)]


def replays(graphs, lost=lambda step, place: False, gaps=(1,)):
    """A step for each graph, whose kernels run with these gaps in turn."""
    events, now = [], 1000
    for step, graph in enumerate(graphs):
        events.append(span("cuda_runtime", "cudaGraphLaunch", now + 1, 5, correlation=step + 1))
        start, now = now, now + 10
        for place, (name, duration) in enumerate(graph):
            events += [] if lost(step, place) else [kernel(name, now, duration, correlation=step + 1)]
            now += duration + gaps[place % len(gaps)]
        events.append(span("user_annotation", f"ProfilerStep#{step}", start, (now := now + 300) - start - 1))
    return events


@pytest.fixture
def lost_in(tmp_path):
    return lambda events: lost_work(build_tree(read_events(tmp_path, events)))


def test_lost_kernels_are_counted_and_their_time_estimated(lost_in):
    found = lost_in(eager(lost=(0, 4, 6)))
    assert found == LostWork(12, 3, 0, 0, pytest.approx(220 / 520))
    assert "3 of 12 launches have no kernel" in say(found)


def test_a_trace_that_lost_every_kernel_is_no_cpu_run(lost_in, tmp_path):
    assert lost_in(eager(lost=range(12))) == LostWork(12, 12, 0, 0, 1.0)
    (sound := tmp_path / "sound.json").write_text(json.dumps({"traceEvents": eager()}))
    assert compare(sound, tmp_path / "trace.json").verdict == "inconclusive"


def test_the_end_of_a_recording_explains_the_last_step_only(tmp_path, lost_in):
    tree = build_tree(read_events(tmp_path, eager(lost=(10, 11))))
    assert (lost_work(tree), unfinished_steps(tree).tolist()) == (None, [3])
    assert lost_in(eager(lost=range(6, 12))).unanswered == 3
    assert lost_in(eager(20, lost=(58, 59), marked=False)) is None
    assert lost_in(eager(20, lost=range(30, 60), marked=False)).unanswered == 24


def verdict(folder, base, new, step=None):
    for name, events in (("base", base), ("new", new)):
        (folder / f"{name}.json").write_text(json.dumps({"traceEvents": events}))
    result = compare(folder / "base.json", folder / "new.json", base_step=step, comparison_step=step, jobs=1)
    return result.verdict, " ".join(result.warnings)


@pytest.mark.parametrize(
    ("base", "new", "step", "kernels"),
    [
        (eager(), eager(lost=(10, 11)), 3, 2),
        (eager(1, operators=LAYER * 4), eager(1, lost=(18, 19), operators=LAYER * 4), None, 2),
        (replays([LAYER * 4] * 3), replays([LAYER * 4] * 3, lambda step, place: step == 2 and place >= 16), 2, 4),
    ],
    ids=["chosen", "the only one", "a replay"],
)
def test_an_unfinished_step_that_stands_alone_is_no_improvement(base, new, step, kernels, tmp_path):
    said, warnings = verdict(tmp_path, base, new, step)
    assert (said, f"stopped before {kernels} kernel(s)" in warnings) == ("inconclusive", True)
    assert verdict(tmp_path, new, new, step)[0] == "unchanged"


@pytest.mark.parametrize(
    ("base", "new"),
    [(eager(), eager(lost=(3,))), (replays([LAYER * 4] * 4), replays([LAYER * 4] * 4, lambda *at: at == (1, 6)))],
    ids=["eager", "replayed"],
)
def test_a_chosen_step_answers_for_its_own_losses_only(base, new, tmp_path):
    assert [verdict(tmp_path, base, new, step)[0] for step in (1, 2)] == ["inconclusive", "unchanged"]


def test_a_backlog_explains_any_number_of_queued_launches(lost_in):
    trace = Kineto()
    for number in range(40):
        trace.op("aten::mm", 10)
        trace.wait(2)
        if number == 30:
            trace.kernel("Memcpy HtoD", 1, "gpu_memcpy", stream=9, api="cudaMemcpyAsync")
    stopped = [event for event in trace.events if event["cat"] != "kernel" or event["ts"] + event["dur"] <= trace.now]
    assert len(trace.events) - len(stopped) > 10
    assert lost_in(stopped) is None


def test_a_handful_matters_only_if_it_takes_time(lost_in):
    operators = [("aten::mm", 1000)] + [("aten::add", 1)] * 49
    assert lost_in(eager(lost=(1, 60), operators=operators)) is None
    assert lost_in(eager(lost=(50,), operators=operators)).share == pytest.approx(1000 / 4196)


@pytest.mark.parametrize("api", ["cudaMemsetAsync", "cudaMemcpyAsync", "cudaLaunchHostFunc", "cudaEventRecord"])
def test_some_calls_need_no_work(api, lost_in):
    assert lost_in([span("cuda_runtime", api, 900 + n, 1, correlation=90 + n) for n in range(9)] + eager()) is None


@pytest.mark.parametrize("marks", [("Begin", "End"), ("End",)])
def test_launches_into_a_graph_capture_need_no_work(marks, lost_in):
    calls = [span("cuda_runtime", "hipLaunchKernel", 900 + n, 1, tid=2, correlation=90 + n) for n in range(9)]
    calls += [span("cuda_runtime", f"hipStream{mark}Capture", 890 if mark == "Begin" else 950, 1) for mark in marks]
    assert lost_in(calls + eager()) is None
    assert lost_in(calls + eager(lost=(3,))).unanswered == 1


def test_a_launch_that_calls_the_driver_is_one_launch(lost_in):
    events = eager()
    calls = [event for event in events if event["cat"] == "cuda_runtime"]
    inner = [call | {"cat": "cuda_driver", "name": "cuLaunchKernel", "dur": 1, "args": {}} for call in calls]
    assert lost_in(events + inner) is None


@pytest.mark.parametrize(
    ("lost", "launches", "kernels"),
    [
        (lambda step, place: step == 2 and place in (6, 11), 1, 2),
        (lambda step, place: step in (1, 3) and place == 6, 2, 2),
        (lambda step, place: step == 2 and place >= 12, 1, 8),
        (lambda step, place: step == 0 and place < 7, 1, 7),
    ],
    ids=["in the middle", "the same twice", "the tail", "the head"],
)
def test_a_replay_that_lacks_kernels(lost, launches, kernels, lost_in):
    found = lost_in(replays([LAYER * 4] * 5, lost))
    assert (found.partial_replays, found.replayed_kernels) == (launches, kernels)


@pytest.mark.parametrize("steps", [2, 5])
def test_the_end_of_a_recording_explains_the_tail_of_the_last_replay(steps, tmp_path):
    events = replays([LAYER * 4] * steps, lambda step, place: step == steps - 1 and place >= 12)
    tree = build_tree(read_events(tmp_path, events))
    assert (lost_work(tree), unfinished_steps(tree).tolist()) == (None, [steps - 1])


@pytest.mark.parametrize("steps", [1, 2, 6])
def test_every_replay_lacks_a_third(steps, lost_in):
    random = np.random.default_rng(steps)
    assert lost_in(replays([LAYER * 12] * steps, lambda *_: random.random() < 1 / 3)).partial_replays == steps


def test_a_graph_of_tiny_kernels_and_uneven_gaps(lost_in):
    graph, random = [(name, 3) for name, _ in LAYER] * 40, np.random.default_rng(0)
    assert lost_in(replays([graph], gaps=(0, 1, 5))) is None
    assert lost_in(replays([graph] * 4, lambda *_: random.random() < 1 / 3)).partial_replays >= 3


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans(), st.booleans()), min_size=1, max_size=8))
@example([(1, True, False), (1, True, False), (1, False, False)])
@example([(1, True, False), (1, False, False)])
def test_whole_graphs_of_any_batch_sizes_lost_nothing(tmp_path_factory, batches):
    def graph(size, split, renamed):
        layer = [(f"{name}_{size}" if renamed and name == "gemm" else name, time * size) for name, time in LAYER]
        return (layer[:2] + [("split_k", 20)] * split + layer[2:]) * 4

    events = replays([graph(*batch) for batch in batches], gaps=(0, 1, 5))
    assert lost_work(build_tree(read_events(tmp_path_factory.mktemp("graphs"), events))) is None


@pytest.mark.parametrize("export", ["Level1", "Level0", "database"])
def test_an_ascend_launch_without_its_task(export, tmp_path):
    run = Recording()
    tasks = [run.op("aten::mm", "MatMul", 10) for _ in range(10)]
    for lost, expected in (([], None), (tasks[2:5], LostWork(10, 3, 0, 0, pytest.approx(0.3)))):
        if export == "database":
            tables = database_tables(run)
            tables["TASK"] = [row for row in tables["TASK"] if row["connectionId"] not in [task.id for task in lost]]
            tables["STRING_IDS"].append({"id": 999, "value": "launch"})
            tables["CANN_API"] = [row | {"name": 999} for row in tables["CANN_API"]]
            trace = read(write_database(tmp_path / f"{len(lost)}.db", tables))
        else:
            gone = [(task.name, stamp(task.start)) for task in lost]
            events = [event for event in trace_events(run) if (event["name"], event.get("ts")) not in gone]
            trace = read_events(tmp_path, [event for event in events if export == "Level1" or event["pid"] != CANN])
        assert lost_work(build_tree(trace)) == expected


@needs_captures
def test_the_reported_trace():
    base, new = (read(CAPTURES / "reported/kernels_dropped" / f"{side}.json") for side in ("base", "new"))
    assert (lost_work(build_tree(base)), lost_work(build_tree(new)).unanswered) == (None, 3)


@needs_captures
@pytest.mark.parametrize("name", ["h200/gpt/cuda_graph", "h200/gpt/candidate", "kineto/vllm_decode_full.json.gz"])
def test_a_real_trace_with_and_without_a_third_of_its_kernels(name):
    tree = build_tree(trace := read(CAPTURES / name))
    thinned = replace(trace, work=trace.work.take(np.random.default_rng(7).random(len(trace.work)) > 1 / 3))
    assert lost_work(tree) is None
    assert lost_work(replace(tree, trace=thinned)).share == pytest.approx(1 / 3, abs=0.1)
