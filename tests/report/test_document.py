"""What every output draws, and what the public ones leave out."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest

from compare_backend.report.document.public import Redactor
from compare_backend.report.document.warnings import said_once
from compare_backend.report.terminal import print_document
from compare_interface import compare
from compare_interface.cli import main
from tests.captures import SAMPLES
from tests.jobs import host_bound, recorded, scripted

REDACT = Redactor([("BASE", Path("/data/alice/my runs/a")), ("COMPARISON", Path("new"))])


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/data/alice/my runs/a: left out x.json", "BASE: left out x.json"),
        ("in /home/bob/My Project/src/train.py(24): load", "in train.py(24): load"),
        (r"in C:\Users\Bob Smith\train.py:3 and \\server\share\x.py", "in train.py:3 and x.py"),
        ("left out gpu-17.corp.example_4242.1700000000.pt.trace.json", "left out HOST_4242.1700000000.pt.trace.json"),
        ("left out npu_host_9_77_20250101120000123_ascend_pt", "left out HOST_77_20250101120000123_ascend_pt"),
        ("left out node7/rank3.json", "left out rank3.json"),
        ("the scheduler tcp://10.1.2.3:8786 failed", "the scheduler ADDRESS failed"),
        ("new: holds a new kernel", "COMPARISON: holds a new kernel"),
        ("a / b, 4,220 GB/s, and/or aten::mm", "a / b, 4,220 GB/s, and/or aten::mm"),
    ],
)
def test_folders_and_hosts_are_taken_out(text, public):
    assert REDACT(text) == public


def test_the_comment_names_no_folder_and_no_host(tmp_path):
    for side in ("a", "b"):
        (folder := tmp_path / "secret" / side).mkdir(parents=True)
        recorded(folder / "dgx-07_4242.1700000000.pt.trace.json", host_bound(10))
        shutil.copy(next(folder.iterdir()), folder / "dgx-07_4242.1700000000.pt.trace.json.1")
    result = compare(tmp_path / "secret/a", tmp_path / "secret/b", markdown=tmp_path / "c.md")
    assert any("dgx-07" in warning for warning in result.warnings)
    comment = (tmp_path / "c.md").read_text()
    assert ("left out" in comment, "dgx" in comment, "secret" in comment) == (True, False, False)


def test_no_heading_is_greener_than_a_gate(tmp_path, capsys):
    runs = []
    for name, kernel, size in (("base", 200, 2**20), ("new", 100, 2**21)):
        trace = json.loads(recorded(tmp_path / f"{name}.json", host_bound(1, kernel)).read_text())
        held = {"Bytes": size, "Addr": 1, "Device Type": 1, "Device Id": 0, "Total Allocated": size}
        first = next(event for event in trace["traceEvents"] if event["cat"] == "cpu_op")
        place = {key: first[key] for key in ("pid", "tid", "ts")}
        trace["traceEvents"].append({"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "args": held} | place)
        (tmp_path / f"{name}.json").write_text(json.dumps(trace))
        runs.append(str(tmp_path / f"{name}.json"))
    assert compare(*runs).verdict == "improved"
    assert main([*runs, "--fail_on=memory:5%", f"--markdown={tmp_path}/c.md", f"-o{tmp_path}/b.xlsx"]) == 1
    headings = [
        (tmp_path / "c.md").read_text().splitlines()[0],
        capsys.readouterr().out.splitlines()[0],
        openpyxl.load_workbook(tmp_path / "b.xlsx")["Summary"]["A1"].value,
    ]
    assert "🔴" in headings[0]
    assert [("memory:5%" in heading, "Improved" in heading) for heading in headings] == [(True, False)] * 3
    assert headings[2].partition("memory:5%: ")[2].startswith("peak memory rose")


@pytest.mark.parametrize(
    ("warnings", "said"),
    [
        (["base: 6 steps", "other", "comparison: 6 steps"], ["each run: 6 steps", "other"]),
        (["base: 4 layers, 7.5%", "comparison: 4 layers, 86%"], ["base / comparison: 4 layers, 7.5% / 86%"]),
        (["the base's steps differ", "the comparison's steps differ"], ["each run's steps differ"]),
        (["base: left out a1.json", "comparison: left out a2.json"], None),
        (["base: 6 steps", "base: 7 steps"], None),
        (["timing cannot be judged: it is cold"], []),
        (["rank 0: timing cannot be judged: it is cold (likewise rank 1)"], []),
        (["rank 2: timing cannot be judged: it is cold"], None),
    ],
)
def test_each_warning_is_said_once(warnings, said):
    assert said_once(warnings, "timing cannot be judged: rank 0: it is cold.") == (warnings if said is None else said)


def test_remarks_and_warnings_do_not_push_the_first_findings_out(tmp_path, capsys):
    def step(trace, changed, _):
        for number in range(20):
            trace.op(f"my::op{number}", 1000 + 200 * number * changed * (number < 8))

    document = scripted(tmp_path, step)._document
    long = [f"{number} " + "word " * 60 for number in range(9)]
    print_document(replace(document, remarks=long, warnings=long), [])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40
    assert [line.split()[:2] for line in lines if line[1:2] == "."] == [[f"{n}.", f"my::op{8 - n}"] for n in (1, 2, 3)]


def test_a_step_that_hardly_moves_has_no_bridge(tmp_path):
    runs = (recorded(tmp_path / f"{kernel}.json", host_bound(1, kernel)) for kernel in (10_000, 10_001))
    assert [row.name for row in compare(*runs)._document.totals.rows] == ["Step (ms)", "Device time (ms)"]


def test_the_terminal_shows_at_most_40_lines(tmp_path, capsys):
    def step(duration):
        return lambda trace, _: [trace.op(f"my::{'operator' * 20}{number}", duration) for number in range(60)]

    runs = [str(recorded(tmp_path / f"{duration}.json", step(duration))) for duration in (100, 200)]
    for given in (runs, [str(SAMPLES / "gpt/base")]):
        assert main([*given, "-o", str(tmp_path / "out")]) == 0
        assert 20 < len(capsys.readouterr().out.splitlines()) <= 40


@pytest.mark.parametrize("asked", [True, False])
def test_the_time_distribution_is_printed_on_request(tmp_path, capsys, asked):
    run = str(recorded(tmp_path / "run.json", host_bound(10)))
    main([run, run, "-o", str(tmp_path / "out"), *["--enable_profiling_compare"] * asked])
    assert ("Time Distribution" in capsys.readouterr().out) == asked
