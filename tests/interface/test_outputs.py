"""A failed write leaves earlier files as they were."""

import errno
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from compare_backend.report.output_files import workbook_path, write_files
from compare_interface import InputError, compare
from tests.captures import ROOT


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/book.xlsx").write_bytes(b"earlier")
    return tmp_path / "out/book.xlsx"


def test_nothing_is_written_unless_asked(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    result = compare(*runs)
    assert sorted(tmp_path.rglob("*")) == before
    assert result.to_excel("new/folder").parent == Path("new/folder")
    assert json.loads(result.to_json("report.json").read_text())["verdict"] == result.verdict == "regressed"
    with pytest.raises(InputError, match="would write into the input"):
        result.to_json(runs[0] / "report.json")


def test_a_disk_that_fills_up(runs, earlier):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    words = [sys.executable, "-B", "-m", "compare_interface", *runs, "-o", earlier]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert (done.returncode, done.stderr) == (2, f"msprof-compare: {earlier}: cannot be written: File too large\n")
    assert contents(earlier.parent) == {"book.xlsx": b"earlier"}


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (PermissionError(errno.EACCES, "Access is denied"), 2, "open in another program"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_locked_workbook_and_ctrl_c(command, runs, earlier, monkeypatch, error, status, message):
    def refuse(*_):
        raise error

    monkeypatch.setattr(Path, "replace", refuse)
    found, _, errors = command(*runs, "-o", earlier, "--json", earlier.with_suffix(".json"))
    assert (found, errors.count("\n"), message in errors) == (status, 1, True)
    assert contents(earlier.parent) == {"book.xlsx": b"earlier"}


@pytest.mark.parametrize("protected", ["file", "folder"])
def test_a_read_only_output(command, runs, earlier, protected):
    (earlier if protected == "file" else earlier.parent).chmod(0o555)
    status, _, errors = command(*runs, "-o", earlier if protected == "file" else earlier.parent)
    assert (status, "read-only" in errors) == (2, True)
    assert contents(earlier.parent) == {"book.xlsx": b"earlier"}


def test_odd_paths_links_and_read_only_inputs(command, runs, earlier, tmp_path):
    base = runs[0].rename(tmp_path / "基线 run [1]")
    (link := tmp_path / os.fsdecode(b"latest \xff")).symlink_to(runs[1])
    (output := tmp_path / "结果 1.xlsx").symlink_to(earlier)
    for path in (base / "trace.json", base, runs[1]):
        path.chmod(0o555)
    assert command(base, link, "-o", output, "--json", "报告.json")[0] == 0
    assert output.is_symlink()
    assert earlier.read_bytes().startswith(b"PK")
    assert json.loads(Path("报告.json").read_bytes())["base"]["path"] == str(base)
    assert "would write into the input" in command(base, link, "-o", runs[1])[2]


def test_workbooks_finished_at_once_all_get_a_name_of_their_own(tmp_path, monkeypatch):
    together, replace = Barrier(20, timeout=30), Path.replace

    def replace_once_all_have_chosen(partial, target):
        together.wait()
        replace(partial, target)

    monkeypatch.setattr(Path, "replace", replace_once_all_have_chosen)
    with ThreadPoolExecutor(20) as threads:
        files = list(threads.map(lambda number: write_files({workbook_path(tmp_path): b"%d" % number}), range(20)))
    assert [int(file.read_text()) for (file,) in files] == list(range(20))
    assert len(contents(tmp_path)) == 20


def test_a_folder_may_have_a_dot_in_its_name(runs, tmp_path):
    (tmp_path / "earlier.json").mkdir()
    result = compare(*runs)
    for name in ("torch-2.13", "earlier.json"):
        assert result.to_excel(tmp_path / name).parent == tmp_path / name
