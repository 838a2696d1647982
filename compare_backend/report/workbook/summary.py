"""Summary: the whole answer on one screen."""

from __future__ import annotations

from collections.abc import Sequence

from xlsxwriter import Workbook

from compare_backend.beans.figures import MS
from compare_backend.findings.finding import Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Tone
from compare_backend.report.headline import figures_title, largest_bridge_rows, totals
from compare_backend.report.palette import MUTED, VERDICT_COLOURS
from compare_backend.report.sheets.timing_vs_accuracy import ACCURACY_TONES, TIMING_TONES
from compare_backend.report.words import say
from compare_backend.report.words.figures import short_name
from compare_backend.report.words.findings import finding_fields
from compare_backend.report.words.runs import (
    LEDGER_LABELS,
    device_of,
    notes,
    options_of,
    run_labels,
    scope_sentence,
    steps_of,
)
from compare_backend.report.words.verdict import remarks, verdict_sentence
from compare_backend.report.workbook.breakdowns import write_breakdowns
from compare_backend.report.workbook.cells import Styles
from compare_backend.report.workbook.links import QUESTIONS, Targets
from compare_backend.report.workbook.page import Page
from compare_backend.report.workbook.waterfall import waterfall

NAME = "Summary"
_WIDTHS = (13, 36, 15, 13, 13, 12, 16, 12, 17, 18, 22)
_TOP_FINDINGS = 6
_MOST_FINDINGS = 2000
_BRIDGE_ROWS = 6
_CHART_LINES = 10


def write_summary(workbook: Workbook, styles: Styles, outcome: Outcome) -> None:
    page, targets = Page(workbook.add_worksheet(NAME), styles, _WIDTHS), Targets(outcome.sheets)
    fill, ink = VERDICT_COLOURS["unchanged" if outcome.shares else outcome.verdict]
    page.paragraph(verdict_sentence(outcome), 13, padding=14, bold=True, bg_color=fill, font_color=ink)
    for remark in remarks(outcome):
        page.paragraph(remark, 11, padding=4)
    page.paragraph(scope_sentence(outcome), font_color=MUTED)
    if outcome.shares:
        write_breakdowns(page, outcome)
    else:
        _step(workbook, page, outcome)
    _findings(page, outcome, targets, "Finding", outcome.findings[:_TOP_FINDINGS], 1)
    page.gap()
    for warning in outcome.warnings:
        page.paragraph(f"Warning: {say(warning)}", tone=Tone.CAUTION)
    _runs(page, outcome)
    _ledger(page, outcome)
    _index(page, outcome)
    _findings(
        page, outcome, targets, "More findings", outcome.findings[_TOP_FINDINGS:_MOST_FINDINGS], _TOP_FINDINGS + 1
    )
    if len(outcome.findings) > _MOST_FINDINGS:
        page.paragraph(f"The JSON report lists all {len(outcome.findings):,} findings.", font_color=MUTED)


def _step(workbook: Workbook, page: Page, outcome: Outcome) -> None:
    if not (figures := totals(outcome)):
        return
    rows = largest_bridge_rows(outcome.timed, _BRIDGE_ROWS) if outcome.timed and not outcome.timing_unfit else []
    page.header([(figures_title(outcome), 2)], ["Base", "Comparison", "Diff", "Noise"], [("", 1)])
    first_row = page.row - 1
    for figure in figures:
        times = (figure.base, 1), (figure.comparison, 1), (figure.diff, 1, figure.tone), (figure.noise, 1)
        page.line((f"{figure.name} ({figure.unit})", 2), *times, (figure.judgement, 1, figure.tone), bold=True)
        for row in rows if figure is figures[0] else ():
            page.line((row.name, 2), (row.base, 1), (row.comparison, 1), (row.diff, 1, row.tone), (None, 2), indent=3)
    if rows:
        page.chart_beside(
            waterfall(workbook, page.sheet, len(_WIDTHS) + 1, figures[0], rows), first_row, 7, _CHART_LINES
        )


def _findings(
    page: Page, outcome: Outcome, targets: Targets, title: str, findings: Sequence[Finding], first: int
) -> None:
    if findings:
        titles = ["Rank" if outcome.ranks else "#", title, "Kind", "Timing", "Accuracy"]
        page.header([(title, 1) for title in titles], ["Base (ms)", "Comparison (ms)", "Diff (ms)"], [("Why", 3)])
    for number, finding in enumerate(findings, first):
        fields, tone = finding_fields(finding), TIMING_TONES.get(finding.timing, Tone.NEUTRAL)
        name, tone = short_name(fields["name"], 70), Tone.NEUTRAL if finding.hidden else tone
        kind = finding.kind.replace("_", " ")
        page.line(
            (("all" if finding.rank is None else finding.rank) if outcome.ranks else number, 1),
            (name, 1),
            (kind, 1),
            (finding.timing, 1, tone),
            (finding.accuracy, 1, ACCURACY_TONES.get(finding.accuracy, Tone.NEUTRAL)),
            (fields["base_ms"], 1),
            (fields["comparison_ms"], 1),
            (fields["diff_ms"], 1, tone),
            (fields["reason"], 3),
        )
        if target := finding.link and targets.of(finding.link):
            place, text = (1, name) if page.fits(1, name) else (2, kind)  # LibreOffice does not wrap a link
            page.link(place, text, target)


def _runs(page: Page, outcome: Outcome) -> None:
    page.header([("Run", 1), ("Path", 3), ("Device", 3), ("Steps", 2), ("Profiler options", 2)])
    for side, run in zip(run_labels(outcome), outcome.runs, strict=False):
        page.line((side, 1), (run.path, 3), (device_of(run), 3), (steps_of(run), 2), (options_of(run), 2))


def _ledger(page: Page, outcome: Outcome) -> None:
    if not (ledgers := [run.ledger for run in outcome.runs if run.ledger]):
        return
    labels = list(LEDGER_LABELS.values())
    page.header([("Ledger: all device time of the capture (ms)", 2)], ["Total", *labels[:3], "", *labels[3:]])
    for side, ledger in zip(run_labels(outcome), ledgers, strict=False):
        kinds, origins = ([(time / MS, 1) for time in part.values()] for part in (ledger.by_kind, ledger.by_origin))
        page.line(
            (side, 1), (f"{ledger.events:,} kernels and copies", 1), (ledger.total / MS, 1), *kinds, (None, 1), *origins
        )


def _index(page: Page, outcome: Outcome) -> None:
    names = [sheet.name for sheet in outcome.sheets if sheet.columns]
    page.header([("Sheet", 2), ("The question that it answers", 9)])
    for name in names:
        page.line((name, 2), (QUESTIONS.get(name), 9))
        page.link(0, name, f"internal:'{name}'!A1")
    for note in notes(outcome):
        page.paragraph(f"Note: {note}", font_color=MUTED)
