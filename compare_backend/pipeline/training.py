"""Finds two runs' training curves, has them judged, and puts the answer into the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.accuracy.training.report import CurvesOnOneSide, StoredSteps, TensorsOfOtherSteps, TrainingReport
from compare_backend.findings.outcome import Outcome
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both
from compare_backend.pipeline.sides import SideFiles

_IGNORED_AS = "training"  # for --ignore


class RecordedTraining(Frozen):
    report: TrainingReport | None = None
    stored: Both[StoredSteps | None] = (None, None)
    warnings: list[Notice] = field(default_factory=list)


def read_training(sides: Sequence[SideFiles], options: AccuracyOptions) -> RecordedTraining:
    runs = [side.run for side in sides]
    base, comparison = runs[0].curves, runs[-1].curves
    if len(sides) == 1 or not (base or comparison or all(run.tensors for run in runs)):
        return RecordedTraining()
    from compare_backend.accuracy.training.curves import read_curves, read_stored_steps
    from compare_backend.accuracy.training.judge import judge_training

    stored = read_stored_steps(runs[0].tensors), read_stored_steps(runs[1].tensors)
    if options.ignores(_IGNORED_AS) or not (base or comparison):
        return RecordedTraining(None, stored)
    if not (base and comparison):
        is_saved = any(run.saved_rank is not None for run in runs)  # a saved profile is meant for timing alone
        return RecordedTraining(None, stored, [] if is_saved else [CurvesOnOneSide(int(base is None))])
    repeats = [read_curves(run.curves) for run in sides[0].repeats if run.curves]
    report = judge_training((read_curves(base), read_curves(comparison)), repeats, options.ignores)
    return RecordedTraining(report, stored, report.warnings)


def of_the_same_step(accuracy: AccuracyReport | None, training: RecordedTraining) -> AccuracyReport | None:
    """Marks the tensors as unfit if the runs stored different steps, which differ however healthy the runs are."""
    base, comparison = training.stored
    if accuracy and base and comparison and base.tensors != comparison.tensors:
        return replace(accuracy, failures=[], unfit=TensorsOfOtherSteps((base.tensors, comparison.tensors)))
    return accuracy


def with_training(outcome: Outcome, training: RecordedTraining) -> Outcome:
    base, comparison = training.stored
    return replace(
        outcome,
        training=training.report,
        stored_steps=comparison if base == comparison else comparison and base and StoredSteps(comparison.tensors),
        warnings=[*outcome.warnings, *training.warnings],
    )
