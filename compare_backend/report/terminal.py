"""Draws the document in at most 100 columns and 40 lines, coloured only on a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from compare_backend.model.sheet import Tone
from compare_backend.model.text import printable
from compare_backend.report.document.parts import Document, FindingLine, Table
from compare_backend.report.words.figures import counted, listed, short_name

_WIDTH, _HEIGHT = 100, 40
_COLOURS = {"regressed": "bold red", "improved": "bold green", "inconclusive": "bold yellow"}
_TONE_STYLES = {Tone.WORSE: "red", Tone.BETTER: "green", Tone.CAUTION: "yellow", Tone.ALARM: "bold red"}


class _Detail(NamedTuple):
    """How much of each part is shown."""

    findings: int
    tables: int
    rows: int
    remarks: int
    warnings: int  # and as many lines about ranks
    lines: int  # of one reason, remark or warning


# The first of these that fits the height is drawn. Remarks and tables give way before the first three findings do.
_DETAILS = (
    _Detail(5, 9, 6, 6, 9, 5),
    _Detail(5, 9, 4, 3, 6, 4),
    _Detail(4, 5, 3, 3, 5, 3),
    _Detail(3, 4, 3, 2, 4, 3),
    _Detail(3, 3, 3, 2, 3, 2),
    _Detail(3, 0, 0, 2, 3, 3),
    _Detail(3, 0, 0, 1, 2, 2),
    _Detail(2, 0, 0, 1, 2, 2),
    _Detail(1, 0, 0, 1, 1, 2),
    _Detail(1, 0, 0, 1, 1, 1),
)


def print_document(document: Document, written: Iterable[Path], appendix: Sequence[Table] = ()) -> None:
    """The tables of `appendix` were asked for, so they are drawn whole, whatever the height."""
    console = Console(highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    closing = [printable(f"Wrote {', '.join(map(str, files))}")] if (files := list(written)) else []
    for detail in _DETAILS:
        if not (document.totals or document.findings):  # one run alone, whose tables are all that there is to show
            detail = detail._replace(
                tables=max(detail.tables, 2 if detail.findings > 1 else 1), rows=max(detail.rows, 3)
            )
        blocks = [lines for block in _blocks(document, detail, console.width) if (lines := _drawn(console, block))]
        if sum(map(len, blocks)) + len(blocks) - 1 + len(closing) <= _HEIGHT:
            break
    blocks[-1:-1] = [_drawn(console, _table(table, len(table.rows))) for table in appendix]
    blocks[-1] += closing
    print("\n\n".join("\n".join(lines) for lines in blocks))


def _drawn(console: Console, block: Text | Grid) -> list[str]:
    if isinstance(block, Grid) and not block.row_count:
        return []
    with console.capture() as drawn:
        console.print(block)
    return [line.rstrip() for line in drawn.get().splitlines()]


def _blocks(document: Document, detail: _Detail, width: int) -> Iterator[Text | Grid]:
    longest = detail.lines * (width - 16)  # wrapping at spaces leaves the end of a line empty
    headline = _text(document.headline, _COLOURS.get(document.colour or "", "bold"))
    remarks = [_text(_cut(remark, longest)) for remark in document.remarks[: detail.remarks]]
    if more := len(document.remarks) - len(remarks):
        remarks[-1].append(f" (The workbook has {counted(more, 'more remark')}.)", "dim")
    yield Text("\n").join([headline, *remarks])
    if document.totals:
        yield _table(document.totals, len(document.totals.rows))
    yield _findings(document.findings, detail.findings, longest)
    yield from (_table(table, detail.rows) for table in document.tables[: detail.tables])
    notes = _grid()
    for line in _first(document.ranks, detail.warnings):
        ranks, _, role = line.partition(": ")
        notes.add_row(_text(ranks + ":" * bool(role), "bold"), _text(_cut(role, longest)))
    yield notes
    notes = _grid()
    for warning in _first(document.warnings, detail.warnings):
        notes.add_row(_text("warning:", "yellow"), _text(_cut(warning, longest)))
    yield notes
    yield _runs(document, width)


def _first(lines: Sequence[str], most: int) -> list[str]:
    """Saying that one more is left out would take as much room as showing it."""
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], _more(len(lines) - most)]


def _more(count: int) -> str:
    return f"and {count:,} more, in the workbook"


def _cut(text: str, longest: int) -> str:
    """At the end of a clause, or else of a word, if one lies in the second half."""
    if len(text) <= longest:
        return text
    ends = (text.rfind(mark, longest // 2, longest - 3) for mark in ("; ", ", ", " "))
    return f"{text[: next((end for end in ends if end > 0), longest - 4)]} ..."


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _grid() -> Grid:
    grid = Grid(box=None, pad_edge=False, show_header=False)
    grid.add_column(overflow="fold")
    grid.add_column(overflow="fold")
    return grid


def _table(table: Table, most: int) -> Grid:
    grid, rows = Grid(box=None, pad_edge=False), table.rows[:most]
    cells = [table.texts(row) for row in rows]
    used = [place for place in range(len(table.headings)) if any(texts[place] for texts in cells)]
    # Several lists stand above each other, so their columns line up.
    is_list = not any(heading.is_change for heading in table.headings)
    grid.add_column(_text(table.title), overflow="fold", min_width=60 if is_list else None)
    for place in used:
        grid.add_column(_text(table.headings[place].title), justify="right", min_width=8 if is_list else None)
    grid.add_column()
    has_parts = any(row.is_part for row in rows)
    for row, texts in zip(rows, cells, strict=True):
        style = _TONE_STYLES.get(row.tone, "")
        name = "  " * row.is_part + short_name(row.name, 60 if is_list else 42)
        grid.add_row(
            _text(name, "bold" if has_parts and not row.is_part else ""),
            *(_text(texts[place], style * table.headings[place].is_change) for place in used),
            _text(row.note, style),
        )
    return grid


def _findings(findings: Sequence[FindingLine], most: int, longest: int) -> Grid:
    grid = _grid()
    for number, finding in enumerate(findings[:most], 1):
        line = _text(short_name(finding.name, 70))
        line.stylize("bold")
        line.append(printable(f" ({', '.join(filter(None, [finding.kind, finding.where]))})"))
        if finding.milliseconds:
            line.append(f"  {finding.change}", _TONE_STYLES.get(finding.timing_tone, ""))
            line.append(" ({:,.3f} -> {:,.3f})".format(*finding.milliseconds))
        if finding.accuracy:
            words = finding.accuracy.upper() if finding.finding.accuracy == "origin" else finding.accuracy
            line.append("  ").append(words, _TONE_STYLES.get(finding.accuracy_tone, ""))
        grid.add_row(f"{number}.", line)
        if finding.reason:
            grid.add_row("", _text(_cut(finding.reason, longest)))
    if len(findings) > most:
        grid.add_row("", _more(len(findings) - most))
    return grid


def _runs(document: Document, width: int) -> Grid:
    grid = _grid()
    for run in document.runs:
        grid.add_row(_text(run.label, "bold"), Text.assemble(_text(run.path), _text(f" ({run.about})", "dim")))
    grid.add_row("", _text(document.scope, "dim"))
    if missing := document.sheets_not_made:
        explained = "; ".join(f"{names} ({reason})" for names, reason in missing)
        names = [name for names, _ in missing for name in names.split(", ")]
        why, room = " (the workbook says why)", width - 12
        shorter = (listed(names, most) + why for most in range(len(names), 0, -1))
        line = next((line for line in (explained, *shorter) if len(line) <= room), counted(len(names), "sheet"))
        grid.add_row(_text("Not made", "dim"), _text(line, "dim"))
    return grid
