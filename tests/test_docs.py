"""The manual's commands and examples run, its links lead somewhere, and it names every flag."""

import re
import shlex
import subprocess
import sys

import pytest

from compare_interface.arguments import build_parser
from compare_interface.cli import main
from tests.captures import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), SAMPLES / "README.md"]
SELF_CONTAINED = [
    "docs/findings.md",
    "docs/memory.md",
    "docs/one_run.md",
    "docs/page.md",
    "docs/profile_format.md",
    "docs/porting.md",
    "docs/pull_requests.md",
    "docs/quantising.md",
    "README.md",
    "docs/regression.md",
    "docs/training.md",
    "docs/usage.md",
    "docs/accuracy.md",
]


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("msprof-compare ")]


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_examples_run_and_print_what_the_page_shows(name, tmp_path, monkeypatch, capsys):
    (tmp_path / "sample_traces").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    assert blocks(ROOT / name)
    for language, code in blocks(ROOT / name):
        if language == "python":
            exec(code, {})
        for words in commands(code):
            assert main(words) == 0, words
        if language == "text":
            printed = " ".join(capsys.readouterr().out.split())
            for passage in code.split("...\n"):
                assert " ".join(passage.split()) in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_other_pages_use_only_real_flags_and_valid_python(page):
    for language, code in blocks(page):
        if language == "python":
            compile(code, page.name, "exec")
        for words in commands(code):
            assert build_parser().parse_known_intermixed_args(words)[1] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))]
    assert len(links) > 20
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], link


def test_every_flag_is_documented():
    flags = set(re.findall(r"(?m)^  (?:-.*?)?(--\w+)", build_parser().format_help()))
    assert len(flags) > 40
    assert flags - set(re.findall(r"--\w+", (ROOT / "docs/usage.md").read_text("utf-8"))) == set()


RECIPES = """
import sys
from compare_backend.findings.explain.causes import settings
from compare_backend.parsers.readers import READERS
from compare_interface.cli import main
exec(sys.argv[1])
READERS["toy"] = TOY
exec(sys.argv[2], vars(settings))
main(["base.toy", "new"])
"""


def test_the_recipes_for_a_format_and_a_cause_work(tmp_path):
    (tmp_path / "new").mkdir()
    for name, kernels in (("base.toy", ["gemm", "relu"]), ("new/run.toy", ["gemm", "relu", "radix_sort"])):
        lines = (f"{kernel},{ms * 10**6},{(ms + 1) * 10**6}" for ms, kernel in enumerate(kernels * 10))
        (tmp_path / name).write_text("\n".join(lines))
    recipes = [code for language, code in blocks(ROOT / "docs/architecture.md") if language == "python"]
    command = [sys.executable, "-c", RECIPES, *recipes]  # in a process of its own, since a cause registers itself
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Regressed: the step went from 2.00 to 3.00 ms"), done.stdout + done.stderr
    assert "The step now sorts" in done.stdout
    assert "led by radix_sort" in done.stdout  # the recipe gives kernels only a name
