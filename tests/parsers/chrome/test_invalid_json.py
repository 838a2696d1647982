"""Invalid values are mended wherever they are; a damaged structure is refused with its position."""

import gzip
import json
import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model.errors import InputError
from compare_backend.parsers.chrome import pieces
from compare_backend.parsers.chrome.repair import mend_values
from compare_backend.parsers.workers import worker_pool
from compare_backend.report.words import say
from tests.parsers.kineto.traces import ascend_events, launchers, ledger, names, one_call, read

# Kineto's own layout. Each @PLACE@ takes a value.
LAYOUT = b"""
{
  "schemaVersion": 1,
  "user": @HEAD@,
  "INFO": ["first", @LOG@, "last"],
  "distributedInfo": {"backend": "nccl", "rank": 3, "pg_config": [{"pg_desc": @GROUP@, "ranks": [0, 1]}]},
  "traceEvents": [
  {
    "ph": "X", "cat": "cpu_op", "name": @NAME@, "pid": 9, "tid": 9,
    "ts": 100.001, "dur": 10.5,
    "args": {
      "kernel_file": @FIRST@,"Concrete Inputs": ["", @ITEM@, "1"], "Input type": [@TYPE@], "Input Dims": [[2, 3]]
    }
  },
  {
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9,
    "ts": 102, "dur": 1,
    "args": {
      "kind": "a", "size[B]": 4, "correlation": 1, "src": @LAST@
    }
  },
  {
    "name": "thread_name", "ph": "M", "ts": 1, "pid": 9, "tid": 9,
    "args": {
      "name": @LABEL@
    }
  },
  {
    "ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7,
    "ts": 120, "dur": 5,
    "args": {
      "Process Group Description": @DESCRIPTION@, "correlation": 1, "grid": [1, 1, 1]
    }
  }
  ],
  "deviceProperties": [{"id": 0, "name": "Test GPU"}],
  "traceName": @TAIL@
}"""
PLACES = [place.decode() for place in re.findall(rb"@(\w+)@", LAYOUT)]
RAW_TEXTS = [
    *(rb"C:\Users\x.py", b"folder\\", rb"\udada", b'say "hi"', b'"', b'f("a")', b"two\nlines\t\x01", b"\xff\xfe(1)"),
    b"a: 0x1, inf]\\",
]
BARE_VALUES = [b"inf", b"-inf", b"nan", b"-nan(ind)", b"NaN", b"Infinity", b"0x7f3a00"]


def laid_out(**values):
    return re.sub(rb"@(\w+)@", lambda place: values.get(place[1].decode(), b'"plain"'), LAYOUT)


def read_bytes(folder, data, **reading):
    (folder / "trace.json").write_bytes(data)
    return read(folder / "trace.json", **reading)


def assert_intact(trace, operator="plain"):
    assert launchers(trace) == {"gemm": operator}
    assert ledger(trace).total == 5000
    assert (trace.host.start[0], trace.host.end[0], trace.text[trace.host.shapes[0]]) == (100_001, 110_501, "[[2, 3]]")
    assert (trace.capture.rank, trace.capture.device) == (3, "Test GPU")


@pytest.fixture(autouse=True, scope="module", params=[1, 1 << 20], ids=["sliced", "whole"])
def slice_bytes(request):
    with patch.object(pieces, "_SLICE_BYTES", request.param):
        yield


@pytest.mark.parametrize("place", [place for place in PLACES if place != "NAME"])
def test_each_defect_in_each_place(place, tmp_path):
    for value in [*(b'"%b"' % text for text in RAW_TEXTS), *BARE_VALUES]:
        for piece_bytes in (1, 1 << 20):
            assert_intact(read_bytes(tmp_path, laid_out(**{place: value}), piece_bytes=piece_bytes))


@pytest.mark.parametrize("text", [*RAW_TEXTS, b'{"k": "v", "n": "m"}', b'[{"name": "a"}, {"name": "b"}]'])
@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_a_name_keeps_its_raw_text(text, piece_bytes, tmp_path):
    trace = read_bytes(tmp_path, laid_out(NAME=b'"%b"' % text), piece_bytes=piece_bytes)
    assert_intact(trace, text.decode(errors="replace"))
    assert list(map(say, trace.capture.warnings)) == ["repaired 1 invalid JSON value(s) that the profiler wrote"]


@pytest.mark.parametrize("value", [b"", b"default_pg", b'""default_pg""', b"mesh dp"])
def test_a_broken_process_group_description(value, tmp_path):
    assert_intact(read_bytes(tmp_path, laid_out(DESCRIPTION=value)))


@pytest.mark.parametrize("first", [b'"plain"', rb'"a\q"'])
def test_a_field_of_the_wrong_type_is_found_from_the_message(first, tmp_path):
    data = laid_out(FIRST=first).replace(b'"name": "gemm"', b'"name": 5')
    with pytest.raises(InputError) as refusal:
        read_bytes(tmp_path, data)
    byte, index = map(
        int, re.search(r"after byte (\d+): .*\$\[(\d+)\]\.name", str(refusal.value).replace(",", "")).groups()
    )
    assert re.findall(rb'"ph": "\w",(?: "cat": "(\w+)")?', data[byte:])[index] == b"kernel"


def test_an_endless_gzip_header_is_damage(tmp_path):
    with pytest.raises(InputError, match=r"trace\.json: the gzip data is cut short or corrupt"):
        read_bytes(tmp_path, b"\x1f\x8b\x08\x08" + bytes(6) + b"a" * 600_000)


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_every_repair_is_counted(piece_bytes, tmp_path):
    trace = read_bytes(tmp_path, laid_out(**dict.fromkeys(PLACES, rb'"a\q"')), piece_bytes=piece_bytes)
    assert_intact(trace, r"a\q")
    assert say(trace.capture.warnings[0]).startswith(f"repaired {len(PLACES)} ")


TEXT = st.text('ab "\\:,{}[]\n模0x', max_size=8) | st.sampled_from(["inf", "0x1f", "Process Group Description", "😀"])
JSON = st.recursive(
    TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6
)


@given(st.dictionaries(TEXT, JSON, max_size=4), st.sampled_from([None, 1]))
def test_valid_json_beside_a_defect_is_left_alone(args, indent):
    valid = json.dumps(args, indent=indent).encode()
    template = b'{"before": %b, "bad": %b, "after": %b}'
    assert mend_values(template % (valid, b"inf", valid)) == (template % (valid, b"null", valid), 1)


@pytest.mark.parametrize("piece_bytes", [1, 300, 1 << 20])
def test_what_only_looks_like_a_boundary_between_events(piece_bytes, tmp_path):
    nested = json.dumps([{"ph": "X", "cat": "kernel", "ts": 1, "dur": 99}] * 5).encode()
    trace = read_bytes(tmp_path, laid_out(FIRST=nested, HEAD=nested), piece_bytes=piece_bytes)
    assert_intact(trace)
    assert trace.capture.warnings == ()


@pytest.mark.parametrize(("piece_bytes", "name"), [(1, b'"plain"'), (1 << 20, rb'"a\q\q"')])
def test_a_cut_is_refused_wherever_it_falls(piece_bytes, name, tmp_path):
    data = laid_out(NAME=name, LAST=b"true", ITEM=b"-1.5e3", TYPE='"模\\u578b"'.encode())
    for size in range(2, len(data)):
        with pytest.raises(InputError, match=f"trace.json: the trace is cut short at byte {size:,};"):
            read_bytes(tmp_path, data[:size], piece_bytes=piece_bytes)


def test_damaged_gzip_is_refused(tmp_path):
    data = gzip.compress(laid_out())
    wrong_checksum = data[:-8] + bytes(4) + data[-4:]
    for damaged in [*(data[:size] for size in range(2, len(data), 7)), wrong_checksum]:
        with pytest.raises(InputError, match=r"gzip data is cut short or corrupt before byte \d"):
            read_bytes(tmp_path, damaged)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b'"gemm", "pid": 0, "tid": 7,', b'"gemm' + bytes(64)),
        (b'"gemm", "pid"', b'"gemm, "pid"'),
        (b'"cat": "kernel", ', b'"cat": "kernel, '),
        (b'"ts": 120, ', b'"ts": 120 '),
        (b'"kind": "a", ', b'"kind": "a, '),
        (b'},\n  {\n    "ph": "X", "cat": "kernel"', b'}],\n  {\n    "ph": "X", "cat": "kernel"'),
        (b'},\n  {\n    "ph": "X", "cat": "kernel"', b'}\n  {\n    "ph": "X", "cat": "kernel"'),
    ],
)
@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_corruption_is_refused_with_its_position(good, bad, piece_bytes, tmp_path):
    data = laid_out(NAME=b'"%b"' % (b"\\q" * 500))  # mending this moves what follows
    with pytest.raises(InputError, match="near byte") as refusal:
        read_bytes(tmp_path, data.replace(good, bad), piece_bytes=piece_bytes)
    position = int(re.search(r"near byte ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert abs(position - data.index(good)) < 25


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (laid_out() * 2, "the list of events ends, but the file goes on"),
        (laid_out().decode().encode("utf-16"), "does not begin as JSON in UTF-8"),
        (laid_out().replace(b'"ts": 120', b'"ts": inf'), "is not a time"),
        (laid_out().replace(b'"ts": 120', b'"ts": 1e30'), "'1e30' is not a time"),
        (b'{"schema": "1.0.1", "nodes": [{"name": "aten::mm"}]}', 'no "traceEvents" list'),
        (json.dumps(one_call()).encode()[:-1] + b",]", "near byte .*trailing comma"),
        (b"[[1, 2], [3, 4]]", "not of the trace format"),
        (b'{"traceEvents": []}', "holds no PyTorch or Ascend operators or kernels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_one_trace(data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_bytes(tmp_path, data)


@pytest.mark.parametrize("ending", [b"", b",", b",\n" + b" " * 1000])
def test_an_array_that_lacks_only_its_bracket(ending, tmp_path):
    trace = read_bytes(tmp_path, json.dumps(ascend_events()).encode()[:-1] + ending, piece_bytes=500)
    assert ledger(trace).total == 60_000
    assert "lacks its closing bracket" in say(trace.capture.warnings[0])


def test_an_array_cut_within_an_event(tmp_path):
    with pytest.raises(InputError, match="cut short"):
        read_bytes(tmp_path, json.dumps(ascend_events()).encode()[:-2])


def test_a_legacy_name_is_mended(tmp_path):
    data = rb'[{"name": "a\q "b"", "ph": "X", "ts": 5, "dur": 3, "tid": 1, "pid": "CPU functions", "args": {}}]'
    trace = read_bytes(tmp_path, data)
    assert names(trace, trace.host.name) == [r'a\q "b"']


def test_saved_on_windows(tmp_path):
    data = json.dumps({"traceEvents": one_call()}, indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    trace = read_bytes(tmp_path, data, piece_bytes=1)
    assert (launchers(trace), trace.capture.warnings) == ({"gemm": "aten::mm"}, ())


def test_workers_mend_and_refuse_alike(tmp_path):
    data = laid_out(NAME=rb'"a\q"', LAST=b"0x1")
    with worker_pool(2) as pool:
        for encode in (bytes, gzip.compress):
            trace = read_bytes(tmp_path, encode(data), executor=pool, jobs=2, piece_bytes=1)
            assert_intact(trace, r"a\q")
            assert say(trace.capture.warnings[0]).startswith("repaired 2 ")
            with pytest.raises(InputError, match="cut short at byte 700"):
                read_bytes(tmp_path, encode(data[:700]), executor=pool, jobs=2, piece_bytes=1)
