"""The answer as a comment on a pull request: the verdict and what bears on it, with the rest folded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from compare_backend.findings.finding import Finding
from compare_backend.findings.gates import Gate
from compare_backend.findings.outcome import Outcome
from compare_backend.model.text import printable
from compare_backend.report.headline import figures_title, largest_bridge_rows, totals
from compare_backend.report.words import say
from compare_backend.report.words.figures import counted, short_name
from compare_backend.report.words.findings import finding_fields
from compare_backend.report.words.one_run import breakdowns
from compare_backend.report.words.ranks import role_of
from compare_backend.report.words.runs import device_of, run_labels, scope_sentence, steps_of
from compare_backend.report.words.verdict import gate_sentence, remarks, verdict_sentence

_MARKS = {"regressed": "🔴", "improved": "🟢", "unchanged": "⚪", "inconclusive": "🟡"}
_SHOWN, _FOLDED, _BRIDGE_ROWS = 5, 25, 5
_LONGEST_TEXT = 400  # with the counts above, this keeps a comment within GitHub's 65,536 characters
_WORD = re.compile(r"(\(?)(.*?)([),;:.?]*)")
_PLAIN = re.compile(r"[A-Za-z][A-Za-z'/-]*|[+-]?[\d,]+(\.\d+)?(%|x)?|±|->|")


def markdown_report(outcome: Outcome, gates: Sequence[Gate]) -> bytes:
    verdict, _, sentence = verdict_sentence(outcome).partition(": ")
    title = verdict if outcome.shares else f"{_MARKS[outcome.verdict]} {verdict}"
    blocks = [
        f"### {title}",
        f"**Why:** {_text(sentence, 3)}" if not outcome.shares else f"**In short:** {_text(sentence, 3)}",
    ]
    blocks += [f"**Note:** {_text(remark)}" for remark in remarks(outcome)[:_SHOWN]]
    blocks += [_list(f"{_gate_mark(gate)} {_text(gate_sentence(gate))}" for gate in gates)]
    blocks += _one_run(outcome) if outcome.shares else [_figures(outcome), _findings(outcome.findings[:_SHOWN])]
    if rest := outcome.findings[_SHOWN:]:
        blocks.append(_folded(f"{counted(len(rest), 'more finding')}", _findings(rest[:_FOLDED]), len(rest)))
    if roles := [f"Rank {rank.rank}: {_text(role_of(rank))}" for rank in outcome.ranks if rank.roles]:
        blocks.append(_folded("Ranks", _list(roles[:_FOLDED]), len(roles)))
    if warnings := [f"Warning: {_text(say(warning))}" for warning in outcome.warnings]:
        blocks.append(_folded(counted(len(warnings), "warning"), _list(warnings[:_FOLDED]), len(warnings)))
    runs = (
        f"{label}: {_code(run.path)} ({_text(', '.join(filter(None, [device_of(run), steps_of(run)])))})"
        for label, run in zip(run_labels(outcome), outcome.runs, strict=False)
    )
    blocks.append(_folded("What was compared", _list([*runs, _text(scope_sentence(outcome))])))
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def _gate_mark(gate: Gate) -> str:
    return "⚠️" if gate.unfit else "❌" if gate.failed else "✅"


def _figures(outcome: Outcome) -> str:
    rows = []
    for place, figure in enumerate(totals(outcome)):
        noise = "" if figure.noise is None else f" ± {figure.noise:,.3f}"
        times = f"{figure.base:,.3f}", f"{figure.comparison:,.3f}", f"{figure.diff:+,.3f}{noise}"
        rows.append([f"**{figure.name}** ({figure.unit})", *times, figure.judgement])
        for row in (
            largest_bridge_rows(outcome.timed, _BRIDGE_ROWS)
            if outcome.timed and not outcome.timing_unfit and not place
            else ()
        ):
            rows.append(
                [f"&emsp;{_cell(row.name)}", f"{row.base:,.3f}", f"{row.comparison:,.3f}", f"{row.diff:+,.3f}", ""]
            )
    return _table([figures_title(outcome), "Base", "Comparison", "Diff", ""], "lrrrl", rows)


def _findings(findings: Sequence[Finding]) -> str:
    def row(finding: Finding) -> list[str]:
        fields = finding_fields(finding)
        rank = "" if finding.rank is None else f" on rank {finding.rank}"
        timing = f"{finding.timing}, {fields['diff_ms']:+,.3f} ms" if finding.times else ""
        accuracy = {"origin": "**error origin**", "inherited": "error inherited", "ok": "accurate"}.get(
            finding.accuracy, ""
        )
        return [_code(short_name(fields["name"])).replace("|", "\\|") + rank, timing, accuracy, _cell(fields["reason"])]

    return _table(["Finding", "Timing", "Accuracy", "Why"], "llll", list(map(row, findings)))


def _one_run(outcome: Outcome) -> Iterator[str]:
    for table in breakdowns(outcome):
        rows = [
            [_cell(name), f"{size:,.3f}", "" if share is None else f"{share:.1%}"]
            for name, size, share, _ in table.rows
        ]
        yield _table([table.title, *table.headers[:2]], "lrr", rows)


def _table(headers: Sequence[str], alignments: str, rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if alignment == "r" else ":--" for alignment in alignments]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows)) if rows else ""


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _folded(title: str, body: str, count: int = 0) -> str:
    more = f"\n\nThe workbook has the other {count - _FOLDED:,}." if count > _FOLDED else ""
    return f"<details><summary>{title}</summary>\n\n{body}{more}\n\n</details>"


def _cell(text: str) -> str:
    return _text(text).replace("|", "\\|")


def _text(text: str, lengths: int = 1) -> str:
    """Whatever is not a plain word or number goes into a code span, the one place where no link or mention is made."""

    def safe(word: str) -> str:
        opening, middle, closing = _WORD.fullmatch(word).groups()  # type: ignore[union-attr]
        return opening + (middle if _PLAIN.fullmatch(middle) else _code(middle)) + closing

    text = printable(text)
    cut = text[: lengths * _LONGEST_TEXT]
    return " ".join(map(safe, cut.split())) + " ..." * (cut != text)


def _code(text: str) -> str:
    text = printable(text)[:_LONGEST_TEXT].replace("\\|", "\\ |")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"
