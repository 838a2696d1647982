"""The TrainingCurves sheet: both runs' loss and other curves, with a row for each training step."""

from __future__ import annotations

import numpy as np

from compare_backend.accuracy.training.report import NON_FINITE, TrainingReport
from compare_backend.model.sheet import Column, ColumnSide, Format, Sheet, Tone
from compare_backend.report.words import say

NAME = "TrainingCurves"
NON_FINITE_COLUMN = NON_FINITE.capitalize()


def training_curves(training: TrainingReport) -> Sheet:
    steps = max(len(values) for curves in training.curves for values in curves.values())
    remarks, tones = [""] * steps, np.zeros(steps, np.int8)
    if departure := training.departure:
        remarks[departure.step], tones[departure.step] = f"The runs part: {say(departure)}", Tone.ALARM
    elif training.unfit and training.judged < steps:
        remarks[training.judged], tones[training.judged] = f"Not judged: {say(training.unfit)}", Tone.CAUTION
    columns = [
        Column(
            label,
            Format.COUNT if label == NON_FINITE_COLUMN else Format.SCIENTIFIC,
            np.pad(values, (0, steps - len(values)), constant_values=np.nan),
            side,
        )
        for side, curves in zip(ColumnSide, training.curves, strict=True)
        for label, values in curves.items()
    ]
    note = "A blank is a number that is not finite, or a norm in a profiled step, where none is measured."
    return Sheet(
        NAME,
        [
            Column("Step", Format.COUNT, np.arange(steps), tones=tones),
            *columns,
            Column("Remark", Format.TEXT, remarks, tones=tones),
        ],
        note,
    )
