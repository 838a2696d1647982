"""The synthetic files in oddities/ each hold a defect that Kineto's users have reported."""

import gzip
import json
from pathlib import Path

import openpyxl
import pytest

from compare_backend.model.errors import InputError
from compare_backend.report.words import say
from compare_interface import compare
from tests.parsers.kineto.traces import launchers, ledger, names, one_call, read

ODDITIES = Path(__file__).with_name("oddities")
WARNINGS = {
    "clean": None,
    "annotation_on_stream": None,
    "formula_name": None,
    "windows_backslashes": "repaired 1 ",
    "raw_quotes_in_name": "repaired 1 ",
    "control_characters": "repaired 1 ",
    "not_utf8": "repaired 1 ",
    "empty_value": "repaired 1 ",
    "bare_inf_and_hex": "repaired 2 ",
    "kernel_at_time_zero": "1 kernel(s) are stamped at time zero",
}


def events_of(name):
    data = (ODDITIES / f"{name}.json").read_bytes()
    return data[data.index(b"[") + 1 :].rsplit(b"]", 1)[0].strip()


def amid_other_calls(name):
    """The file's events between 40 other calls of 5 us each."""
    calls = [json.dumps(one_call(1000 + 50 * number, 10 + number))[1:-1].encode() for number in range(40)]
    return b'{"traceEvents": [%b]}' % b",\n".join([*calls[:20], events_of(name), *calls[20:]])


@pytest.mark.parametrize("name", WARNINGS)
def test_alone(name, tmp_path):
    result = compare(ODDITIES / "clean.json", ODDITIES / f"{name}.json", json=tmp_path / "report.json")
    times = json.loads((tmp_path / "report.json").read_text())["comparison"]["device_time_us"]
    assert times["total"] == times["by_origin"]["operator"] == 5
    assert [word for word in set(WARNINGS.values()) - {None} if word in " ".join(result.warnings)] == (
        [WARNINGS[name]] if WARNINGS[name] else []
    )
    if name != "formula_name":
        assert launchers(read(ODDITIES / f"{name}.json"))["gemm"] == "aten::mm"
        assert result.findings == []


@pytest.mark.parametrize("name", WARNINGS)
@pytest.mark.parametrize(("piece_bytes", "encode"), [(1, bytes), (700, gzip.compress), (1 << 20, bytes)])
def test_in_the_middle_of_a_trace(name, piece_bytes, encode, tmp_path):
    (path := tmp_path / "trace.json").write_bytes(encode(amid_other_calls(name)))
    trace = read(path, piece_bytes=piece_bytes)
    assert ledger(trace).total == ledger(trace).by_origin["operator"] == 41 * 5000
    assert [WARNINGS[name] in warning for warning in map(say, trace.capture.warnings)] == [True] * bool(WARNINGS[name])


def test_a_kernel_at_time_zero_does_not_stretch_the_window(tmp_path):
    path = ODDITIES / "kernel_at_time_zero.json"
    compare(path, path, json=tmp_path / "report.json")
    assert 0.005 <= json.loads((tmp_path / "report.json").read_text())["base"]["step_ms"]["total"] <= 0.010


def test_a_valid_chinese_name_survives_beside_a_broken_one(tmp_path):
    (path := tmp_path / "t.json").write_bytes(
        (ODDITIES / "not_utf8.json").read_bytes().replace(b"python_function", b"cpu_op")
    )
    trace = read(path)
    assert {"模型.py(4): forward", "m.py(0): \ufffd("} <= set(names(trace, trace.host.name))


def test_names_like_formulas_stay_text(tmp_path):
    path = ODDITIES / "formula_name.json"
    book = openpyxl.load_workbook(compare(path, path).to_excel(tmp_path / "out.xlsx"))
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {'=HYPERLINK("#A1","x")', "+gemm"} <= {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}


def test_the_legacy_profiler(tmp_path):
    trace = read(ODDITIES / "legacy_array.json")
    assert (names(trace, trace.host.name), list(trace.host.end - trace.host.start)) == (["aten::add"], [3000])
    assert (trace.capture.platform, trace.capture.warnings) == ("CPU", ())


@pytest.mark.parametrize(("name", "cause"), [("cut_short.json", "cut short at byte 431"), ("empty.json.gz", "empty")])
def test_refused_with_nothing_written(name, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        compare(ODDITIES / "clean.json", ODDITIES / name, output_path=tmp_path / "out")
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize("piece_bytes", [1, 700, 1 << 20])
def test_a_cut_event_in_the_middle_of_a_trace(piece_bytes, tmp_path):
    data = amid_other_calls("cut_short")
    (path := tmp_path / "trace.json").write_bytes(data)
    place = data.index(b'"na,\n') + 4
    with pytest.raises(InputError, match=f"near byte ({place:,}|{place + 1:,}):"):
        read(path, piece_bytes=piece_bytes)
