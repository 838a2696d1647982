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
from tests.jobs import recorded, scripted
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


def test_a_row_that_names_a_class_or_an_inner_operator_links_to_its_work(tmp_path):
    def step(trace, _):
        for number in range(2):
            with trace.module(f"Linear_{number}"), trace.operator("aten::linear"):
                trace.op("aten::addmm", 500, kernel="gemm")
            with trace.module(f"LinearGate_{number}"):
                trace.op("aten::sigmoid", 100, kernel="gate")

    data = data_of(analyze(recorded(tmp_path / "run.json", step)).to_html(tmp_path / "page.html"))
    lit = {link["title"]: sorted(nodes_of(data)[node]["name"] for node in link["nodes"]) for link in data["links"]}
    assert lit["aten::addmm"] == ["aten::linear", "aten::linear", "gemm", "gemm"]
    assert lit["Linear"] == ["Linear_0", "Linear_1", *lit["aten::addmm"]]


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
    chart = page.read_text("utf-8").partition("Relative error by layer")[2].partition("</figure>")[0]
    errors = {name: float(error) for name, error in re.findall(r"<title>([\w.]+): (.*?)</title>", chart)}
    assert [name for name, error in errors.items() if error][:3] == ["blocks.1.mlp.fc2", "blocks.1.mlp", "blocks.1"]


def test_the_timeline_shows_a_pause_that_most_steps_lack(tmp_path):
    def step(trace, changed, number):
        trace.op("aten::mm", 1000)
        trace.synchronize()
        if changed and number % 4 == 1:
            with trace.annotation("log_metrics"):
                trace.wait(5000)
        trace.op("aten::mm", 1000)

    data = data_of(scripted(tmp_path, step, 12).to_html(tmp_path / "page.html"))
    assert [round(step["time"] / 1e6) for step in data["steps"]] == [2, 7]
    assert ["slow" in step["title"] for step in data["steps"]] == [False, True]


def test_a_long_kernel_name_is_cut_in_the_bridge_and_the_findings(tmp_path):
    def step(trace, changed, _):
        trace.kernel("void gemm<" + "float, " * 100 + "int>()", 2000 if changed else 1000)

    result = scripted(tmp_path, step)
    page = result.to_html(tmp_path / "page.html").read_text("utf-8").partition("<script")[0]
    for html in (page, result._repr_html_()):
        assert "gemm&lt;float" in html
        assert "float, " * 12 not in re.sub(r'title="[^"]*"', "", html)


def test_unprofiled_steps_are_charted_and_told_from_profiled_ones(tmp_path):
    for name, time in (("base", 3e6), ("new", 3.4e6)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "step_times.json").write_text(json.dumps({"format_version": 2, "step_ns": [time] * 20}))
    for run in write_pair(tmp_path):
        shutil.move(run, tmp_path / run.stem)
    page = compare(*(tmp_path / name for name in ("base", "new"))).to_html(tmp_path / "page.html")
    assert nodes_of(data_of(page))[0]["name"] == "Profiled step"
    assert page.read_text("utf-8").count("<title>20: 3.4</title>") == 1


@given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.booleans())
def test_an_axis_holds_its_values_and_ticks(values, logarithmic):
    values = np.append(np.abs(values), 1e-3) if logarithmic else np.array(values)
    axis = logarithmic_axis(values) if logarithmic else linear_axis(values, along_x=False)
    assert all(0 <= axis.share(value) <= 1 for value in [*values, *axis.ticks])
    assert 1 <= len(axis.ticks) <= 8
