"""The answer in at most 100 columns, coloured only on a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from compare_backend.beans import overall
from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks import name_ranks
from compare_backend.findings.reasons import short_name
from compare_backend.model.sheet import Sheet, Tone
from compare_backend.model.text import printable
from compare_backend.report.wording import (
    LEDGER_LABELS,
    RUN_LABELS,
    counted,
    device_of,
    scope_sentence,
    sheets_not_made,
    verdict_sentence,
)

_WIDTH = 100
_LISTED = 10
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
    blocks: list[Text | Table] = [_text(verdict_sentence(outcome), _VERDICT_STYLES[outcome.verdict]), _runs(outcome)]
    if outcome.findings:
        blocks.append(_findings(outcome))
    if any(rank.role for rank in outcome.ranks):
        blocks.append(_ranks(outcome))
    blocks += [
        _distribution(outcome, sheet) for sheet in outcome.sheets if sheet.name == overall.NAME and sheet.columns
    ]
    blocks.append(_remarks(outcome))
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


def _runs(outcome: Outcome) -> Table:
    table = _table("", "")
    for label, run in zip(RUN_LABELS, outcome.runs, strict=True):
        timing = f", {counted(run.steps, 'step')}" if run.steps else ""
        timing += f", {run.ledger.total / 1e6:,.3f} ms of device time" if run.ledger else ""
        table.add_row(_text(label, "bold"), _text(run.path))
        table.add_row("", _text(device_of(run) + timing, "dim"))
    table.add_row("", _text(scope_sentence(outcome), "dim"))
    return table


def _findings(outcome: Outcome) -> Table:
    table = _table("", "")
    for number, finding in enumerate(outcome.findings[:_LISTED], 1):
        table.add_row(f"{number}.", _headline(finding))
        table.add_row("", _text(finding.reason))
    if len(outcome.findings) > _LISTED:
        table.add_row("", f"and {len(outcome.findings) - _LISTED:,} more, in the workbook")
    return table


def _headline(finding: Finding) -> Text:
    line = _text(short_name(finding.name, 84))
    line.stylize("bold")
    line.append(f" ({finding.kind.replace('_', ' ')}{'' if finding.rank is None else f', rank {finding.rank}'})")
    if finding.diff_ms is not None:
        style = "red" if finding.timing in WORSE else "green" if finding.timing in BETTER else ""
        line.append(f"  {finding.timing} {finding.diff_ms:+,.3f} ms", style)
        line.append(f" ({finding.base_ms:,.3f} -> {finding.comparison_ms:,.3f})")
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
    for rank in outcome.ranks:
        by_role.setdefault(rank.role, []).append(rank.rank)
    table = _table("", "")
    for role in sorted(filter(None, by_role), key=lambda role: role.startswith("waits"))[:_LISTED]:
        table.add_row(_text(f"{name_ranks(by_role[role])}:", "bold"), _text(role))
    return table


def _distribution(outcome: Outcome, sheet: Sheet) -> Table:
    table = _table(
        "Model Profiling Time Distribution",
        "Base ms",
        "(kernels)",
        "Comparison ms",
        "(kernels)",
        "Diff ms",
        numbers_from=1,
    )
    keys = ("Index", "Base Duration(ms)", "Base Number", "Comparison Duration(ms)", "Comparison Number")
    diff = sheet.column("Diff Duration(ms)")
    for row, (label, base, base_count, other, other_count) in enumerate(
        zip(*(sheet.column(key).values for key in keys), strict=True)
    ):
        depth = label.count("\t")
        if depth < 2 or label.strip() == "Wait":
            counts = ["" if count == "/" else f"({count:,})" for count in (base_count, other_count)]
            style = "" if diff.tones is None else _TONE_STYLES.get(diff.tones[row], "")
            name = _text("  " * depth + short_name(label.strip(), 36), "" if depth else "bold")
            table.add_row(
                name, f"{base:,.3f}", counts[0], f"{other:,.3f}", counts[1], _text(f"{diff.values[row]:+,.3f}", style)
            )
    for label, unit, values in _other_figures(outcome):
        if any(values):
            table.add_row(label, f"{values[0]:,.3f}{unit}", "", f"{values[1]:,.3f}{unit}")
    return table


def _other_figures(outcome: Outcome) -> Iterator[tuple[str, str, list[float]]]:
    ledgers = [run.ledger for run in outcome.runs if run.ledger]
    for origin in ("graph_replay", "outside_operators", "no_launch_recorded"):
        yield LEDGER_LABELS[origin], "", [ledger.by_origin[origin] / 1e6 for ledger in ledgers]
    yield "Mem Usage", " GiB", [run.peak_reserved_bytes / 2**30 for run in outcome.runs]
    for transport in ("RDMA", "SDMA"):
        yield f"{transport} Bandwidth", " GB/s", [run.bandwidths.get(transport, 0) for run in outcome.runs]


def _remarks(outcome: Outcome) -> Table:
    table = _table("", "")
    for warning in outcome.warnings:
        table.add_row(_text("warning:", "yellow"), _text(warning))
    for note in sheets_not_made(outcome):
        table.add_row(_text("note:", "dim"), _text(note, "dim"))
    return table
