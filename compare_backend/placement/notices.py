"""The warnings and refusals that arise while work is given modules. `report/words/placement.py` words them.

Shares are from 0 to 1.
"""

from typing import Literal

from compare_backend.model.notice import Notice

Hiding = Literal["replay", "compiled", "unrecorded"]


class Borrowed(Notice, frozen=True):
    """A run took its modules from a source."""

    why: Hiding
    hidden: float  # the share of device time whose module the trace does not show
    placed: float  # the share of the hidden time that got a module
    source: str


class LayersInferred(Notice, frozen=True):
    """A run's layers were found from the kernels that repeat."""

    count: int
    share: float  # of device time


class LayerCountsDiffer(Notice, frozen=True):
    """The runs have different numbers of inferred layers, and nothing shows which ones came or went."""

    counts: tuple[int, int]


class UnfitSource(Notice, frozen=True):
    """A source does not fit a run. The notices below are the possible causes."""

    source: str
    own: str
    cause: Notice


class SourceWithoutModules(Notice, frozen=True):
    """The source does not show its own modules."""


class OtherKernels(Notice, frozen=True):
    """Too little of the kernels' time has a partner in the source."""

    paired: float


class OtherDepth(Notice, frozen=True):
    """The source has another number of layers."""

    source: int
    own: int


class OtherShapes(Notice, frozen=True):
    """The source calls the same operators with other shapes."""


class OtherDurations(Notice, frozen=True):
    """The same kernels take much more or less time in the source, as they do with another batch size."""

    times: float  # the run's kernels over the source's


class NoGraphFits(Notice, frozen=True):
    """The source only captured graphs, and none of them is the one that the run replays."""


class SourceUnused(Notice, frozen=True):
    """The user gave a source, but no run needs one."""
