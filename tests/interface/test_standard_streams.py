"""Whatever becomes of standard output and error, the workbook is written and the status tells the truth."""

import os
import subprocess
import sys

import pytest

from compare_interface import compare

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
FULL = "msprof-compare: standard output: cannot be written: No space left on device\n"
GATE = "msprof-compare: --fail_on slower failed\n"


def run(words, redirection="", **keywords):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "compare_interface"]
    done = subprocess.run([*shell, *words], stderr=subprocess.PIPE, text=True, **{"stdout": subprocess.PIPE} | keywords)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("redirection", "gate", "status", "errors"),
    [("<&- >&- 2>&-", False, 0, ""), (">/dev/full", False, 2, FULL), (">/dev/full", True, 1, GATE + FULL)],
    ids=["all closed", "full", "full, and a gate fails"],
)
def test_the_workbook_is_written(runs, tmp_path, redirection, gate, status, errors):
    words = [*runs, "-o", tmp_path / "book.xlsx", *["--fail_on", "slower"] * gate]
    assert run(words, redirection) == (status, "", errors)
    assert (tmp_path / "book.xlsx").read_bytes().startswith(b"PK")


def test_a_reader_that_has_left_is_no_failure(runs, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert run([*runs, "-o", tmp_path / "out"], stdout=pipe) == (0, None, "")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_refusal_that_cannot_be_shown_keeps_its_status(redirection):
    assert run(["--nonsense"], redirection) == (2, "", "")


def test_help_that_cannot_be_shown():
    assert run(["--help"], ">/dev/full") == (2, "", FULL)


def test_compare_in_a_program_without_standard_error(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    compare(*runs, output_path=tmp_path / "book.xlsx")
    assert (tmp_path / "book.xlsx").exists()
