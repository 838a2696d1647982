import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from compare_backend.report.markdown import _cell
from compare_interface.cli import main
from tests.jobs import host_bound, recorded, scripted

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = [
    "@octocat",
    "#12",
    "[x](http://e.org)",
    "<img src=x>",
    "a | b",
    "`` ` ``",
    "a\\|b",
    "www.e.org",
    "**b**\n# h",
]


def inline(markdown):
    return [child for token in PARSER.parse(markdown) for child in token.children or ()]


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_from_a_trace_makes_no_link_mention_html_or_extra_cell(tmp_path, name):
    scripted(
        tmp_path, lambda trace, changed, _: trace.op(f"my::{name}", 500 if changed else 100), markdown=tmp_path / "c.md"
    )
    text = (tmp_path / "c.md").read_text()
    assert {token.type for token in inline(text)} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(
        mark in token.content for token in inline(text) if token.type == "text" for mark in ("@", "#", "www", "http")
    )
    assert [token.content for token in inline(text)].count("slower calls") == 1  # the row's last cell is still there


@given(st.text("ab1 .:@#|\\`*_[]()<>&~!$-\n", max_size=20))
def test_any_text_stays_in_its_cell_as_text_or_code(text):
    tokens = inline(f"| a | b |\n|---|---|\n| x {_cell(text)} | end |")
    assert tokens[-1].content == "end"
    assert {token.type for token in tokens} <= {"text", "code_inline"}
    assert not set("@#<&$*_") & set("".join(token.content for token in tokens if token.type == "text"))


def test_many_findings_are_folded_and_fit_in_a_comment(tmp_path):
    def step(trace, changed, _):
        for number in range(100):
            trace.op(f"my::{'operator' * 60}{number}", (200, 10)[number % 2] if changed else 100)

    scripted(tmp_path, step, markdown=tmp_path / "c.md", fail_on="device:150%")
    shown, _, folded = (tmp_path / "c.md").read_text().partition("<details>")
    assert (len(shown.splitlines()) < 35, len(shown + folded) < 65_536, "95 more findings" in folded) == (True,) * 3
    assert "✅" in shown


@pytest.mark.parametrize("flag", ["--json", "--markdown"])
def test_a_report_on_standard_output_is_alone_there(tmp_path, capsys, flag):
    run = str(recorded(tmp_path / "run.json", host_bound(10)))
    assert main([run, run, flag, "-", "-o", str(tmp_path / "out.xlsx")]) == 0
    printed = capsys.readouterr().out
    assert main([run, run, flag, str(tmp_path / "report"), "-o", str(tmp_path / "out.xlsx")]) == 0
    assert printed == (tmp_path / "report").read_text()
    assert json.loads(printed)["verdict"] == "unchanged" if flag == "--json" else printed.startswith("### ⚪ Unchanged")


def test_two_reports_cannot_share_standard_output(tmp_path, capsys):
    run = str(recorded(tmp_path / "run.json", host_bound(10)))
    assert main([run, run, "--json", "-", "--markdown", "-", "-o", str(tmp_path)]) == 2
    assert capsys.readouterr().out == ""
