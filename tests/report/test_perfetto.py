import gzip
import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.report.views.slices import Slices, nested
from compare_interface import InputError, analyze, compare
from tests.captures import CAPTURES, needs_captures
from tests.report.drawn_runs import write_pair


def tracks_of(path):
    """The slices of each (process, track's name), and all events."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"], names[event["tid"]], event["tid"]].append(event)
    for slices in tracks.values():
        assert_nested((round(one["ts"] * 1000), round(one["ts"] * 1000) + round(one["dur"] * 1000)) for one in slices)
    return {key[:2]: slices for key, slices in tracks.items()}, events


def assert_nested(spans):
    open_until = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        open_until = [until for until in open_until if until > start]
        assert start <= end <= min(open_until, default=end)
        open_until.append(end)


def test_both_steps_begin_at_zero_with_modules_findings_and_flows(tmp_path):
    compare(*write_pair(tmp_path), timeline=tmp_path / "both.json.gz")
    tracks, events = tracks_of(tmp_path / "both.json.gz")
    for pid, attention in ((1, 300), (2, 900)):
        assert min(one["ts"] for one in events if one["ph"] == "X" and one["pid"] == pid) == 0
        assert [one["dur"] for one in tracks[pid, "Modules"] if one["name"] == "Attention_2"] == [attention]
        assert [one["dur"] for one in tracks[pid, "Findings"] if "Attention_2" in one["name"]] == [attention]
    flows = Counter((one["id"], one["pid"]) for one in events if one["ph"] in "sf")
    assert len(flows) == len({number for number, _ in flows}) == 13 + 12
    assert set(flows.values()) == {2}


def test_it_may_be_written_again_but_is_no_run(tmp_path):
    base, new = write_pair(tmp_path)
    for _ in range(2):
        compare(base, new, timeline=tmp_path / "both.json.gz")
    with pytest.raises(InputError, match="written by --timeline"):
        compare(base, tmp_path / "both.json.gz")


def test_a_saved_profile_has_no_timeline(tmp_path):
    analyze(write_pair(tmp_path)[0], save=tmp_path / "base.profile")
    with pytest.raises(InputError, match="--timeline needs a trace"):
        analyze(tmp_path / "base.profile", timeline=tmp_path / "one.json.gz", json=tmp_path / "report.json")
    assert not (tmp_path / "report.json").exists()


@needs_captures
@pytest.mark.parametrize(
    "run", ["ascend/mlp-5steps", "ascend/qwen3-csv-only", "nsight/mfu_2gpu_after.sqlite.gz", "kineto/cpu_only.json.gz"]
)
def test_every_format_gives_a_timeline(run, tmp_path):
    analyze(CAPTURES / run, timeline=tmp_path / "one.json.gz", html=tmp_path / "one.html", disable_details=True)
    tracks, _ = tracks_of(tmp_path / "one.json.gz")
    assert any(name.startswith("Host" if "cpu" in run else "Stream") for _, name in tracks)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20))))
def test_crossing_spans_are_cut_until_they_nest(spans):
    start, length = np.array(spans, int).reshape(-1, 2).T
    slices = nested(Slices.of(len(spans), start=start, end=start + length))
    assert len(slices) == len(spans)
    assert_nested(zip(slices.start.tolist(), slices.end.tolist(), strict=True))
