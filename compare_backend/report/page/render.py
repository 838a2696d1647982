"""Draws the document and its views as one HTML file that needs no other."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Callable
from importlib.resources import files

import numpy as np
import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from compare_backend.findings.bridge import EitherName
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.text import printable
from compare_backend.report.document.parts import Document, Row, Table
from compare_backend.report.page.axes import Axis, linear_axis, logarithmic_axis
from compare_backend.report.page.view_data import ViewData
from compare_backend.report.views.charts import LineChart, line_charts, ranks_by_step
from compare_backend.report.views.flame import flame_of
from compare_backend.report.words.figures import short_name

_STYLES = ("theme.css", "summary.css", "views.css")
_LISTED_FINDINGS = 200
_SPACE_IN_FIGURE = re.compile(r"(?<=\d) (?=±|(?:ms|[KMG]iB|[MG]B)\b)|(?<=±) ")


def page_html(document: Document, outcome: Outcome, redact: Callable[[str], str]) -> bytes:
    """Return the page. `document` is already redacted, and `redact` does the same for the names in the views."""
    sides, views = range(len(document.runs)), None
    if evidence := outcome.evidence:
        judged = bool(outcome.timed and outcome.timed.is_judged and not outcome.shares)
        views = ViewData(document, evidence, flame_of(evidence, judged), redact)
    findings = document.findings[:_LISTED_FINDINGS]
    links = [views.link_to_finding(line.finding, line.name) if views else None for line in findings]

    def row_link(row: Row) -> int | None:
        """A row about a finding shares that finding's link, so that a click on either selects both."""
        if views is None:
            return None
        subjects = row.about.names if isinstance(row.about, EitherName) else (row.about,)
        for line, link in zip(findings, links, strict=True):
            if line.finding.subject in subjects:
                return link
        if isinstance(row.about, IdlePlace):
            return views.link_to_idle(row.about, row.name)
        return views.link_to_name(row.name.removesuffix(", backward"))

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(zip=zip, axes=_axes, bars=_bars, row_link=row_link, redact=redact, short_name=short_name)
    environment.filters["typeset"] = _typeset
    page = environment.get_template("page.html").render(
        document=document,
        findings=list(zip(findings, links, strict=True)),
        views=views,
        rank=outcome.detailed_rank,
        charts=list(line_charts(outcome, sides)),
        charts_decide=outcome.inaccurate and not findings,
        heatmap=ranks_by_step(outcome, sides),
        styles=Markup("".join((files(__package__) / "styles" / name).read_text("utf-8") for name in _STYLES)),
        imports=_import_map(),
        script_data=_script_data,
    )
    return page.encode()


def _typeset(text: str) -> str:
    """Draw arrows as arrows, and keep a number on one line with its noise and its unit."""
    return _SPACE_IN_FIGURE.sub("\N{NO-BREAK SPACE}", printable(text).replace(" -> ", " → "))


def _import_map() -> dict[str, dict[str, str]]:
    """Embed each script as a `data:` address, so that scripts can import each other inside one file."""
    scripts = sorted((files(__package__) / "scripts").iterdir(), key=lambda script: script.name)
    addresses = {
        f"page/{one.name}": f"data:text/javascript;base64,{b64encode(one.read_bytes()).decode()}" for one in scripts
    }
    return {"imports": addresses}


def _script_data(data: object) -> Markup:
    """Write data as JSON for a script element. `<` is escaped, so that no name from a trace can close the element."""
    return Markup(orjson.dumps(data).decode().replace("<", "\\u003c"))


def _axes(chart: LineChart) -> tuple[Axis, Axis]:
    x, y = (np.concatenate([getattr(series, name) for series in chart.series]) for name in ("x", "y"))
    return linear_axis(x, along_x=True), logarithmic_axis(y) if chart.logarithmic else linear_axis(y, along_x=False)


def _bars(table: Table) -> list[tuple[float, float] | None]:
    """Return each row's bar as its start and its length, from 0 to 1, or None for no bar.

    In a table of changes, each part's bar starts where the one before it ends, as in a waterfall chart.
    """
    column = next((place for place, heading in enumerate(table.headings) if heading.is_change), None)
    if column is None:
        return [None if row.share is None else (0, min(row.share, 1)) for row in table.rows]
    changes = np.array([(row.numbers[column] or 0) * row.is_part for row in table.rows])
    ends = np.cumsum(changes)
    low, span = ends.min(initial=0), (ends.max(initial=0) - ends.min(initial=0)) or 1
    starts = (np.minimum(ends, ends - changes) - low) / span
    return [
        (start, abs(change) / span) if row.is_part else None
        for row, start, change in zip(table.rows, starts, changes, strict=True)
    ]
