"""What was noticed while finding a trace's steps."""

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
    steps: int


class SetAside(Notice, frozen=True):
    """Set-up and warm-up, which are in no step. Both fields have the base's figure and the comparison's."""

    steps: tuple[int, int]
    durations: tuple[int, int]


class ColdStart(Notice, frozen=True):
    sides: tuple[int, ...]
    one_off: tuple[int, ...]  # nanoseconds, for each of those sides


def are_guessed(trace: Trace) -> bool:
    """Whether the steps were found from what repeats, for lack of markers."""
    return any(isinstance(one, StepsFound) and one.sign != "serving" for one in trace.capture.warnings)
