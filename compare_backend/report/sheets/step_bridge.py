"""The StepBridge sheet: the parts of the mean step, whose changes lead from the base's step to the comparison's."""

from __future__ import annotations

import numpy as np

from compare_backend.beans.figures import MS, per_side
from compare_backend.findings.bridge import BridgeRow, ProfilerOverhead
from compare_backend.findings.outcome import Outcome, Timed
from compare_backend.model.sheet import Column, Format, Sheet, Tone
from compare_backend.report.words.findings import bridge_name

NAME = "StepBridge"
_NOTE = "The mean step. Every instant is in exactly one row, so Step(ms) ends at the comparison's step."


def bridge_tone(row: BridgeRow, timed: Timed) -> Tone:
    """Colour a row if it is a finding, or if it moved with a confirmed total and by more than that total's noise."""
    total = timed.measured.profiled or timed.measured.step
    if row.part == "compute" and not total.is_shown:
        total = timed.measured.device
    carries = total.is_shown and abs(row.diff) > total.noise and row.diff * total.diff > 0
    if not timed.is_judged or isinstance(row.subject, ProfilerOverhead) or not (row.believed or carries):
        return Tone.NEUTRAL
    return Tone.WORSE if row.diff > 0 else Tone.BETTER


def step_bridge(timed: Timed) -> Sheet:
    rows = timed.bridge
    times = np.array([row.times for row in rows]).reshape(-1, 2) / MS
    diffs = times[:, 1] - times[:, 0]
    columns = [
        Column("Name", Format.NAME, [bridge_name(row) for row in rows]),
        Column("Part", Format.TEXT, [row.part for row in rows]),
        *per_side(lambda side: [("Duration(ms)", Format.MILLISECONDS, times[:, side])]),
        Column("Diff(ms)", Format.MILLISECONDS, diffs, tones=[bridge_tone(row, timed) for row in rows]),
        Column("Step(ms)", Format.MILLISECONDS, timed.measured.step.base / MS + np.cumsum(diffs)),
    ]
    return Sheet(NAME, columns, _NOTE)


def with_bridge_of(job: Outcome) -> list[Sheet]:
    """Replace the StepBridge of a job's detailed rank with the job's, which also says whom that rank waited for."""
    return [step_bridge(job.timed) if sheet.name == NAME and job.timed else sheet for sheet in job.sheets]
