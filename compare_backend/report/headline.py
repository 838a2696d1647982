"""The few figures that every output leads with: the totals, and the bridge's largest rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from compare_backend.beans.figures import MS
from compare_backend.findings.outcome import Outcome, Timed
from compare_backend.model.sheet import Tone
from compare_backend.report.sheets.step_bridge import bridge_tone
from compare_backend.report.words.figures import counted, short_name
from compare_backend.report.words.findings import bridge_name
from compare_backend.statistics.totals import Change

_TONES = {"slower": Tone.WORSE, "faster": Tone.BETTER}
_WORTH_A_ROW = 0.02  # of the largest row's change


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    base: float
    comparison: float
    noise: float | None = None
    judgement: str = ""
    tone: Tone = Tone.NEUTRAL

    @property
    def diff(self) -> float:
        return self.comparison - self.base


def figures_title(outcome: Outcome) -> str:
    return "Per step" if any(run.steps for run in outcome.runs) or not outcome.timed else "Whole capture, as one step"


def totals(outcome: Outcome) -> list[Figure]:
    return [*(_times(outcome.timed) if outcome.timed else ()), *_memory(outcome)]


def largest_bridge_rows(timed: Timed, most: int) -> list[Figure]:
    """With one more for all the others, so that they still sum to the step's change."""
    rows = sorted(timed.bridge, key=lambda row: -abs(row.diff))
    shown = [row for row in rows[:most] if abs(row.diff) > max(_WORTH_A_ROW * abs(rows[0].diff), 1)]
    shown, rest = (rows, []) if len(rows) == len(shown) + 1 else (shown, rows[len(shown) :])
    figures = [
        Figure(
            short_name(bridge_name(row), 44), "ms", row.times[0] / MS, row.times[1] / MS, tone=bridge_tone(row, timed)
        )
        for row in shown
    ]
    others = (sum(row.times[side] for row in rest) / MS for side in (0, 1))
    return figures + ([Figure(counted(len(rest), "smaller row"), "ms", next(others), next(others))] if rest else [])


def _times(timed: Timed) -> Iterator[Figure]:
    def figure(name: str, change: Change) -> Figure:
        judgement = "may be drift" if change.only_drift_doubts_it else change.direction.replace("same", "within noise")
        judgement = "not judged" if timed.verdict.verdict == "inconclusive" else judgement
        times = change.base / MS, change.comparison / MS, change.noise / MS
        return Figure(name, "ms", *times, judgement, _TONES.get(judgement, Tone.NEUTRAL))

    yield figure("Step", timed.measured.step)
    yield from (figure(f"{phase.name.capitalize()} step", one) for phase, one in timed.measured.phases.items() if one)
    yield figure("Device time", timed.measured.device)


def _memory(outcome: Outcome) -> Iterator[Figure]:
    base, comparison = (run.peak_memory for run in outcome.runs)
    if base and comparison:
        size, unit = (2**30, "GiB") if max(base, comparison) >= 2**30 else (2**20, "MiB")
        yield Figure("Peak memory", unit, base / size, comparison / size)
