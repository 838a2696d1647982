"""Draws the document as a comment on a pull request: the verdict and what bears on it, with the rest folded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from compare_backend.model.text import printable
from compare_backend.report.document.parts import Document, FindingLine, Table
from compare_backend.report.words.figures import counted, short_name

_GATE_MARKS = {"passed": "✅", "failed": "❌", "undecided": "⚠️"}
_MARKS = {"regressed": "🔴", "improved": "🟢", "unchanged": "⚪", "inconclusive": "🟡"}
_SHOWN, _FOLDED = 5, 25
_LONGEST_TEXT = 400  # with the counts above, this keeps a comment within GitHub's 65,536 characters
_WORD = re.compile(r"(\(?)(.*?)([),;:.?]*)")
_PLAIN = re.compile(r"[A-Za-z][A-Za-z'/-]*|[+-]?[\d,]+(\.\d+)?(%|x)?|±|->|")


def markdown_report(document: Document) -> bytes:
    remarks = document.first_remarks[:_SHOWN]
    blocks = [
        f"### {_MARKS[document.colour]} {document.title}" if document.colour else f"### {document.title}",
        f"**{'Why' if document.colour else 'In short'}:** {_text(document.sentence, 3)}",
        *(f"**Note:** {_text(remark)}" for remark in remarks),
        _list(f"{_GATE_MARKS[gate.state]} {_text(gate.text)}" for gate in document.gates),
        _numbers(document.totals) if document.totals else "",
        _findings(document.findings[:_SHOWN]),
        *map(_numbers, document.tables),
    ]
    if rest := document.findings[_SHOWN:]:
        blocks.append(_folded(f"{counted(len(rest), 'more finding')}", _findings(rest[:_FOLDED]), len(rest)))
    if more := document.remarks[len(remarks) :]:
        blocks.append(_folded(counted(len(more), "more note"), _list(map(_text, more[:_FOLDED])), len(more)))
    if ranks := document.ranks:
        blocks.append(_folded("Ranks", _list(f"R{_text(line)[1:]}" for line in ranks[:_FOLDED]), len(ranks)))
    if warnings := [f"Warning: {_text(warning)}" for warning in document.warnings]:
        blocks.append(_folded(counted(len(warnings), "warning"), _list(warnings[:_FOLDED]), len(warnings)))
    runs = (f"{run.label}: {_text(run.about)}" for run in document.runs)
    blocks.append(_folded("What was compared", _list([*runs, _text(document.scope)])))
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def _numbers(table: Table) -> str:
    has_parts, rows = any(row.is_part for row in table.rows), []
    for row in table.rows:
        name = _cell(short_name(row.name))
        name = f"&emsp;{name}" if row.is_part else f"**{name}**" if has_parts else name
        rows.append([name, *table.texts(row), _cell(row.note)])
    headers = [table.title, *(heading.title for heading in table.headings), ""]
    return _table(headers, f"l{'r' * len(table.headings)}l", rows)


def _findings(findings: Sequence[FindingLine]) -> str:
    def row(line: FindingLine) -> list[str]:
        name = _code(short_name(line.name)).replace("|", "\\|") + (line.where and f" ({_cell(line.where)})")
        accuracy = f"**{line.accuracy}**" if line.finding.accuracy == "origin" else line.accuracy
        return [name, line.change, accuracy, _cell(line.reason)]

    return _table(["Finding", "Timing", "Accuracy", "Why"], "llll", list(map(row, findings)))


def _table(headers: Sequence[str], alignments: str, rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if alignment == "r" else ":--" for alignment in alignments]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows)) if rows else ""


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _folded(title: str, body: str, count: int = 0) -> str:
    """A section that opens on a click. `count` is how many items there are, of which `body` holds only the first."""
    more = f"\n\nThe workbook has the other {count - _FOLDED:,}." if count > _FOLDED else ""
    return f"<details><summary>{title}</summary>\n\n{body}{more}\n\n</details>"


def _cell(text: str) -> str:
    return _text(text).replace("|", "\\|")


def _text(text: str, lengths: int = 1) -> str:
    """Escape text for GitHub, and cut it to `lengths` times the usual limit.

    Anything but a plain word or number goes into a code span, the one place where GitHub makes no link or mention.
    """

    def safe(word: str) -> str:
        opening, middle, closing = _WORD.fullmatch(word).groups()  # type: ignore[union-attr]
        return opening + (middle if _PLAIN.fullmatch(middle) else _code(middle)) + closing

    text = printable(text)
    cut = text[: lengths * _LONGEST_TEXT]
    return " ".join(map(safe, cut.split())) + " ..." * (cut != text)


def _code(text: str) -> str:
    """Wrap text in a code span, with more backticks than any run of them inside it."""
    text = printable(text)[:_LONGEST_TEXT].replace("\\|", "\\ |")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"
