import gzip
import json
import tracemalloc

import pytest

from compare_backend.model.errors import InputError
from compare_backend.parsers.chrome import pieces
from tests.parsers.kineto.traces import ledger, one_call, read, read_events, span


def with_argument(folder, value):
    data = json.dumps({"traceEvents": [span("cpu_op", "aten::ones", 1, 1, odd="@"), *one_call()]}).encode()
    (folder / "trace.json").write_bytes(data.replace(b'"@"', value))
    return folder / "trace.json"


def test_json_depth(tmp_path):
    assert ledger(read(with_argument(tmp_path, b"[" * 200 + b"]" * 200))).total == 5000
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read(with_argument(tmp_path, b"[" * 300_000 + b"]" * 300_000))


@pytest.mark.parametrize("category", ["cpu_op", "python_function"])
def test_call_depth(category, tmp_path):
    def nested(depth):
        outer = [span(category, "f", level, 10_000 - 2 * level) for level in range(depth - 1)]
        return [*outer, span("python_function", "nn.Module: Net_0", 5000, 1)]

    assert len(read_events(tmp_path, nested(2000)).host) == (2000 if category == "cpu_op" else 1)
    for marked in ([], [span("user_annotation", "region", 0, 1)]):
        with pytest.raises(InputError, match="calls are nested more than 2,000 deep"):
            ledger(read_events(tmp_path, nested(2001) + marked))


def test_event_size(tmp_path):
    assert ledger(read(with_argument(tmp_path, b'"%b"' % (b"x" * (5 << 20))))).total == 5000
    with pytest.raises(InputError, match="an event after byte 17 is larger than the limit of 64 MB"):
        read(with_argument(tmp_path, b'"%b"' % (b"x" * (66 << 20))))


def test_decompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "EXPANSION_CHECKED_FROM", 1 << 20)
    padding = [{"ph": "C", "name": "x" * 100_000}] * 400
    (path := tmp_path / "trace.json.gz").write_bytes(gzip.compress(json.dumps(one_call() + padding).encode(), 4))
    with pytest.raises(InputError, match="expands more than 200 times, the limit; --force lifts it"):
        read(path)
    assert ledger(read(path, force=True)).total == 5000


@pytest.mark.parametrize(
    "unit", [b':"', b'\\"', b'"name": "', b'["', b',"\\', b'\\"] ', b'"a":"\\', b"0x", b'" ', b"},"]
)
def test_text_that_invites_backtracking_is_refused(unit, tmp_path):
    """Retrying from each quote would take many minutes on these."""
    with pytest.raises(InputError, match="byte"):
        read(with_argument(tmp_path, b'"\\q' + unit * 100_000 + b"\x00"))


@pytest.mark.parametrize("key", ["Input Dims", "Input Strides", "Input type", "Concrete Inputs"])
def test_size_of_one_calls_inputs(key, tmp_path):
    def with_tensors(count):
        data = json.dumps({"traceEvents": [span("cpu_op", "aten::cat", 1, 1, **{key: "@"}), *one_call()]}).encode()
        (tmp_path / "trace.json").write_bytes(data.replace(b'"@"', b"[[%b[1]]]" % (b"[64,64]," * count)))
        return tmp_path / "trace.json"

    assert ledger(read(with_tensors(10_000))).total == 5000
    path = with_tensors(1_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="arguments of one call are larger than the limit of 1 MB"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * path.stat().st_size
    finally:
        tracemalloc.stop()
