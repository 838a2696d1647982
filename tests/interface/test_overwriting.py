"""No output takes the place of a run."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from compare_interface import InputError, analyze, compare
from tests.captures import SAMPLES


@pytest.fixture
def trace(runs):
    return (runs[0] / "trace.json").read_bytes()


@pytest.mark.parametrize("flag", ["--json", "--markdown", "--save"])
@pytest.mark.parametrize("form", ["whole", "gzipped", "cut short", "renamed", "through a link"])
def test_a_trace_that_is_no_input_is_kept(command, runs, trace, tmp_path, flag, form):
    content = {"gzipped": gzip.compress(trace), "cut short": trace[: len(trace) // 2]}.get(form, trace)
    (kept := tmp_path / {"gzipped": "a.json.gz", "renamed": "a.profile"}.get(form, "a.json")).write_bytes(content)
    if form == "through a link":
        (kept := tmp_path / "link").symlink_to("a.json")
    status, _, errors = command(flag, kept, runs[1])
    assert (status, errors.count("\n"), str(kept) in errors) == (2, 1, True)
    assert kept.read_bytes() == content


def test_tensors_tables_and_profiles_are_kept(runs, tmp_path):
    np.save(tmp_path / "golden.npy", np.ones(3))
    analyze(runs[0], save=tmp_path / "base.profile")
    shutil.copy(next((SAMPLES / "ascend_synthetic").rglob("kernel_details.csv")), tmp_path)
    shutil.copy(SAMPLES / "gpt/base/modules.json", tmp_path)
    parts = ("curves.jsonl", "communication.json", "profiler_info_3.json", "construct.json")
    for name in parts:
        (tmp_path / name).write_text("{}")
    for name in ("golden.npy", "base.profile", "kernel_details.csv", "modules.json", *parts):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="holds a run"):
            compare(*runs, json=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_report_replaces_a_report_and_a_profile_a_profile(runs, tmp_path):
    for base in runs:
        compare(base, runs[1], json=tmp_path / "r.json", markdown=tmp_path / "r.md", output_path=tmp_path / "r.xlsx")
        analyze(base, save=tmp_path / "base.profile")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "unchanged"
    assert compare(tmp_path / "base.profile", runs[1]).verdict == "unchanged"


@pytest.mark.parametrize("other", ["./sub/../r", "symbolic", "hard"])
def test_two_spellings_are_one_path(command, runs, tmp_path, other):
    (here := tmp_path / "cwd/r").write_text("earlier")
    (tmp_path / "cwd/sub").mkdir()
    os.symlink(here, "symbolic")
    os.link(here, "hard")
    status, _, errors = command(*runs, "--json", here, "--markdown", other)
    assert (status, "same file" in errors, here.read_text()) == (2, True, "earlier")


@pytest.mark.parametrize("flag", ["--json", "--markdown"])
def test_standard_output_is_utf8_in_any_locale(runs, tmp_path, flag):
    base = runs[0].rename(tmp_path / "基线")
    words = [sys.executable, "-m", "compare_interface", base, runs[1], flag, "-", "-o", tmp_path / "out"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.run(words, capture_output=True, check=True, env=os.environ | locale).stdout.decode()
    assert json.loads(printed)["verdict"] == "regressed" if flag == "--json" else printed.startswith("### 🔴")
