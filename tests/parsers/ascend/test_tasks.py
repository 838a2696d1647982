"""Which of Ascend's tasks are work, and graph replay and ranges. All synthetic, and read from text and database."""

import json

import pytest

from compare_backend.model.trace import Activity, Role
from compare_backend.parsers.notices import UnknownTasks, UnreadLanes
from compare_backend.report.words import say
from compare_backend.trees.lost_work import lost_work
from compare_backend.trees.tree import build_tree
from sample_traces.make_ascend_synthetic import (
    CANN,
    CUBE,
    HARDWARE,
    MAIN,
    Recording,
    stamp,
    text_export,
    trace_events,
    write,
)
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend.exports import TRACE, database_tables, write_database
from tests.parsers.ascend.reading import by_kind, by_origin, read
from tests.parsers.kineto.traces import names, read_events

both_exports = pytest.mark.parametrize("export", ["text", "database"])


def exported(export, folder, run, calls=(), ranges=(), graph=None):
    """`calls` are the runtime's (name, time, connection id), `ranges` (name, start, end), `graph` a dict by task id."""
    graph = graph or {}
    if export == "text":
        events = trace_events(run)
        for event in events:
            if (number := event.get("args", {}).get("Task Id")) in graph:
                event["args"] |= dict(zip(("Model Id", "Task Id", "connection_id"), graph[number], strict=True))
        spans = [(f"AscendCL@{name}", at, at + 1000, {"level": "acl", "connection_id": key}) for name, at, key in calls]
        spans += [(*one, {"event_type": "start/end"}) for one in ranges]
        events += [
            {"ph": "X", "name": name, "pid": CANN, "tid": MAIN, "ts": stamp(at), "dur": (end - at) / 1000, "args": args}
            for name, at, end, args in spans
        ]
        return read_events(folder, events)
    tables = database_tables(run)

    def text(value):
        tables["STRING_IDS"].append({"id": len(tables["STRING_IDS"]), "value": value})
        return len(tables["STRING_IDS"]) - 1

    for row in tables["TASK"]:
        ids = graph.get(row["taskId"], (2**32 - 1, row["taskId"], row["connectionId"]))
        row |= dict(zip(("modelId", "taskId", "connectionId"), ids, strict=True))
    tables["CANN_API"] = [row | {"name": None} for row in tables["CANN_API"]] + [
        {"startNs": at, "endNs": at + 1000, "globalTid": MAIN, "connectionId": key, "name": text(name)}
        for name, at, key in calls
    ]
    if ranges:
        tables["MSTX_EVENTS"] = [
            {"startNs": at, "endNs": end, "globalTid": MAIN, "message": text(name)} for name, at, end in ranges
        ]
    return read(write_database(folder / "capture.db", tables))


def run_with(*others):
    """A 10 us kernel, then a 500 us task of each of these types."""
    run = Recording()
    time = run.op("aten::add", "Add", 10).end
    for name in others:
        run.task("other", name, time, time := time + 500_000)
    return run


@both_exports
def test_an_unknown_task_is_counted_but_is_not_work(export, tmp_path):
    trace = exported(export, tmp_path, run_with("FUTURE_BARRIER", "Doorbell", "FUTURE_BARRIER", "EVENT_WAIT"))
    assert by_kind(trace) == {"compute": 10}
    assert trace.capture.warnings == (UnknownTasks((("Doorbell", 1), ("FUTURE_BARRIER", 2)), 1.5),)


@needs_captures
def test_the_reported_control_tasks():
    trace = read(CAPTURES / "reported/ascend_control_tasks.json")
    (warning,) = trace.capture.warnings
    assert (by_kind(trace), "2.000 ms in all, were left out: CMO_TASK (1)" in say(warning)) == ({"compute": 10}, True)


@both_exports
def test_a_kernel_that_nothing_describes_is_work(export, tmp_path):
    trace = exported(export, tmp_path, run_with("KERNEL_AICPU"))
    assert (by_kind(trace), names(trace, trace.work.core)[1], trace.capture.warnings) == (
        {"compute": 510},
        "AI_CPU",
        (),
    )


def test_a_kernel_of_a_new_type_is_work_if_the_csv_lists_it(tmp_path):
    run = Recording()
    run.op("aten::add", "Add", 10, core="FUTURE_CORE")
    trace = read(write(tmp_path, text_export(run)))
    assert (by_origin(trace), trace.capture.warnings) == ({"operator": 10}, ())


def test_a_device_lane_that_is_not_read_is_counted(tmp_path):
    events = trace_events(run := run_with())
    task = next(event for event in events if event["pid"] == HARDWARE and event["ph"] == "X")
    for pid, lane in ((71, "Fusion Task"), (72, "DPU")):
        events += [task | {"pid": pid}, {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": lane}}]
    trace = read(write(tmp_path, text_export(run) | {TRACE: json.dumps(events)}))
    assert by_kind(trace) == {"compute": 10}
    assert trace.capture.warnings == (UnreadLanes((("DPU", 1), ("Fusion Task", 1)), 0.02),)


@both_exports
def test_expert_exchange_is_communication(export, tmp_path):
    run = Recording()
    for kernel_type in ("MoeDistributeDispatch", "MoeDistributeCombineV2", "MoeInitRouting"):
        run.op("npu::moe", kernel_type, 10)
    trace = exported(export, tmp_path, run)
    assert by_kind(trace) == {"compute": 10, "communication": 20}
    assert names(trace, trace.work.collective) == ["alltoall", "alltoall", ""]


@both_exports
@pytest.mark.parametrize("linked_by", ["connection", "order", "the capture's connection"])
def test_replayed_tasks_belong_to_their_graph_launch(export, linked_by, tmp_path):
    """The host makes all three calls before the first replay begins."""
    run, graph = run_with(), {}
    calls = [("aclmdlRIExecuteAsync", run.now + 2000 * turn, 500 + turn) for turn in range(3)]
    time = run.now + 50_000
    for turn in range(3):
        for place, stream in enumerate((40, 41, 40)):
            task = run.task("kernel", f"Op{place}", time, time := time + 20_000, stream, type="Op", core=CUBE)
            graph[task.id] = 7, place, {"connection": 500 + turn, "order": -1}.get(linked_by, 500)
    trace = exported(export, tmp_path, run, calls, graph=graph)
    assert by_origin(trace) == {"operator": 10, "graph_replay": 180}
    launched = trace.host.start[trace.work.launch[trace.work.replayed]]
    assert launched.tolist() == [time for _, time, _ in calls for _ in range(3)]
    assert lost_work(build_tree(trace)) is None


@both_exports
def test_ranges_and_telling_runtime_calls_lie_on_the_frameworks_thread(export, tmp_path):
    run = run_with()
    first = min(span.start for span in run.spans)
    calls = [("aclrtSynchronizeStream", run.now, 90), ("aclrtGetDevice", run.now + 2000, 91)]
    trace = exported(export, tmp_path, run, calls, [("encoder", first - 10, run.now + 5000), ("marker", first, first)])
    host = trace.host
    assert names(trace, host.name) == ["encoder", "aten::add", "aclnnAdd", "AscendCL@aclrtSynchronizeStream"]
    assert (host.role[0], host.activity[-1], len(set(host.thread))) == (Role.ANNOTATION, Activity.SYNCHRONISATION, 1)
