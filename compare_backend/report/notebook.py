"""Draws the document as a fragment of HTML, for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from compare_backend.report.document.parts import Document, Table
from compare_backend.report.palette import VERDICT_COLOURS
from compare_backend.report.words.figures import short_name

_LISTED = 20


def notebook_html(document: Document) -> str:
    fill, ink = VERDICT_COLOURS[document.colour or "unchanged"]
    about = [" against ".join(run.path for run in document.runs) + ".", document.scope, *document.remarks]
    findings = [
        (short_name(line.name, 70), line.kind, line.where, line.change, line.accuracy, line.reason)
        for line in document.findings[:_LISTED]
    ]
    more = len(document.findings) - _LISTED
    notes = [*(gate.text for gate in document.gates), *document.ranks, *document.warnings]
    return "".join(
        [
            f'<p style="background:{fill};color:{ink};padding:8px"><b>{escape(document.headline)}</b></p>',
            f"<p>{escape(' '.join(about))}</p>",
            _numbers(document.totals) if document.totals else "",
            _table(("Finding", "Kind", "Where", "Timing", "Accuracy", "Why"), findings) if findings else "",
            f"<p>{more:,} more are in <code>findings</code>.</p>" if more > 0 else "",
            *map(_numbers, document.tables),
            f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>" if notes else "",
        ]
    )


def _numbers(table: Table) -> str:
    rows = [("\N{EM SPACE}" * row.is_part + short_name(row.name), *table.texts(row), row.note) for row in table.rows]
    return _table([table.title, *(heading.title for heading in table.headings), ""], rows)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    return f"<table>{line('th', headers)}{''.join(line('td', cells) for cells in rows)}</table>"
