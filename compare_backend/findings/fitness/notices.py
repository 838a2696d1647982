"""The warnings about a comparison as a whole. report/words/comparability.py words them. Shares are from 0 to 1."""

from typing import Any, Literal

from compare_backend.model.notice import Notice


class OfSide(Notice, frozen=True):
    side: int
    notice: Notice


class OfRanks(Notice, frozen=True):
    """A notice that several ranks have. It carries the figures of the first of them."""

    ranks: tuple[int, ...]
    notice: Notice


class SavedRemark(Notice, frozen=True):
    """A warning that a saved profile stored as text."""

    text: str


class TimingUnfit(Notice, frozen=True):
    cause: Notice


class NoDeviceWork(Notice, frozen=True):
    sides: tuple[int, ...]


class UnrelatedModels(Notice, frozen=True):
    shared: float


class NoBatchInCommon(Notice, frozen=True):
    pass


class UnequalWork(Notice, frozen=True):
    kernels: tuple[int, int]
    per_call: float  # the change in device time, had both called each kernel equally often


class CpuIsDevice(Notice, frozen=True):
    pass


class OnlyOneHas(Notice, frozen=True):
    side: int
    what: Literal["trace", "tensors", "batches"]


class RunsDiffer(Notice, frozen=True):
    what: Literal["device", "rank", "world size"]
    values: tuple[Any, Any]


class OptionsDiffer(Notice, frozen=True):
    options: tuple[tuple[str, Any, Any], ...]


class StepCountsDiffer(Notice, frozen=True):
    steps: tuple[int, int]


class HiddenTime(Notice, frozen=True):
    why: Literal["queued", "graph_replay", "no_launch_recorded", "outside_operators"]
    share: float
    time: float


class Unpaired(Notice, frozen=True):
    what: Literal["modules", "operators"]
    shares: tuple[float, float]


class ComparedByKernel(Notice, frozen=True):
    pass


class ComparedByOperator(Notice, frozen=True):
    sides_without_modules: tuple[int, ...]


class ShapesDiffer(Notice, frozen=True):
    share: float


class NoSteps(Notice, frozen=True):
    pass


class UnevenSteps(Notice, frozen=True):
    side: int


class TooFewSteps(Notice, frozen=True):
    steps: int
    own_floor: float
    whole_floor: float


class RepeatGivenTwice(Notice, frozen=True):
    path: str


class RepeatDiffers(Notice, frozen=True):
    times: tuple[float, float]  # the least and the most device time in a recording's step


class TimeBetweenSteps(Notice, frozen=True):
    pauses: tuple[float, float]


class PhaseWithoutPartner(Notice, frozen=True):
    phase: str
    share: float


class MixOfBatches(Notice, frozen=True):
    own_mix: float  # the comparison's mean step as it ran
    base_mix: float  # the same, had it served the base's batches
    left_out: tuple[float, float]


class NotJoined(Notice, frozen=True):
    """Timing and accuracy cannot be set side by side."""

    modules_pair: bool


class IgnoredTime(Notice, frozen=True):
    diff: float


class UnusedFlag(Notice, frozen=True):
    flag: str
    needs: str


class RankUnreadable(Notice, frozen=True):
    cause: str


class RanksMissing(Notice, frozen=True):
    side: int
    ranks: tuple[int, ...]


class RankCountsDiffer(Notice, frozen=True):
    counts: tuple[int, int]


class SomeRanksCaptured(Notice, frozen=True):
    captured: int
    world_size: int
