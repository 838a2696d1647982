"""The answer as HTML, for a notebook."""

from html import escape

from compare_backend.findings.finding import Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.report.palette import VERDICT_COLOURS
from compare_backend.report.words import say
from compare_backend.report.words.findings import finding_fields
from compare_backend.report.words.runs import scope_sentence
from compare_backend.report.words.verdict import remarks, verdict_sentence

_HEADERS = ("Finding", "Kind", "Timing", "Accuracy", "Base (ms)", "Comparison (ms)", "Diff (ms)", "Why")
_LISTED = 20


def notebook_html(outcome: Outcome) -> str:
    fill, ink = VERDICT_COLOURS[outcome.verdict]
    about = " ".join([scope_sentence(outcome), *remarks(outcome)])
    header = "".join(f'<th style="text-align:left">{title}</th>' for title in _HEADERS)
    rows = "".join(map(_row, outcome.findings[:_LISTED]))
    warnings = "".join(f"<li>{escape(say(warning))}</li>" for warning in outcome.warnings)
    return (
        f'<p style="background:{fill};color:{ink};padding:8px"><b>{escape(verdict_sentence(outcome))}</b></p>'
        f"<p>{escape(' against '.join(run.path for run in outcome.runs))}. {escape(about)}</p>"
        + (f"<table><tr>{header}</tr>{rows}</table>" if rows else "")
        + (f"<ul>{warnings}</ul>" if warnings else "")
    )


def _row(finding: Finding) -> str:
    fields = finding_fields(finding)
    name = fields["name"] + ("" if finding.rank is None else f" (rank {finding.rank})")
    times = ("" if fields[key] is None else f"{fields[key]:,.3f}" for key in ("base_ms", "comparison_ms", "diff_ms"))
    cells = (name, finding.kind, finding.timing, finding.accuracy, *times, fields["reason"])
    return "<tr>" + "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in cells) + "</tr>"
