"""The table that every output leads with: the step, device time and peak memory.

The rows under the step are its bridge: the parts of the step, whose changes sum to the step's change.
"""

from __future__ import annotations

from collections.abc import Iterator

from compare_backend.beans.figures import MS
from compare_backend.findings.outcome import Outcome, Timed
from compare_backend.model.sheet import Tone
from compare_backend.report.document.parts import Heading, Row, Table
from compare_backend.report.sheets.step_bridge import bridge_tone
from compare_backend.report.words.figures import counted
from compare_backend.report.words.findings import bridge_name
from compare_backend.statistics.totals import Change

_HEADINGS = (Heading("Base"), Heading("Comparison"), Heading("Diff", is_change=True), Heading("Noise", prefix="± "))
_TONES = {"slower": Tone.WORSE, "faster": Tone.BETTER, "higher": Tone.WORSE, "lower": Tone.BETTER}
_BRIDGE_ROWS = 5
_WORTH_A_ROW = 0.02  # of the largest row's change
_VISIBLE = 0.002  # of the step; a row that changes by less, with no finding behind it, would only be clutter


def totals_table(outcome: Outcome) -> Table | None:
    title = "Per step" if any(run.steps for run in outcome.runs) or not outcome.timed else "Whole capture, as one step"
    rows = [*(_times(outcome.timed) if outcome.timed else ()), *_memory(outcome)]
    if outcome.timed and not outcome.timing_unfit:
        rows[1:1] = _bridge(outcome.timed)
    headings = _HEADINGS[: max((len(row.numbers) for row in rows), default=0)]
    return Table(title if outcome.timed else "Whole history", headings, rows) if rows else None


def _numbers(base: float, comparison: float, unit: float = MS) -> tuple[float, float, float]:
    return base / unit, comparison / unit, (comparison - base) / unit


def _judgement(change: Change) -> str:
    """The word beside a total. Drift is a change that a busier or slower host explains."""
    if change.is_drift:
        return "host drift" if change.answer == "same" else "may be drift"
    return {"unknown": "cannot tell"}.get(change.answer, change.answer)


def _times(timed: Timed) -> Iterator[Row]:
    def row(name: str, change: Change) -> Row:
        judgement = _judgement(change) if timed.is_judged else "not judged"
        noise = [change.noise / MS] * (timed.measured.steps > 1)  # one step has no scatter to show
        numbers = (*_numbers(change.base, change.comparison), *noise)
        return Row(f"{name} (ms)", numbers, _TONES.get(judgement, Tone.NEUTRAL), judgement)

    yield row("Step, unprofiled" if timed.measured.profiled else "Step", timed.measured.step)
    yield from (row(f"{phase.name.capitalize()} step", one) for phase, one in timed.measured.phases.items() if one)
    yield row("Device time", timed.measured.device)


def _bridge(timed: Timed) -> Iterator[Row]:
    """Yield the bridge's largest rows and one row for all the others, so that they still sum to the step's change."""
    rows = sorted(timed.bridge, key=lambda row: -abs(row.diff))
    least = _WORTH_A_ROW * max((abs(row.diff) for row in rows), default=0)
    shown = [
        row
        for row in rows[:_BRIDGE_ROWS]
        if abs(row.diff) > least and (row.believed or abs(row.diff) > _VISIBLE * timed.measured.step.base)
    ]
    if not shown:
        return
    rest = [row for row in rows if not any(row is one for one in shown)]
    if len(rest) == 1 and bridge_name(rest[0]) not in map(bridge_name, shown):
        shown, rest = rows, []
    for row in shown:
        yield Row(bridge_name(row), _numbers(*row.times), bridge_tone(row, timed), is_part=True, about=row.subject)
    if rest:
        others = (sum(row.times[side] for row in rest) for side in (0, 1))
        yield Row(counted(len(rest), "smaller row"), _numbers(*others), is_part=True)


def _memory(outcome: Outcome) -> Iterator[Row]:
    base, comparison = (run.peak_memory for run in outcome.runs)
    if base and comparison:
        size, unit = (2**30, "GiB") if max(base, comparison) >= 2**30 else (2**20, "MiB")
        note = ("higher" if comparison > base else "lower") if outcome.memory and outcome.memory.moved else ""
        yield Row(f"Peak memory ({unit})", _numbers(base, comparison, size), _TONES.get(note, Tone.NEUTRAL), note)
