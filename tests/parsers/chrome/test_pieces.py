from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model.columns import Columns
from compare_backend.parsers.chrome import pieces
from tests.captures import SAMPLES
from tests.parsers.kineto.traces import read
from tests.random_runs import SEEDS, RandomRun, few, written


def spelt_out(trace):
    """Every column, with text in place of its ids, which depend on where strings first appear."""
    return {
        (table, name): (trace.text[values] if field.metadata.get("text") or name == "thread" else values).tolist()
        for table, columns in vars(trace).items()
        if isinstance(columns, Columns)
        for (name, values), field in zip(vars(columns).items(), columns.__dataclass_fields__.values(), strict=True)
    }


@few
@given(SEEDS, st.integers(200, 20_000), st.integers(1, 3000))
def test_the_boundaries_of_pieces_and_slices_change_nothing(seed, piece_bytes, slice_bytes):
    with written(RandomRun(seed)) as (path,):
        whole = read(path)
        with patch.object(pieces, "_SLICE_BYTES", slice_bytes):
            in_pieces = read(path, piece_bytes=piece_bytes)
    assert (spelt_out(in_pieces), in_pieces.capture) == (spelt_out(whole), whole.capture)


@pytest.mark.parametrize("path", sorted((SAMPLES / "ascend_synthetic").rglob("trace_view.json")), ids=lambda _: "")
def test_an_event_reads_alike_by_its_narrow_type_and_by_the_general_one(path):
    """Alone in its slice, an event gets the narrow type of its kind; in a mixed one it gets the general type."""
    with patch.object(pieces, "_SLICE_BYTES", 1):
        narrow = read(path)
    with patch.object(pieces, "_SLICE_BYTES", path.stat().st_size):
        assert spelt_out(narrow) == spelt_out(read(path))
    assert len(narrow.work)
