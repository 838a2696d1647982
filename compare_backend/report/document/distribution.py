"""The time distribution that `--enable_profiling_compare` prints, as msprof-analyze does.

It is the upper levels of the OverallMetrics sheet, divided by the number of steps.
"""

from __future__ import annotations

from collections.abc import Iterator

from compare_backend.beans import overall
from compare_backend.beans.figures import MS
from compare_backend.beans.time_split import END_TO_END, FREE
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Format, Sheet, Tone
from compare_backend.report.document.parts import Heading, Row, Table
from compare_backend.report.words.runs import LEDGER_LABELS

_HEADINGS = (
    Heading("Base ms"),
    Heading("Kernels", Format.COUNT),
    Heading("Comparison ms"),
    Heading("Kernels", Format.COUNT),
    Heading("Diff ms", is_change=True),
)


def distribution_tables(outcome: Outcome) -> list[Table]:
    """Return the one table, or none where a time per step would mean nothing.

    That is so for one run alone, for timing that cannot be judged, and for a server whose steps are of several phases.
    """
    if outcome.shares or outcome.timing_unfit or (outcome.timed and outcome.timed.measured.phases):
        return []
    return [
        Table("Model Profiling Time Distribution", _HEADINGS, [*_levels(outcome, sheet), *_other_figures(outcome)])
        for sheet in outcome.sheets
        if sheet.name == overall.NAME and sheet.columns
    ]


def _levels(outcome: Outcome, sheet: Sheet) -> Iterator[Row]:
    """Yield the sheet's upper rows, per step.

    The sheet counts from the first kernel to the last. The rest of the verdict's step is added to the free time here,
    so that both tables show the same step.
    """
    steps = [run.judged_steps for run in outcome.runs]
    step = outcome.timed and (outcome.timed.measured.profiled or outcome.timed.measured.step)
    spans = [sheet.column(f"{side} Duration(ms)").values[-1] for side in ("Base", "Comparison")]
    edges = (step.base / MS - spans[0] / steps[0], step.comparison / MS - spans[1] / steps[1]) if step else (0, 0)
    keys = ("Index", "Base Duration(ms)", "Comparison Duration(ms)", "Base Number", "Comparison Number")
    tones = sheet.column("Diff Duration(ms)").tones
    for row, (label, *cells) in enumerate(zip(*(sheet.column(key).values for key in keys), strict=True)):
        depth = label.count("\t")
        if depth < 2 or label.strip() == "Wait":
            base, other = (time / count for time, count in zip(cells[:2], steps, strict=True))
            if label.strip() in (FREE, "Free", END_TO_END):
                base, other = base + edges[0], other + edges[1]
            kernels = [None if n == "/" else n / count for n, count in zip(cells[2:], steps, strict=True)]
            tone = Tone.NEUTRAL if tones is None else Tone(tones[row])
            yield Row(label.strip(), (base, kernels[0], other, kernels[1], other - base), tone, is_part=depth > 0)


def _other_figures(outcome: Outcome) -> list[Row]:
    """The rows under the times: work outside operators, reserved memory and bandwidths, where a run has any."""
    ledgers = [(run.ledger, run.whole_steps) for run in outcome.runs if run.ledger]
    captures = [run.capture for run in outcome.runs if run.capture]
    figures = {
        LEDGER_LABELS[origin]: [ledger.by_origin[origin] / MS / steps for ledger, steps in ledgers]
        for origin in ("graph_replay", "outside_operators", "no_launch_recorded")
    }
    figures["Mem Usage (reserved, GiB)"] = [capture.peak_reserved_bytes / 2**30 for capture in captures]
    for transport in ("RDMA", "SDMA"):
        figures[f"{transport} Bandwidth (GB/s)"] = [capture.bandwidths.get(transport, 0) for capture in captures]
    return [Row(name, (values[0], None, values[1])) for name, values in figures.items() if any(values)]
