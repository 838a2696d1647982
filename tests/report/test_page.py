"""What the page holds. `test_page_in_browser.py` uses it."""

import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.report.page.axes import linear_axis, logarithmic_axis
from compare_interface import analyze, compare
from tests.captures import SAMPLES
from tests.jobs import recorded
from tests.report.drawn_runs import write_pair


def data_of(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text("utf-8"))[1])


def nodes_of(data):
    tree = data["tree"]
    return [
        {"name": data["names"][name], "times": [side[node] for side in tree["times"]]}
        | {key: tree[key][node] for key in ("parent", "change", "width", "origin")}
        for node, name in enumerate(tree["name"])
    ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return data_of(compare(*write_pair(folder)).to_html(folder / "page.html"))


def test_only_confirmed_changes_are_coloured(data):
    coloured = {(node["name"], node["change"], *node["times"]) for node in nodes_of(data) if node["change"]}
    slower = {(name, 1, 300_000, 900_000) for name in ("Attention_2", "aten::softmax", "softmax_kernel")}
    assert coloured == slower | {(name, -1, 200_000, 0) for name in ("Dropout_0", "aten::dropout", "dropout_kernel")}


def test_a_box_is_wide_enough_for_both_runs_and_its_children(data):
    nodes = nodes_of(data)
    model = next(node for node in nodes if node["name"] == "Model_0")
    assert model["times"] == [4 * 900_000 + 200_000, 4 * 900_000 + 600_000]
    assert model["width"] == 4 * 1_000_000 + 600_000 + 200_000  # with both of a norm's kernels, and the dropout
    for place, node in enumerate(nodes):
        assert sum(child["width"] for child in nodes if child["parent"] == place) <= node["width"] + 5


def test_the_timeline_holds_one_step_of_each_run(data):
    for step, kernels, time in zip(data["steps"], (13, 12), (3_800_000, 4_200_000), strict=True):
        (stream,) = (lane for lane in step["lanes"] if lane["kind"] == "stream")
        (idle,) = (lane for lane in step["lanes"] if lane["kind"] == "idle")
        assert (len(stream["start"]), sum(stream["length"])) == (kernels, time)
        assert sum(idle["length"]) == step["time"] - time
        assert [nodes_of(data)[node]["name"] for node in stream["node"]] == [data["names"][n] for n in stream["name"]]


def test_a_longer_capture_gives_no_larger_views(tmp_path):
    def step(trace, _):
        with trace.module("Linear_0"):
            trace.op("aten::mm", 100)

    short, long = (recorded(tmp_path / f"{steps}.json", step, steps) for steps in (300, 900))
    pages = [analyze(run).to_html(tmp_path / f"{run.stem}.html").stat().st_size for run in (short, long)]
    assert pages[1] < 1.01 * pages[0]


def test_a_saved_profile_has_a_flame_graph_and_no_timeline(tmp_path):
    base, new = write_pair(tmp_path)
    analyze(base, save=tmp_path / "base.profile")
    data = data_of(compare(tmp_path / "base.profile", new).to_html(tmp_path / "page.html"))
    assert [bool(step["lanes"]) for step in data["steps"]] == [False, True]
    assert {node["name"] for node in nodes_of(data) if node["change"] > 0} >= {"Attention_2"}


def test_no_folder_or_host_name_is_shown(tmp_path):
    base, new = write_pair(tmp_path, kernel="/home/ada/secret/kernels.py(3): softmax")
    named = shutil.move(new, tmp_path / "node-17.corp.example_4242.1700000000000.pt.trace.json")
    text = compare(base, named).to_html(tmp_path / "page.html").read_text("utf-8")
    assert "kernels.py(3): softmax" in text
    assert not [word for word in (tmp_path.name, "/home", "secret", "node-17") if word in text]


def test_the_sample_marks_where_its_error_begins(tmp_path):
    result = compare(SAMPLES / "gpt/base", SAMPLES / "gpt/candidate")
    page = result.to_html(tmp_path / "page.html")
    origins = [finding.name for finding in result.findings if finding.accuracy == "origin"]
    assert origins == [node["name"] for node in nodes_of(data_of(page)) if node["origin"]] != []
    assert "Relative error by layer" in page.read_text("utf-8")


@given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.booleans())
def test_an_axis_holds_its_values_and_ticks(values, logarithmic):
    values = np.append(np.abs(values), 1e-3) if logarithmic else np.array(values)
    axis = logarithmic_axis(values) if logarithmic else linear_axis(values, along_x=False)
    assert all(0 <= axis.share(value) <= 1 for value in [*values, *axis.ticks])
    assert 1 <= len(axis.ticks) <= 8
