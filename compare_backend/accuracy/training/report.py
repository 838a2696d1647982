"""The result of comparing two runs' training curves, `TrainingReport`, and the notices that it may hold."""

from __future__ import annotations

from typing import Literal

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both

LOSS, GRADIENT_NORM, UPDATE_NORM = "loss", "gradient norm", "update norm"
LEARNING_RATE, NON_FINITE = "learning rate", "non-finite gradients"


class Departure(Notice, frozen=True):
    """The first step at which the runs are further apart than rounding explains."""

    step: int
    quantity: str  # one of the names above, or another of the optimizer's settings
    block: str | None  # None for the whole model
    values: Both[float]  # infinity stands for NaN too
    kind: Literal["setting", "non-finite", "jump", "drift"]
    limit: float | None = None  # the relative difference that rounding, or the base's repeats, would explain
    shown_by: int | None = None  # a drift begins at `step`, and its values are those around this later step
    in_input: bool = False  # the model was given a number that is not finite


class Mismatch(Notice, frozen=True):
    """From this step on the runs would differ without any fault."""

    cause: Literal["weights", "data", "random", "skipped"]
    step: int
    subject: str = ""  # the block or the argument that shows it, or the side that skipped the step


class EndsApart(Notice, frozen=True):
    """The losses end up apart, but so gradually that only repeats of the base could rule rounding out."""

    step: int
    values: Both[float]


class BothNonFinite(Notice, frozen=True):
    """Both runs are NaN or infinite from this step on."""

    step: int


class HidesFaults(Notice, frozen=True):
    """From this step on the runs are so far apart that a fault would have to be large to show."""

    step: int
    by_repeats: bool


class LengthsDiffer(Notice, frozen=True):
    """The runs trained for different numbers of steps, and only the shared ones are judged."""

    steps: Both[int]


class OnlyLossCompared(Notice, frozen=True):
    """The runs' parameters do not correspond, so their norms do not either."""


class CurvesOnOneSide(Notice, frozen=True):
    side: int


class WeightsDrifted(Notice, frozen=True):
    """The stored step is a later one, whose weights already differ by up to this relative error."""

    step: int
    weight: str
    error: float


class TensorsOfOtherSteps(Notice, frozen=True):
    """The two runs stored the tensors of different steps, which cannot be compared."""

    steps: Both[int]


class StoredSteps(Frozen):
    """Which steps a run folder's tensors are of."""

    tensors: int
    update: int | None = None  # a later step's, if that one moved no weight


class TrainingReport(Frozen):
    steps: int  # both runs have steps 0 to `steps - 1`
    judged: int  # how many of those, from the start, could be held against each other
    departure: Departure | None
    unfit: Notice | None  # why the runs can neither pass nor fail
    warnings: list[Notice]
    curves: Both[dict[str, np.ndarray]]  # by label, such as "Loss"; NaN where there is no finite number
    repeats: int = 0
    rank: int | None = None  # in a job, the rank that this is about

    @property
    def differs_by_chance(self) -> bool:
        """Whether only a seed or a GradScaler keeps the runs from being judged, which has no bearing on their speed."""
        return isinstance(self.unfit, Mismatch) and self.unfit.cause != "data"
