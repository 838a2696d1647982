"""What was noticed while finding a trace's steps."""

from typing import Literal

from compare_backend.model.notice import Notice

StepSign = Literal["serving", "optimizer", "range", "loader", "module", "graph", "sequence"]


class StepsFound(Notice, frozen=True):
    steps: int
    sign: StepSign
    name: str  # of the range or module that repeats
    share_outside: float  # of device time


class StepsMerged(Notice, frozen=True):
    steps: int
