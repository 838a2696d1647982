"""Draws the document in at most 100 columns and 40 lines, coloured only on a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from compare_backend.model.sheet import Tone
from compare_backend.model.text import printable
from compare_backend.report.document.parts import Document, FindingLine, Table
from compare_backend.report.words.figures import counted, listed, short_name

_WIDTH, _HEIGHT = 100, 40
_GAP = "  "  # between columns
_COLOURS = {"regressed": "bold red", "improved": "bold green", "inconclusive": "bold yellow"}
_TONE_STYLES = {Tone.WORSE: "red", Tone.BETTER: "green", Tone.CAUTION: "yellow", Tone.ALARM: "bold red"}


class _Detail(NamedTuple):
    """How much of each part of the document is shown."""

    findings: int
    tables: int
    rows: int  # of each table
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
    """Print the summary in as much detail as fits, and name the files that were `written`.

    The user asked for the tables of `appendix`, so they are printed whole and do not count towards the height.
    """
    console = Console(highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    closing = _runs(console, document)
    if files := list(written):
        closing.append(_text(f"Wrote {', '.join(map(str, files))}"))
    for detail in _DETAILS:
        if not (document.totals or document.findings):  # one run alone, whose tables are all that there is to show
            tables = max(detail.tables, 2 if detail.findings > 1 else 1)
            detail = detail._replace(tables=tables, rows=max(detail.rows, 3))
        blocks = list(filter(None, _blocks(console, document, detail)))
        if sum(map(len, blocks)) + len(blocks) + len(closing) <= _HEIGHT:
            break
    blocks += [*(_table(table, len(table.rows), console.width) for table in appendix), closing]
    with console.capture() as drawn:
        console.print(Text("\n\n").join(map(Text("\n").join, blocks)), soft_wrap=True)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def _blocks(console: Console, document: Document, detail: _Detail) -> Iterator[list[Text]]:
    """The lines of each part of the summary. An empty line will stand between two parts."""
    longest = detail.lines * (console.width - 16)  # wrapping at spaces leaves the end of a line empty
    headline = _text(document.headline, _COLOURS.get(document.colour or "", "bold"))
    remarks = [_text(_cut(remark, longest)) for remark in document.remarks[: detail.remarks]]
    if more := len(document.remarks) - len(remarks):
        remarks[-1].append(f" (The workbook has {counted(more, 'more remark')}.)", "dim")
    yield [line for text in (headline, *remarks) for line in text.wrap(console, console.width)]
    if document.totals:
        yield _table(document.totals, len(document.totals.rows), console.width)
    yield _labelled(console, list(_findings(document.findings, detail.findings, longest, console.width)))
    yield from (_table(table, detail.rows, console.width) for table in document.tables[: detail.tables])
    ranks = (line.partition(": ") for line in _first(document.ranks, detail.warnings))
    yield _labelled(
        console, [(_text(who + colon[:1], "bold"), _text(_cut(role, longest))) for who, colon, role in ranks]
    )
    warnings = _first(document.warnings, detail.warnings)
    yield _labelled(console, [(_text("warning:", "yellow"), _text(_cut(line, longest))) for line in warnings])


def _first(lines: Sequence[str], most: int) -> list[str]:
    """The first `most` lines and a count of the rest. A single further line is shown, as that takes no more room."""
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], _more(len(lines) - most)]


def _more(count: int) -> str:
    return f"and {count:,} more, in the workbook"


def _cut(text: str, longest: int) -> str:
    """Shorten text to `longest` characters, at the end of a clause or else of a word where it can."""
    if len(text) <= longest:
        return text
    ends = (text.rfind(mark, longest // 2, longest - 3) for mark in ("; ", ", ", " "))
    return f"{text[: next((end for end in ends if end > 0), longest - 4)]} ..."


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _labelled(console: Console, rows: Sequence[tuple[Text, Text]]) -> list[Text]:
    """Lay out pairs of a label and a text in two columns, with each text wrapped in its own."""
    indent = max((label.cell_len for label, _ in rows), default=0) + len(_GAP)
    return [
        Text.assemble(label, " " * (indent - label.cell_len), line)
        if number == 0
        else Text.assemble(" " * indent, line)
        for label, text in rows
        for number, line in enumerate(text.wrap(console, max(console.width - indent, 20)))
    ]


def _table(table: Table, most: int, width: int) -> list[Text]:
    """The header and the first `most` rows, without empty columns. Names are shortened to leave room for the rest."""
    rows = table.rows[:most]
    texts = [[heading.title for heading in table.headings], *map(table.texts, rows)]
    # Tables without a change stand several above each other, so fixed widths line their columns up.
    is_list = not any(heading.is_change for heading in table.headings)
    columns = enumerate(zip(*texts, strict=True))
    widths = {place: max(8 * is_list, *map(len, column)) for place, column in columns if any(column[1:])}
    notes = ["", *(row.note for row in rows)]
    room = width - sum(own + len(_GAP) for own in widths.values()) - max(map(len, notes)) - len(_GAP)
    longest = max(min(room, 60 if is_list else 44), 12)
    names = [table.title, *("  " * row.is_part + short_name(printable(row.name), longest - 2) for row in rows)]
    name_width, has_parts = max(longest * is_list, *map(cell_len, names)), any(row.is_part for row in rows)
    lines = []
    for row, name, cells, note in zip([None, *rows], names, texts, notes, strict=True):
        colour = _TONE_STYLES.get(row.tone, "") if row else ""
        line = Text(style="" if row else "bold")
        line.append(name + " " * (name_width - cell_len(name)), "bold" if row and has_parts and not row.is_part else "")
        for place, own in widths.items():
            line.append(_GAP + cells[place].rjust(own), colour if table.headings[place].is_change else "")
        lines.append(line.append(_GAP + printable(note), colour) if note else line)
    return lines


def _findings(findings: Sequence[FindingLine], most: int, longest: int, width: int) -> Iterator[tuple[Text, Text]]:
    for number, finding in enumerate(findings[:most], 1):
        # To stay on one line, the title gives up the folders of its source file, and then its two times.
        in_file = re.sub(r"[^ ]*/", "", finding.where)
        titles = [_title(finding, finding.where, True), _title(finding, in_file, True), _title(finding, in_file, False)]
        yield Text(f"{number}."), next((title for title in titles if title.cell_len <= width - 4), titles[1])
        if finding.reason:
            yield Text(), _text(_cut(finding.reason, longest))
    if len(findings) > most:
        yield Text(), Text(_more(len(findings) - most))


def _title(finding: FindingLine, where: str, with_times: bool) -> Text:
    title = Text().append(printable(short_name(finding.name, 70)), "bold")
    title.append(printable(f" ({', '.join(filter(None, [finding.kind, where]))})"))
    if finding.milliseconds:
        title.append(_GAP + finding.change, _TONE_STYLES.get(finding.timing_tone, ""))
        title.append(" ({:,.3f} -> {:,.3f})".format(*finding.milliseconds) if with_times else "")
    if finding.accuracy:
        words = finding.accuracy.upper() if finding.finding.accuracy == "origin" else finding.accuracy
        title.append(_GAP).append(words, _TONE_STYLES.get(finding.accuracy_tone, ""))
    return title


def _runs(console: Console, document: Document) -> list[Text]:
    """What was compared, and one line for the sheets that were not made."""
    rows = [
        (_text(run.label, "bold"), Text.assemble(_text(run.path), _text(f" ({run.about})", "dim")))
        for run in document.runs
    ]
    rows.append((Text(), _text(document.scope, "dim")))
    if missing := document.sheets_not_made:
        explained = "; ".join(f"{names} ({reason})" for names, reason in missing)
        names = [name for names, _ in missing for name in names.split(", ")]
        why, room = " (the workbook says why)", console.width - 12
        shorter = (listed(names, most) + why for most in range(len(names), 0, -1))
        line = next((line for line in (explained, *shorter) if len(line) <= room), counted(len(names), "sheet"))
        rows.append((_text("Not made", "dim"), _text(line, "dim")))
    return _labelled(console, rows)
