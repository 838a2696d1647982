import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from compare_interface import __version__, compare
from tests.captures import ROOT
from tests.synthetic import Kineto


def test_the_default_workbook_goes_to_the_current_folder(command, runs):
    status, printed, errors = command(*runs)
    (workbook,) = Path().iterdir()
    assert re.fullmatch(r"performance_comparison_result_\d{14}\.xlsx", workbook.name)
    assert (status, errors) == (0, "")
    assert printed.startswith("Regressed: the step went from 2.01 to 2.51 ms (+0.50 ± 0.04), led by Linear_0")
    assert printed.endswith(f"Wrote {workbook.name}\n")
    assert max(map(len, printed.splitlines())) <= 100
    assert "\x1b" not in printed


def test_both_forms_and_both_spellings_agree(command, runs):
    command(*runs, "--json", "a.json", "--min_change=60")
    command("-d", runs[1], "--min-change", 60, "-bp", runs[0], "--json", "b.json")
    assert Path("a.json").read_text() == Path("b.json").read_text()
    assert json.loads(Path("a.json").read_text())["verdict"] == "unchanged"


def test_the_json_report(command, runs):
    command(*runs, "--json", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (report["schema_version"], report["verdict"], report["warnings"]) == (1, "regressed", [])
    assert report["findings"] == [
        {
            "kind": "module",
            "name": "Linear_0",
            "timing": "slower",
            "accuracy": "unknown",
            "base_ms": 1.0,
            "comparison_ms": 1.5,
            "diff_ms": 0.5,
            "reason": "slower calls of aten::linear (+0.50 ms)",
            "rank": None,
            "inferred": False,
            "phase": None,
            "source": None,
        }
    ]
    side = report["comparison"]
    assert (side["path"], side["device"], side["steps"]) == (str(runs[1]), "Test GPU", 3)
    assert side["device_time_us"] == {
        "total": 7500,
        "by_kind": {"compute": 7500, "communication": 0, "copy": 0},
        "by_origin": {"operator": 7500, "graph_replay": 0, "outside_operators": 0, "no_launch_recorded": 0},
    }
    assert "profile_memory=True" in report["sheets_not_made"]["MemoryCompare"]


def test_the_slower_gate(command, runs):
    assert command(*runs, "--fail_on", "slower")[0] == 1
    assert command(*runs[::-1], "--fail_on", "slower")[0] == 0
    assert len(list(Path().iterdir())) == 2


def test_two_tensor_files_make_a_run(command):
    np.save("golden.npy", np.float32([1, 2, 3]))
    np.save("out.npy", np.float32([1, 2, 3.01]))
    status, printed, _ = command("golden.npy", "out.npy", "--verify_mode", "mere_mare", "--fail_on", "accuracy")
    assert (status, printed.split(":")[0]) == (1, "Regressed")
    assert command("golden.npy", "out.npy", "--verify_mode", "abs", "--abs_tol", 0.02, "--fail_on", "accuracy")[0] == 0
    status, _, errors = command("golden.npy", "out.npy", "--fail_on", "slower")
    assert (status, "nothing to judge" in errors) == (2, True)


def test_a_tensor_that_the_comparison_lacks_fails_the_gate(command):
    np.savez("both.npz", x=np.ones(3), y=np.ones(3))
    np.savez("one.npz", x=np.ones(3))
    status, printed, _ = command("both.npz", "one.npz", "--fail_on", "accuracy")
    assert (status, "the comparison lacks 1 tensor of the base" in printed) == (1, True)
    assert command("one.npz", "both.npz", "--fail_on", "accuracy")[0] == 0


def test_the_step_flags_choose_a_dumps_step(command):
    for run, step, value in (("a", 0, 1), ("a", 1, 1), ("b", 0, 1), ("b", 1, 5)):
        Path(f"{run}/step{step}").mkdir(parents=True)
        np.save(f"{run}/step{step}/x.npy", np.full(3, value, np.float32))
    gate = ("--fail_on", "accuracy", "--base_step", 1, "--comparison_step")
    assert [command("a", "b", *gate, step)[0] for step in (0, 1, 2)] == [0, 1, 2]
    assert "not split by step" in command("a/step0/x.npy", "b/step0/x.npy", *gate, 1)[2]


def test_saved_samples(command):
    np.save("samples.npy", np.random.default_rng(0).normal(3, 2, 100_000))
    check = ("--check_samples", "samples.npy", "--distribution", "normal", "--mean", 3, "--fail_on", "accuracy")
    assert command(*check, "--std", 2)[0] == 0
    assert command(*check, "--std", 1)[0] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("BASE missing", "missing: no such file or folder"),
        ("BASE empty", "empty: the folder is empty"),
        ("BASE notes.json", "notes.json: not a profiler trace"),
        ("BASE list.json", "list.json: not a"),
        ("", "give two runs"),
        ("BASE SLOW extra", "one path too many: extra"),
        ("BASE SLOW --nonsense", "--nonsense"),
        ("BASE SLOW --fail_on accuracy", "--fail_on accuracy has nothing to judge"),
        ("BASE SLOW --fail_on faster", "--fail_on takes slower and accuracy"),
        ("BASE SLOW --base_step 1", "give both or neither"),
        ("BASE SLOW --base_step 1 --comparison_step 9", "there is no step 9; its steps are 0, 1, 2"),
        ("BASE SLOW --max_kernel_num 3", "at least 4"),
        ("BASE SLOW --min_change nan", "percentage"),
        ("BASE SLOW --op_name_map open('made','w')", "must be a dict"),
        ("BASE SLOW --base_tensors empty", "empty: holds no tensor files"),
        ("BASE SLOW --kernel_classes absent.ini", "absent.ini"),
        ("BASE SLOW -o notes.json/out", "notes.json is not a folder"),
        ("BASE SLOW -o report.md", "report.md: -o takes a folder or a .xlsx file; for Markdown use --markdown FILE"),
        ("BASE SLOW -o out/REPORT.JSON", "use --json FILE"),
        ("BASE SLOW -o base.profile", "use --save FILE.profile"),
        ("BASE SLOW -o table.csv", "-o takes a folder or a .xlsx file"),
        ("BASE SLOW -o -", "--markdown FILE and --json FILE"),
        ("BASE SLOW --json empty", "empty is a folder"),
        ("BASE SLOW -o BASE", "would write into the input"),
        ("BASE notes.json --json notes.json", "would write into the input"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, runs, tmp_path, words, message):
    Path("empty").mkdir()
    Path("notes.json").write_text('{"todo": []}')
    Path("list.json").write_text("[1, 2]")
    before = sorted(tmp_path.rglob("*"))
    status, printed, errors = command(*({"BASE": runs[0], "SLOW": runs[1]}.get(word, word) for word in words.split()))
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert sorted(tmp_path.rglob("*")) == before


def test_a_name_cannot_drive_the_terminal_or_the_notebook(command):
    name = "[bold]x\x1b[2J<script>"
    for duration in (5, 50):
        trace = Kineto()
        trace.op(name, duration)
        trace.write(Path(f"{duration}.json"))
    printed = command("5.json", "50.json")[1]
    assert "[bold]x\\x1b[2J<script>" in printed
    assert "\x1b" not in printed
    html = compare("5.json", "50.json")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_colour_appears_on_a_terminal(runs, tmp_path):
    reader, terminal = pty.openpty()
    words = [sys.executable, "-m", "compare_interface", *runs, "-o", tmp_path / "out"]
    with subprocess.Popen(words, stdout=terminal, cwd=ROOT, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        first = os.read(reader, 100)
        process.kill()
    os.close(reader)
    assert first.startswith(b"\x1b[1;31mRegressed")


def printed_and_imported(*words):
    command = [sys.executable, "-X", "importtime", "-m", "compare_interface", *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(("flag", "expected"), [("--help", "--fail_on"), ("-H", "usage"), ("--version", __version__)])
def test_help_imports_nothing_heavy(flag, expected):
    printed, imported = printed_and_imported(flag)
    assert expected in printed
    assert "argparse" in imported
    assert not imported & {"pandas", "torch", "numpy"}


@pytest.mark.parametrize("pattern", ["gpt/*/rank0.pt.trace.json.gz", "ascend_synthetic/**/trace_view.json"])
def test_comparing_traces_imports_no_library_that_only_tensors_need(pattern, tmp_path):
    outputs = {"-o": "a.xlsx", "--json": "a.json", "--markdown": "a.md", "--html": "a.html", "--timeline": "a.json.gz"}
    flags = [word for flag, name in outputs.items() for word in (flag, tmp_path / name)]
    _, imported = printed_and_imported(*sorted((ROOT / "sample_traces").glob(pattern))[:2], *flags)
    assert {"numpy", "xlsxwriter", "jinja2"} <= imported
    assert not imported & {"pandas", "scipy", "torch", "ml_dtypes"}


def test_an_unknown_keyword_is_refused(runs):
    with pytest.raises(TypeError, match="disable_detials"):
        compare(*runs, disable_detials=True)
