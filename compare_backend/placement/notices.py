"""What can be noticed while work is given modules. Shares are from 0 to 1."""

from typing import Literal

from compare_backend.model.notice import Notice

Hiding = Literal["replay", "compiled", "unrecorded"]


class Borrowed(Notice, frozen=True):
    """A run took its modules from a source."""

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


class UnfitSource(Notice, frozen=True):
    """A source does not fit a run. The notices below are the possible causes."""

    source: str
    own: str
    cause: Notice


class SourceWithoutModules(Notice, frozen=True):
    pass


class OtherKernels(Notice, frozen=True):
    paired: float


class OtherDepth(Notice, frozen=True):
    source: int
    own: int


class OtherShapes(Notice, frozen=True):
    pass


class OtherDurations(Notice, frozen=True):
    times: float  # the run's kernels over the source's


class NoGraphFits(Notice, frozen=True):
    pass


class SourceUnused(Notice, frozen=True):
    pass
