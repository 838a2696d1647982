"""The warnings about a comparison as a whole. report/words/comparability.py words them. Shares are from 0 to 1."""

from typing import Any, Literal

from compare_backend.model.notice import Notice


class OfSide(Notice, frozen=True):
    """A notice that concerns only the base (0) or the comparison (1)."""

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
    """Timing cannot be judged at all, for this cause."""

    cause: Notice


class NoDeviceWork(Notice, frozen=True):
    sides: tuple[int, ...]


class UnrelatedModels(Notice, frozen=True):
    """Only this share of the two runs' modules, shapes or calls agree."""

    shared: float


class NoBatchInCommon(Notice, frozen=True):
    """Two serving runs have no batch of the same phase, size and context length."""


class UnequalWork(Notice, frozen=True):
    """The captures have no whole steps, and hold different numbers of kernels."""

    kernels: tuple[int, int]
    per_call: float  # the change in device time, had both called each kernel equally often


class CpuIsDevice(Notice, frozen=True):
    """Neither run has device work, so the operators' time on the CPU stands in for it."""


class OnlyOneHas(Notice, frozen=True):
    side: int
    what: Literal["trace", "tensors", "batches"]


class RunsDiffer(Notice, frozen=True):
    what: Literal["device", "rank", "world size"]
    values: tuple[Any, Any]


class OptionsDiffer(Notice, frozen=True):
    """The profiler's options that differ, each with its name and both values."""

    options: tuple[tuple[str, Any, Any], ...]


class StepCountsDiffer(Notice, frozen=True):
    steps: tuple[int, int]


class HiddenTime(Notice, frozen=True):
    """This share of device time, which is `time` nanoseconds, cannot be tied to a step, a module or an operator."""

    why: Literal["queued", "graph_replay", "no_launch_recorded", "outside_operators"]
    share: float
    time: float


class Unpaired(Notice, frozen=True):
    """These shares of each run's compute time are in modules or operators that have no partner in the other."""

    what: Literal["modules", "operators"]
    shares: tuple[float, float]


class ComparedByKernel(Notice, frozen=True):
    """Too much time has no operator, so findings name kernels."""


class ComparedByOperator(Notice, frozen=True):
    """A run has no modules, so findings name operators."""

    sides_without_modules: tuple[int, ...]


class ShapesDiffer(Notice, frozen=True):
    """Input shapes differ for this share of the operators' time."""

    share: float


class NoSteps(Notice, frozen=True):
    """No steps were found, so each capture is judged as one."""


class UnevenSteps(Notice, frozen=True):
    """One side's steps differ so widely in compute time that a change could hide among them."""

    side: int


class TooFewSteps(Notice, frozen=True):
    """The noise is unknown, so a change counts if it passes two fixed shares: of the part's time, and of the step's."""

    steps: int
    own_floor: float
    whole_floor: float


class RepeatGivenTwice(Notice, frozen=True):
    path: str


class RepeatDiffers(Notice, frozen=True):
    times: tuple[float, float]  # the least and the most device time in a recording's step


class TimeBetweenSteps(Notice, frozen=True):
    """Each run's mean pause between steps, in nanoseconds. It is in no step, and is not judged."""

    pauses: tuple[float, float]


class PhaseWithoutPartner(Notice, frozen=True):
    """A serving phase, such as prefill, takes this share of the time and has no batch in both runs."""

    phase: str
    share: float


class MixOfBatches(Notice, frozen=True):
    """Two serving runs had different batches. `left_out` is each one's share of time in those that the other lacks."""

    own_mix: float  # the comparison's mean step as it ran
    base_mix: float  # the same, had it served the base's batches
    left_out: tuple[float, float]


class NotJoined(Notice, frozen=True):
    """Timing and accuracy cannot be set side by side."""

    modules_pair: bool  # the traces' modules do pair with each other, and only their names are missing


class IgnoredTime(Notice, frozen=True):
    """The modules that the user ignores change the step by this many nanoseconds."""

    diff: float


class UnusedFlag(Notice, frozen=True):
    """A flag has no effect without another."""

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
    """Only some of the job's ranks were recorded."""

    captured: int
    world_size: int
