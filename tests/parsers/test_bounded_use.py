"""Reading leaves no file behind when it is killed, and deep nesting takes room in proportion."""

import gzip
import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing

import pytest

from compare_backend.parsers.sqlite_file import open_database
from tests.parsers.kineto.traces import read_events
from tests.synthetic import Kineto


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps the name of an open file")
def test_an_unpacked_database_has_no_name_while_it_is_open(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "plain.db")) as database:
        database.execute("CREATE TABLE kernels (name)")
    (tmp_path / "run.sqlite.gz").write_bytes(gzip.compress((tmp_path / "plain.db").read_bytes()))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with open_database(tmp_path / "run.sqlite.gz"):
        assert list((tmp_path / "temporary").iterdir()) == []


def test_call_stacks_grow_in_proportion_to_their_depth(tmp_path):
    def characters(depth):
        trace = Kineto()
        with ExitStack() as frames:
            for level in range(depth):
                frames.enter_context(trace.span("python_function", f"models/recursive/tree.py({level}): descend"))
                frames.enter_context(trace.module(f"Node_{level}"))
                trace.op("aten::mm", 1)
        return sum(map(len, read_events(tmp_path, trace.events).text))

    assert characters(900) < 3 * characters(450)  # whole stacks would take four times as much
