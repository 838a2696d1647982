"""Real captures against totals from a separate, plain reading of them."""

import json

import pytest

from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.parsers.kineto.traces import ledger, read

LEDGERS = {
    f"{folder}/{name}": totals
    for folder in ("kineto", "h200")
    if CAPTURES.is_dir()
    for name, totals in json.loads((CAPTURES / folder / "ledgers.json").read_text()).items()
}


@needs_captures
@pytest.mark.parametrize("name", LEDGERS)
def test_the_ledger_is_right_to_a_nanosecond(name):
    trace = read(CAPTURES / name)
    totals = ledger(trace)
    assert LEDGERS[name] == {
        "device_events": totals.events,
        "total_us": totals.total / 1000,
        "graph_replay_us": totals.by_origin["graph_replay"] / 1000,
        "no_launch_recorded_us": totals.by_origin["no_launch_recorded"] / 1000,
    }
    assert sum(totals.by_kind.values()) == sum(totals.by_origin.values()) == totals.total
    assert totals.queued_before_recording == totals.by_origin["no_launch_recorded"]
    assert trace.capture.warnings == ()


def test_the_sample_trace():
    trace = read(SAMPLES / "gpt/base/rank0.pt.trace.json.gz")
    assert (len(trace.work), ledger(trace).total, len(trace.steps)) == (1690, 100_690_707, 5)
    assert trace.capture.device == "NVIDIA H200"
    assert trace.capture.options == {"with_stack": True, "record_shapes": True, "profile_memory": True}
