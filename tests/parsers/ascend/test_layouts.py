"""One synthetic run in every layout. The figures are four steps of those that `training()` gives its kernels."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from compare_backend.report.words import say
from compare_interface import InputError, compare
from sample_traces.make_ascend_synthetic import (
    OUTPUT,
    PYTHON,
    as_csv,
    kernel_rows,
    text_export,
    training,
    write,
    write_samples,
)
from tests.captures import SAMPLES
from tests.parsers.ascend import exports
from tests.parsers.ascend.exports import DATABASE, FRAMEWORK_TABLES, KERNELS, PROF, TRACE, without, write_database
from tests.parsers.ascend.reading import by_kind, by_launcher, by_origin, by_type, module_self_times, overall, read

RUN = training()
TEXT, TABLES = text_export(RUN), exports.database_tables(RUN)
KINDS = {"compute": 11400, "communication": 2000}
TYPES = {"MatMulV2": 9600, "Gelu": 480, "GeluGrad": 720, "ApplyAdamW": 600, "hcom_allReduce_": 2000}
MODULES = {
    "/Optimizer.step#AdamW.step": 600,
    "[ NO MODULE ]": 2000,
    **{
        f"{direction}/Net_0/Block_{block}/{layer}_{block}": time
        for block in range(2)
        for direction, times in (("", (1600, 240)), ("/[ BACKWARD ]", (3200, 360)))
        for layer, time in zip(("Linear", "GELU"), times, strict=True)
    },
}


def files(contents):
    return lambda folder: write(folder, contents)


def database(tables, name=DATABASE):
    return lambda folder: write_database(folder / name, tables)


def each_row(change, table=None):
    return {name: list(map(change, rows)) if table in (name, None) else rows for name, rows in TABLES.items()}


def snake_case(row):
    return {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", column): cell for column, cell in row.items()}


def level0_csv():
    blank = {"Type": "N/A", "Accelerator Core": "N/A"}
    return as_csv([without(row, "Task ID", "Stream ID", "Input Shapes") | blank for row in kernel_rows(RUN)])


def msmonitor_tables():
    unrecorded = each_row(lambda row: row | {"opType": 0, "inputShapes": 0}, "COMPUTE_TASK_INFO")
    return without(unrecorded, *FRAMEWORK_TABLES, "COMMUNICATION_TASK_INFO")


WITH_FRAMEWORK = {
    "text": files(TEXT),
    "text and database": lambda folder: (write(folder, TEXT), write_database(folder / DATABASE, TABLES)),
    "lone timeline": files({"renamed.json": TEXT[TRACE]}),
    "Level0 CSV": files(TEXT | {KERNELS: level0_csv()}),
    "no operator flows": files(exports.with_events(RUN, lambda event: event.get("cat") != "async_npu")),
    "no task queue, no operator flows": files(
        exports.with_events(training(task_queue=False), lambda event: event.get("cat") != "async_npu")
    ),
    "newer lane name": files(TEXT | {TRACE: TEXT[TRACE].replace('"name": "HCCL"', '"name": "Communication"')}),
    "database": database(TABLES),
    "snake_case": database(each_row(snake_case)),
    "no type column": database(each_row(lambda row: without(row, "type"))),
    "colliding ids": database(exports.database_tables(RUN, offset=0)),
    "largest number for none": database(
        each_row(
            lambda row: {key: 4294967295 if cell in (None, -1) else cell for key, cell in row.items()}, "PYTORCH_API"
        )
    ),
    "edited by the viewer": database(each_row(lambda row: {"depth": 1} | row) | {"status_info": [{"id": 1}]}),
    "no launch links": database(
        TABLES | {"CONNECTION_IDS": [row for row in TABLES["CONNECTION_IDS"] if row["connectionId"] >= 5 << 28]}
    ),
}
DEVICE_ONLY = {
    "CSV only": files(without(TEXT, TRACE)),
    "Level0 CSV only": files({KERNELS: level0_csv()}),
    "NPU only": files(
        exports.with_events(RUN, lambda event: event["pid"] != PYTHON and event.get("cat") != "async_npu")
    ),
    "msprof": files(exports.msprof_export(RUN)),
    "msprof database": database(without(TABLES, *FRAMEWORK_TABLES), f"{PROF}/msprof_20260101000000.db"),
    "msprof in 2023": files(exports.export_of_2023(RUN)),
    "slices, time first": files(exports.sliced_export(RUN, "{}_20260101000000_slice_{}", 12)),
    "slices, time last": files(exports.sliced_export(RUN, "{}_slice_{}_20260101000000")),
    "MindSpore": files(exports.mindspore_export(RUN)),
    "MindSpore CSV only": files(without(exports.mindspore_export(RUN), TRACE)),
    "MindSpore database": database(without(TABLES, *FRAMEWORK_TABLES), f"{OUTPUT}/ascend_mindspore_profiler_0.db"),
    "msmonitor": database(msmonitor_tables(), "msmonitor_1_20260101000000_0.db"),
}


@pytest.mark.parametrize("layout", WITH_FRAMEWORK | DEVICE_ONLY)
def test_every_layout_gives_the_same_device_time(layout, tmp_path):
    (WITH_FRAMEWORK | DEVICE_ONLY)[layout](tmp_path)
    trace = read(tmp_path)
    assert (by_kind(trace), by_type(trace), trace.capture.warnings) == (KINDS, TYPES, ())
    times = overall(compare(tmp_path, tmp_path))
    assert [times[label] for label in ("Computing Time", "Matmul", "Uncovered Communication Time")] == pytest.approx(
        [11400, 9600, 2000], abs=1
    )


@pytest.mark.parametrize("layout", WITH_FRAMEWORK)
def test_every_framework_export_gives_the_same_modules(layout, tmp_path):
    WITH_FRAMEWORK[layout](tmp_path)
    result = compare(tmp_path, tmp_path, base_step=2, comparison_step=3)
    assert module_self_times(result) == {name: time / 4 for name, time in MODULES.items()}
    assert (overall(result)["Wait"], overall(result)["Transmit"]) == pytest.approx((200, 300))
    assert by_origin(read(tmp_path)) == {"operator": 13400}


@pytest.mark.parametrize("layout", ["text", "database", "snake_case"])
def test_memory_and_facts_about_the_run(layout, tmp_path):
    WITH_FRAMEWORK[layout](tmp_path)
    capture = read(tmp_path).capture
    assert (capture.rank, capture.peak_reserved_bytes, capture.group_roles) == (0, 512 << 20, {"group_name_0": "dp"})
    row = compare(tmp_path, tmp_path).tables["MemoryCompareStatistic"].set_index("Operator Name").loc["aten::linear"]
    assert (row["Base Allocated Memory(MB)"], row["Base Allocated Duration(ms)"]) == (8 * 2, 8 * 2.5)


def test_csvs_alone_give_steps_waits_and_bandwidth(tmp_path):
    write(tmp_path, without(TEXT, TRACE))
    times = overall(compare(tmp_path, tmp_path, base_step=2, comparison_step=2))
    assert [times[label] for label in ("Computing Time", "dp: Communication", "Wait")] == pytest.approx(
        [2850, 500, 200]
    )
    assert read(tmp_path).capture.bandwidths == {"SDMA": pytest.approx(20)}


def test_mindspore_ties_kernels_to_launches_and_steps(tmp_path):
    trace = read(write(tmp_path, exports.mindspore_export(RUN)))
    assert by_launcher(trace)["Kernel::KernelLaunch::aclnnGelu"] == 480
    assert (by_origin(trace), trace.steps.number.tolist(), trace.capture.rank) == ({"operator": 13400}, [1, 2, 3, 4], 3)


def test_bandwidth_from_analysis_db_counts_each_transfer_once(tmp_path):
    def link(name, kind, size, time, packet):
        return {"hccl_op_name": name, "transport_type": "RDMA", "type": kind} | {
            "transit_size": size,
            "transit_time": time,
            "package_size": packet,
        }

    links = [link("a", "collective", 10, 1, 1), link("a", "collective", 10, 1, 2), link("b", "collective", 2, 3, 1)]
    write_database(tmp_path / OUTPUT / "analysis.db", {"CommAnalyzerBandwidth": [*links, link("c", "p2p", 99, 1, 1)]})
    write_database(tmp_path / DATABASE, TABLES)
    assert read(tmp_path).capture.bandwidths == {"RDMA": 12 / 4}
    with pytest.raises(InputError, match=r"analysis\.db: not an Ascend capture"):
        read(tmp_path / OUTPUT / "analysis.db")


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_no_file_appears_beside_a_database_in_wal_mode(tmp_path):
    path = write_database(tmp_path / "运行 #1?" / DATABASE, TABLES, "WAL")
    before, changed = contents(tmp_path), path.parent.stat().st_mtime_ns
    assert by_kind(read(tmp_path)) == KINDS
    assert (contents(tmp_path), path.parent.stat().st_mtime_ns) == (before, changed)


def test_rows_still_in_the_write_ahead_log_are_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "open.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        exports.fill(connection, TABLES)
        copied = {DATABASE + ending: (tmp_path / f"open.db{ending}").read_bytes() for ending in ("", "-wal")}
    before = contents(write(tmp_path / "copy", copied))
    assert by_kind(read(tmp_path / "copy")) == KINDS
    assert contents(tmp_path / "copy") == before


def test_an_array_without_its_closing_bracket_is_read_with_a_warning(tmp_path):
    trace = read(write(tmp_path, TEXT | {TRACE: TEXT[TRACE][:-1]}))
    (warning,) = map(say, trace.capture.warnings)
    assert "closing bracket" in warning
    assert (by_kind(trace), by_origin(trace)) == (KINDS, {"operator": 13400})


def test_kernels_that_an_interrupted_export_lost_come_from_the_csv(tmp_path):
    events = json.loads(TEXT[TRACE])
    last_optimizer = max(row for row, event in enumerate(events) if event["name"].endswith("_ApplyAdamW"))
    trace = read(write(tmp_path, TEXT | {TRACE: json.dumps(events[:last_optimizer])[:-1]}))
    assert (by_kind(trace), by_origin(trace)) == (KINDS, {"operator": 13250, "no_launch_recorded": 150})
    assert "1 kernel(s) of the CSV are not in the timeline" in say(trace.capture.warnings[-1])


def test_the_shipped_samples_are_the_generators(tmp_path):
    write_samples(tmp_path)
    assert contents(SAMPLES / "ascend_synthetic") == contents(tmp_path)


def test_the_shipped_samples_show_the_planted_slowdown():
    result = compare(SAMPLES / "ascend_synthetic/base", SAMPLES / "ascend_synthetic/candidate")
    assert module_self_times(result) == MODULES
    found = [(finding.name, finding.timing, finding.diff_ms) for finding in result.findings]
    assert (result.verdict, found) == ("regressed", [("blocks.1.fc", "slower", pytest.approx(0.3))])
