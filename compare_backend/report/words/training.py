"""Puts the result of comparing training curves into words: clauses of the verdict, remarks and warnings."""

from __future__ import annotations

import math
from collections.abc import Iterator

from compare_backend.accuracy.percent import percent
from compare_backend.accuracy.training import report
from compare_backend.accuracy.training.report import NON_FINITE, Departure, TrainingReport
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sides import Both
from compare_backend.report.words.figures import SIDE_NAMES, counted, short_name
from compare_backend.report.words.saying import say


def training_faults(outcome: Outcome) -> Iterator[str]:
    """Yield the verdict's clause on a departure, or on why training cannot be judged.

    If stored tensors fail too, they lead the verdict, since they say more, and the departure becomes a remark.
    """
    training = outcome.training
    if training and training.departure and not outcome.tensors_fail:
        yield _parting(training, training.departure)
    elif training and training.unfit and outcome.verdict == "inconclusive" and not outcome.tensors.unfit:
        yield f"training cannot be judged: {say(training.unfit)}"


def training_agreement(outcome: Outcome) -> Iterator[str]:
    """Yield the verdict's clause that says over which steps training agrees, if it does."""
    training = outcome.training
    if training and not (training.departure or training.unfit):
        envelope = f", within {counted(training.repeats, 'repeat')} of the base" if training.repeats else ""
        yield f"training agrees over {_first_steps(training.judged)}{envelope}"


def steps_covered(outcome: Outcome) -> str:
    """Return the words that follow "the tensors pass" to say which step they are of, such as " in step 0"."""
    if (stored := outcome.stored_steps) is None:
        return ""
    return f" in step {stored.tensors}" + ("" if stored.update is None else f" (the update in step {stored.update})")


def training_remarks(outcome: Outcome) -> Iterator[str]:
    """Yield the lines under the verdict: what rounding would explain, and how to look closer."""
    training = outcome.training
    if training and (departure := training.departure):
        if outcome.tensors_fail:
            yield _parting(training, departure)
            return
        if departure.limit is not None:
            explains = "the base's repeats explain" if training.repeats else "rounding explains"
            yield f"{explains} a difference of up to {percent(float(f'{departure.limit:.2g}'))} there"
        if not outcome.stored_steps or outcome.stored_steps.tensors != departure.step:
            step = departure.step if departure.shown_by is None else departure.shown_by
            yield f"to see that step's tensors, record both runs with tensors_at={step}"
    elif training and training.unfit and not outcome.tensors.unfit:
        if outcome.verdict != "inconclusive":
            yield f"training cannot be judged: {say(training.unfit)}"
        if training.judged and not isinstance(training.unfit, report.EndsApart):
            yield f"until then training agrees, over {_first_steps(training.judged)}"


def _parting(training: TrainingReport, departure: Departure) -> str:
    when = "from about" if departure.kind == "drift" else "at"
    rank = "" if training.rank is None else f" on rank {training.rank}"
    return f"training parts {when} step {departure.step:,}{rank}: {say(departure)}"


def _first_steps(count: int) -> str:
    return f"steps 0 to {count - 1:,}" if count > 1 else "step 0"


def _against(values: Both[float]) -> str:
    """Word the comparison's value against the base's, with enough digits to tell them apart."""
    digits = next((digits for digits in range(3, 9) if f"{values[0]:.{digits}g}" != f"{values[1]:.{digits}g}"), 3)
    return f"{values[1]:.{digits}g}, against {values[0]:.{digits}g} in the base"


@say.register
def _(departure: Departure) -> str:
    where = "" if departure.block is None else f" of {short_name(departure.block)}"
    if departure.kind == "non-finite":
        what = "gradient" if departure.quantity == NON_FINITE else departure.quantity.removesuffix(" norm")
        side = SIDE_NAMES[math.isinf(departure.values[1])]
        return f"the {what}{where} is NaN or infinite in the {side}{', and so is its input' * departure.in_input}"
    later = "" if departure.shown_by is None else f"by step {departure.shown_by:,} "
    return f"{later}the {departure.quantity}{where} is {_against(departure.values)}"


@say.register
def _(mismatch: report.Mismatch) -> str:
    step, subject = f"{mismatch.step:,}", short_name(mismatch.subject)
    return {
        "weights": f"the runs start from different weights (in {subject}); seed both, or load one checkpoint",
        "data": f"the runs were given different data from step {step} on (the model's argument {subject})",
        "random": f"the runs drew different random numbers from step {step} on; seed both, or turn dropout off",
        "skipped": f"only the {subject}'s GradScaler skipped step {step}, which puts it behind; lower its init_scale",
    }[mismatch.cause]


@say.register
def _(apart: report.EndsApart) -> str:
    return (
        f"the loss drifts from about step {apart.step:,} and ends at {_against(apart.values)}; "
        "repeats of the base (--base_repeats) would tell a fault from rounding"
    )


@say.register
def _(both: report.BothNonFinite) -> str:
    return f"both runs are NaN or infinite from step {both.step:,} on"


@say.register
def _(wide: report.HidesFaults) -> str:
    cause = "the base's repeats are" if wide.by_repeats else "rounding has taken the runs"
    return f"from step {wide.step:,} on, {cause} so far apart that only a large or lasting fault would show"


@say.register
def _(lengths: report.LengthsDiffer) -> str:
    base, comparison = lengths.steps
    return f"the base trained for {counted(base, 'step')} and the comparison for {comparison:,}; the rest is not judged"


@say.register
def _(_: report.OnlyLossCompared) -> str:
    return "the runs' parameters differ in number or sharding, so training is not judged by the whole model's norms"


@say.register
def _(lone: report.CurvesOnOneSide) -> str:
    return f"only the {SIDE_NAMES[lone.side]} has training curves, so later steps are not compared"


@say.register
def _(other: report.TensorsOfOtherSteps) -> str:
    base, comparison = other.steps
    return f"the base's are of step {base:,} and the comparison's of step {comparison:,}; use the same tensors_at"


@say.register
def _(drifted: report.WeightsDrifted) -> str:
    return (
        f"by step {drifted.step:,} weights differ by up to {percent(drifted.error)} ({short_name(drifted.weight)}), "
        "so only an error well beyond that shows in its tensors"
    )
