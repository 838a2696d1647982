"""The warnings given while finding a trace's steps and its warm-up. report/words/steps.py words them."""

from typing import Literal

from compare_backend.model.notice import Notice
from compare_backend.model.trace import Trace

StepSign = Literal["serving", "optimizer", "range", "loader", "module", "graph", "sequence", "block"]


class StepsFound(Notice, frozen=True):
    steps: int
    sign: StepSign
    name: str  # of the range or module that repeats
    share_outside: float  # of device time


class StepsMerged(Notice, frozen=True):
    """A run's steps were joined into one, since the other run has no steps like them."""

    steps: int


class SetAside(Notice, frozen=True):
    """Set-up and warm-up, which are in no step. Both fields have the base's figure and the comparison's."""

    steps: tuple[int, int]
    durations: tuple[int, int]


class ColdStart(Notice, frozen=True):
    sides: tuple[int, ...]  # none for a run that is looked at alone
    one_off: tuple[int, ...]  # nanoseconds, for each of those sides


class LoopsDiffer(Notice, frozen=True):
    """Both runs repeat what may be iterations, layers or chunks, but not equally often."""

    repeats: tuple[int, int]


class SetAsideWorkChanged(Notice, frozen=True):
    """The device computed for another time outside the steps that are judged, as in a prefill."""

    times: tuple[int, int]


class LookUnrelated(Notice, frozen=True):
    shared: float


def are_guessed(trace: Trace) -> bool:
    """Whether the steps were found from what repeats, for lack of markers."""
    return any(isinstance(one, StepsFound) and one.sign != "serving" for one in trace.capture.warnings)


def may_be_layers(trace: Trace) -> bool:
    """Whether the steps are repeats that show no sign of being whole iterations."""
    return any(isinstance(one, StepsFound) and one.sign == "block" for one in trace.capture.warnings)
