"""What can be noticed while work is given modules. Shares are from 0 to 1."""

from typing import Literal

from compare_backend.model.notice import Notice

Hiding = Literal["replay", "compiled", "unrecorded"]


class Borrowed(Notice, frozen=True):
    why: Hiding
    hidden: float  # of device time
    placed: float  # of that
    source: str


class LayersInferred(Notice, frozen=True):
    count: int
    share: float  # of device time


class LayerCountsDiffer(Notice, frozen=True):
    """Which layers came or went cannot be told."""

    counts: tuple[int, int]


class CannotLend(Notice, frozen=True):
    source: str
    borrower: str
    cause: Notice


class NoModulesToLend(Notice, frozen=True):
    pass


class OtherKernels(Notice, frozen=True):
    paired: float


class OtherDepth(Notice, frozen=True):
    lender: int
    borrower: int


class OtherShapes(Notice, frozen=True):
    pass


class OtherDurations(Notice, frozen=True):
    times: float  # the borrower's kernels over the lender's


class NoGraphFits(Notice, frozen=True):
    pass


class SourceUnused(Notice, frozen=True):
    pass
