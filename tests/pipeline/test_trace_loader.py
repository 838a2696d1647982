import threading
from pathlib import Path

import pytest

from compare_backend.model.errors import InputError
from compare_backend.parsers.source import Source
from compare_backend.pipeline import trace_loader
from compare_backend.pipeline.options import Options

LARGE = [Source(Path(name), weight=1 << 30) for name in ("base", "comparison")]


def loader():
    return trace_loader.TraceLoader(Options.from_keywords({}), jobs=2)


def test_a_trace_is_handed_over_while_the_other_is_still_being_read(monkeypatch):
    handed_over = threading.Event()

    def read(source, reading):
        assert source is LARGE[1] or handed_over.wait(30)
        return source.path.name

    monkeypatch.setattr(trace_loader, "read_trace", read)
    traces = loader().traces(LARGE)
    assert next(traces) == (1, "comparison")
    handed_over.set()
    assert list(traces) == [(0, "base")]


def test_of_two_bad_files_the_first_is_named_although_the_second_fails_sooner(monkeypatch):
    def read(source, reading):
        if source is LARGE[0]:
            threading.Event().wait(0.3)
        raise InputError(source.path.name)

    monkeypatch.setattr(trace_loader, "read_trace", read)
    with pytest.raises(InputError, match="base"):
        list(loader().traces(LARGE))
