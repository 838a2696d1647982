"""Files saved by a spreadsheet or on Windows, and damaged ones: the same result, or a line naming the cause."""

import csv
import io
import json
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.parsers.ascend.text import csv_table
from compare_backend.parsers.side_files.json_files import read_module_list
from compare_backend.report.words import say
from compare_interface import InputError, compare
from sample_traces.make_ascend_synthetic import OUTPUT, as_csv, text_export, training, write
from tests.parsers.ascend.exports import DATABASE, KERNELS, TRACE, database_tables, without, write_database
from tests.parsers.ascend.reading import by_kind, by_origin, by_type, read

RUN = training()
TEXT, TABLES = text_export(RUN), database_tables(RUN)
CSV_ONLY = without(TEXT, TRACE)
MEMORY, COMMUNICATION = f"{OUTPUT}/operator_memory.csv", f"{OUTPUT}/communication.json"
START = "Start Time(us)"
KINDS = {"compute": 11400, "communication": 2000}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def with_cells(files, name, column, change):
    return files | {name: as_csv([row | {column: change(row[column])} for row in rows_of(files[name])])}


def assert_is_the_run(folder):
    trace = read(folder)
    assert (by_kind(trace), by_type(trace)["MatMulV2"], trace.capture.warnings) == (KINDS, 9600, ())
    assert trace.work.start.tolist() == sorted(task.start for task in RUN.tasks)
    assert trace.text[trace.work.shapes[0]] == '"512,1024;1024,1024"'
    assert trace.allocations.size.tolist() == [2 << 20] * 8
    assert (trace.capture.peak_reserved_bytes, trace.capture.bandwidths) == (512 << 20, {"SDMA": pytest.approx(20)})
    assert (trace.capture.options["profiler_level"], trace.capture.group_roles) == ("Level1", {"group_name_0": "dp"})


SAVED = {
    "byte-order mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: "sep=;\n" + as_csv(rows_of(text), ";"),
    "tabs": lambda text: as_csv(rows_of(text), "\t"),
    "title and empty rows": lambda text: f"Run 7,,\n\n{text},,,\n\n",
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "tabs trimmed": lambda text: text.replace("\t", ""),
    "sorted": lambda text: as_csv(rows_of(text)[::-1]),
    "notes in GBK": lambda text: as_csv([{"备注": "慢"} | row for row in rows_of(text)]).encode("gbk"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("files", [TEXT, CSV_ONLY], ids=["with a timeline", "alone"])
def test_saved_csvs_give_the_same_result(files, saved, tmp_path):
    assert_is_the_run(write(tmp_path, files | {n: SAVED[saved](t) for n, t in files.items() if n.endswith(".csv")}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_side_files_saved_on_windows_give_the_same_result(encoding, tmp_path):
    def saved(value):
        return json.dumps(value, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)

    files = {name: saved(json.loads(text)) for name, text in CSV_ONLY.items() if name.endswith(".json")}
    write(tmp_path, CSV_ONLY | files | {"modules.json": saved([{"name": "层.0", "class": "Linear"}])})
    assert_is_the_run(tmp_path)
    assert read_module_list(tmp_path / "modules.json") == [("层.0", "Linear")]


@pytest.mark.parametrize("style", ["{:.0f}", "{:.2f}", "{:.3f}", "{:.14E}", "{:.5E}"])
@pytest.mark.parametrize(("name", "column"), [(KERNELS, START), (MEMORY, "Allocation Time(us)")])
def test_timestamps_that_a_spreadsheet_rounded_are_named(name, column, style, tmp_path):
    write(tmp_path, with_cells(CSV_ONLY, name, column, lambda cell: style.format(round(Decimal(cell), -1))))
    with pytest.raises(
        InputError, match=r"csv: the timestamps in column \w+ Time\(us\) were rounded, as a spreadsheet"
    ):
        read(tmp_path)


def test_timestamps_that_went_through_a_double_still_meet_the_timeline(tmp_path):
    assert_is_the_run(write(tmp_path, with_cells(TEXT, KERNELS, START, float)))


def test_an_emptied_name_column_is_refused(tmp_path):
    with pytest.raises(InputError, match="the Name column is empty"):
        read(write(tmp_path, with_cells(CSV_ONLY, KERNELS, "Name", lambda _: "")))


def test_the_csv_of_another_run_does_not_count_twice(tmp_path):
    trace = read(write(tmp_path, with_cells(TEXT, KERNELS, START, lambda cell: Decimal(cell) + 10**6)))
    (warning,) = map(say, trace.capture.warnings)
    assert by_kind(trace) == KINDS
    assert warning.startswith("40 kernel(s) of the CSV start at other times")


def test_a_csv_that_ends_at_a_spreadsheets_last_row_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "_SPREADSHEET_ROWS", TEXT[KERNELS].count("\n"))
    with pytest.raises(InputError, match="ends at a spreadsheet's last row"):
        read(write(tmp_path, CSV_ONLY))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({KERNELS: TEXT[KERNELS].encode("utf-16")}, r"kernel_details\.csv: no header .* UTF-8"),
        ({KERNELS: TEXT[KERNELS][:-40]}, r"csv, line 41: \d+ cells where the header has 10"),
        (
            with_cells(CSV_ONLY, KERNELS, "Duration(us)", lambda cell: cell.replace(".", ",")),
            r"line 2: cannot read '400,000' in column Duration\(us\)",
        ),
        (with_cells(CSV_ONLY, KERNELS, START, lambda cell: ""), "kernel number 1 has no start time"),
        (with_cells(CSV_ONLY, KERNELS, "Duration(us)", lambda cell: "4e15"), "damaged: durations add up"),
        (with_cells(CSV_ONLY, MEMORY, "Size(KB)", lambda cell: "4e15"), "damaged: .* sizes"),
        (with_cells(CSV_ONLY, MEMORY, "Release Time(us)", lambda cell: "0"), "damaged: durations add up"),
        ({COMMUNICATION: TEXT[COMMUNICATION].replace("0.2", "NaN")}, r"json: the time or size 'nan' is not a number"),
        ({"profiler_info_0.json": '{"rank_id": 0,}'}, r"profiler_info_0\.json: not valid JSON"),
        ({"modules.json": '[{"name": "层", "class": "A"}]'.encode("gbk")}, r"modules\.json: not valid JSON .*utf-8"),
        ({"modules.json": '{"name": "a"}'}, r"modules\.json: expected a list"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(write(tmp_path, CSV_ONLY | files), tmp_path)


def test_memory_allocated_before_the_capture_is_left_out(tmp_path):
    earlier = ",-512.0,,1767225600000001.123\t,NPU:0\n"
    assert_is_the_run(write(tmp_path, TEXT | {MEMORY: TEXT[MEMORY] + earlier}))


@pytest.mark.parametrize("start", [None, 0, "N/A"])
def test_a_task_without_a_start_is_left_out_and_counted(start, tmp_path):
    _, matmul, *others = TABLES["TASK"]
    trace = read(write_database(tmp_path / "a.db", TABLES | {"TASK": [matmul | {"startNs": start}, *others]}))
    assert by_origin(trace) == {"operator": 13400 - 400}
    assert list(map(say, trace.capture.warnings)) == [
        "1 row(s) of the table TASK lack a start or an end and are left out"
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"CREATE TABLE TASK ", b"CREATE \xff\xfe\nLE TASK "),
    ],
    ids=["cut short", "schema not UTF-8"],
)
def test_a_damaged_database_gets_one_line(damage, tmp_path):
    path = write_database(tmp_path / DATABASE, TABLES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"\A.*profiler_0\.db: the database cannot be read .*\Z"):
        read(tmp_path)


def assert_adds_up_unless_refused(path):
    with suppress(InputError):
        trace = read(path)
        assert (trace.work.duration >= 0).all()
        assert sum(by_kind(trace).values()) == pytest.approx(sum(trace.work.duration.tolist()) / 1000)


@given(st.data())
def test_any_cell_of_a_csv_is_read_or_refused(tmp_path_factory, data):
    name = data.draw(st.sampled_from([name for name in TEXT if name.endswith(".csv")]))
    column = data.draw(st.sampled_from(list(rows_of(TEXT[name])[0])))
    cell = data.draw(st.sampled_from(["", "N/A", "-1", "0", "1e308", "-4e15", "nan", "inf", '"', "\n", "9" * 400]))
    files = with_cells(CSV_ONLY, name, column, lambda _: cell)
    assert_adds_up_unless_refused(write(tmp_path_factory.mktemp("csv"), files))


@given(st.data())
def test_any_column_of_a_database_is_read_or_refused(tmp_path_factory, data):
    table = data.draw(st.sampled_from(list(TABLES)))
    column = data.draw(st.sampled_from(list(TABLES[table][0])))
    cell = data.draw(st.sampled_from([None, -1, 0, 2**63 - 1, -(2**63), 4294967295, "x", b"\xff", 1e300]))
    tables = TABLES | {table: [row | {column: cell} for row in TABLES[table]]}
    assert_adds_up_unless_refused(write_database(tmp_path_factory.mktemp("db") / "run.db", tables))
