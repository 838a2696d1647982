"""The answer in at most 100 columns, coloured only on a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from compare_backend.beans import overall
from compare_backend.beans.figures import MS
from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.waiting import WaitsFor
from compare_backend.model.sheet import Sheet, Tone
from compare_backend.model.text import printable
from compare_backend.report.headline import figures_title, largest_bridge_rows, totals
from compare_backend.report.words import say
from compare_backend.report.words.figures import name_ranks, short_name
from compare_backend.report.words.findings import finding_name, reason_of
from compare_backend.report.words.one_run import Breakdown, breakdowns
from compare_backend.report.words.ranks import role_of
from compare_backend.report.words.runs import LEDGER_LABELS, device_of, notes, run_labels, scope_sentence, steps_of
from compare_backend.report.words.verdict import remarks, verdict_sentence

_WIDTH = 100
_LISTED = 10
_BRIDGE_ROWS = 5
_VERDICT_STYLES = {
    "regressed": "bold red",
    "improved": "bold green",
    "unchanged": "bold",
    "inconclusive": "bold yellow",
}
_TONE_STYLES: dict[int, str] = {Tone.WORSE: "red", Tone.BETTER: "green"}


def print_outcome(outcome: Outcome, written: Iterable[Path]) -> None:
    console = Console(highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    blocks: list[Text | Table] = [
        _text(verdict_sentence(outcome), "bold" if outcome.shares else _VERDICT_STYLES[outcome.verdict])
    ]
    per_step = not (outcome.shares or outcome.timing_unfit or (outcome.timed and outcome.timed.measured.phases))
    blocks += map(_text, remarks(outcome))
    blocks += (
        map(_breakdown, breakdowns(outcome))
        if outcome.shares
        else [_figures(outcome), _findings(outcome), _ranks(outcome)]
    )
    blocks += [
        _distribution(outcome, sheet)
        for sheet in outcome.sheets
        if sheet.name == overall.NAME and sheet.columns and per_step
    ]
    blocks += [_runs(outcome), _remarks(outcome)]
    for block in blocks:
        if isinstance(block, Text) or block.row_count:
            with console.capture() as drawn:
                console.print(block)
            print(*(line.rstrip() for line in drawn.get().splitlines()), sep="\n", end="\n\n")
    for path in written:
        print(printable(f"Wrote {path}"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _table(*headers: str, numbers_from: int = 99) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for place, header in enumerate(headers):
        table.add_column(header, justify="right" if place >= numbers_from else "left", overflow="fold")
    return table


def _figures(outcome: Outcome) -> Table:
    table = _table(figures_title(outcome), "Base", "Comparison", "Diff", "", "", numbers_from=1)
    table.columns[4].justify = table.columns[5].justify = "left"
    rows = [(figure, "") for figure in totals(outcome)]
    if outcome.timed and not outcome.timing_unfit:
        rows[1:1] = [(figure, "  ") for figure in largest_bridge_rows(outcome.timed, _BRIDGE_ROWS)]
    for figure, indent in rows:
        style = _TONE_STYLES.get(figure.tone, "")
        noise = "" if figure.noise is None else f" ± {figure.noise:,.3f}"
        table.add_row(
            _text(indent + figure.name, "" if indent else "bold"),
            f"{figure.base:,.3f}",
            f"{figure.comparison:,.3f}",
            _text(f"{figure.diff:+,.3f}", style),
            "" if indent else figure.unit + noise,
            _text(figure.judgement, style),
        )
    return table


def _breakdown(breakdown: Breakdown) -> Table:
    table = _table(breakdown.title.ljust(60), *(f"{header:>11}" for header in breakdown.headers), numbers_from=1)
    for name, size, share, count in breakdown.rows:
        table.add_row(_text(name), f"{size:,.3f}", f"{share:.1%}" if share else "", f"{count:,.0f}" if count else "")
    return table


def _runs(outcome: Outcome) -> Table:
    table = _table("", "")
    for label, run in zip(run_labels(outcome), outcome.runs, strict=False):
        table.add_row(_text(label, "bold"), _text(run.path))
        table.add_row("", _text(", ".join(filter(None, [device_of(run), steps_of(run)])), "dim"))
    table.add_row("", _text(scope_sentence(outcome), "dim"))
    return table


def _findings(outcome: Outcome) -> Table:
    table = _table("", "")
    for number, finding in enumerate(outcome.findings[:_LISTED], 1):
        table.add_row(f"{number}.", _headline(finding))
        table.add_row("", _text(reason_of(finding)))
    if len(outcome.findings) > _LISTED:
        table.add_row("", f"and {len(outcome.findings) - _LISTED:,} more, in the workbook")
    return table


def _headline(finding: Finding) -> Text:
    line = _text(short_name(finding_name(finding), 84))
    line.stylize("bold")
    line.append(f" ({finding.kind.replace('_', ' ')}{'' if finding.rank is None else f', rank {finding.rank}'})")
    if finding.times:
        style = "red" if finding.timing in WORSE else "green" if finding.timing in BETTER else ""
        line.append(f"  {finding.timing} {finding.diff / MS:+,.3f} ms", style)
        line.append(f" ({finding.times[0] / MS:,.3f} -> {finding.times[1] / MS:,.3f})")
    accuracy = {
        "origin": ("ERROR ORIGIN", "bold red"),
        "inherited": ("error inherited", "yellow"),
        "ok": ("accurate", "green"),
    }
    if finding.accuracy in accuracy:
        line.append("  ").append(*accuracy[finding.accuracy])
    return line


def _ranks(outcome: Outcome) -> Table:
    by_role: dict[str, list[int]] = {}
    for rank in sorted(
        (rank for rank in outcome.ranks if rank.roles), key=lambda rank: isinstance(rank.roles[0], WaitsFor)
    ):
        by_role.setdefault(role_of(rank), []).append(rank.rank)
    table = _table("", "")
    for role in list(by_role)[:_LISTED]:
        table.add_row(_text(f"{name_ranks(by_role[role])}:", "bold"), _text(role))
    return table


def _distribution(outcome: Outcome, sheet: Sheet) -> Table:
    """OverallMetrics' upper levels, which sum over each capture."""
    headers = ("Base ms", "(kernels)", "Comparison ms", "(kernels)", "Diff ms")
    table = _table("Model Profiling Time Distribution", *headers, numbers_from=1)
    steps = [run.whole_steps for run in outcome.runs]
    keys = ("Index", "Base Duration(ms)", "Comparison Duration(ms)", "Base Number", "Comparison Number")
    tones = sheet.column("Diff Duration(ms)").tones
    for row, (label, *cells) in enumerate(zip(*(sheet.column(key).values for key in keys), strict=True)):
        depth = label.count("\t")
        if depth < 2 or label.strip() == "Wait":
            base, other = (time / count for time, count in zip(cells[:2], steps, strict=True))
            counts = ["" if n == "/" else f"({round(n / count):,})" for n, count in zip(cells[2:], steps, strict=True)]
            change = _text(f"{other - base:+,.3f}", "" if tones is None else _TONE_STYLES.get(tones[row], ""))
            name = _text("  " * depth + short_name(label.strip(), 36), "" if depth else "bold")
            table.add_row(name, f"{base:,.3f}", counts[0], f"{other:,.3f}", counts[1], change)
    for label, unit, values in _other_figures(outcome):
        if any(values):
            table.add_row(label, f"{values[0]:,.3f}{unit}", "", f"{values[1]:,.3f}{unit}")
    return table


def _other_figures(outcome: Outcome) -> Iterator[tuple[str, str, list[float]]]:
    for origin in ("graph_replay", "outside_operators", "no_launch_recorded"):
        times = [run.ledger.by_origin[origin] / MS / run.whole_steps for run in outcome.runs if run.ledger]
        yield LEDGER_LABELS[origin], "", times
    captures = [run.capture for run in outcome.runs if run.capture]
    yield "Mem Usage (reserved)", " GiB", [capture.peak_reserved_bytes / 2**30 for capture in captures]
    for transport in ("RDMA", "SDMA"):
        yield f"{transport} Bandwidth", " GB/s", [capture.bandwidths.get(transport, 0) for capture in captures]


def _remarks(outcome: Outcome) -> Table:
    table = _table("", "")
    for warning in outcome.warnings:
        table.add_row(_text("warning:", "yellow"), _text(say(warning)))
    for note in notes(outcome):
        table.add_row(_text("note:", "dim"), _text(note, "dim"))
    return table
