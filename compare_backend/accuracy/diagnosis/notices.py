"""What was noticed while finding where an error begins. `report/words/diagnosis.py` words these."""

from typing import Literal

from compare_backend.model.notice import Notice

SideName = Literal["base", "comparison"]


class DifferentInputs(Notice, frozen=True):
    tensor: str


class DifferentDraws(Notice, frozen=True):
    """Both runs drew random numbers, but not the same ones."""

    module: str


class OrderUnknown(Notice, frozen=True):
    folder: str


class ModesDiffer(Notice, frozen=True):
    training: SideName
    count: int
    example: str


class HarmlessWeights(Notice, frozen=True):
    """They differ, yet their modules' outputs agree."""

    count: int
    example: str


class OptimizerSettingsDiffer(Notice, frozen=True):
    """Optimizer settings that differ without changing the recorded update."""

    difference: Notice


class UpdateOnOneSide(Notice, frozen=True):
    side: SideName


class UpdatesOfOtherSteps(Notice, frozen=True):
    """Each run's first step that moved the weights."""

    base: int
    comparison: int


class ShardedDifferently(Notice, frozen=True):
    count: int


class ScalerOverflowed(Notice, frozen=True):
    side: SideName


class RoundingBuiltUp(Notice, frozen=True):
    """Far beyond the usual limit, with no module adding more than rounding."""

    tensor: str
    error: float
    isolated: bool


class RoundingOrFault(Notice, frozen=True):
    """An error in half precision is past its limit, but within what rounding can do."""

    tensor: str
    error: float


class RoutingFlipped(Notice, frozen=True):
    routers: tuple[str, ...]


class IsolatedAgainstAnother(Notice, frozen=True):
    pass


class CompiledUnchecked(Notice, frozen=True):
    side: SideName
    why: str  # one of `step_facts.Unchecked`


class BaseMiscompiled(Notice, frozen=True):
    module: str


class TokenDiffers(Notice, frozen=True):
    number: int  # from 1, among the generated ones
    total: int  # the base's
    likeliest: tuple[int, int] | None  # each side's id, unless the likeliest token is the same
    by_rounding: bool


class TokensAgree(Notice, frozen=True):
    total: int


class TokensPartLate(Notice, frozen=True):
    """With a cache on one side only, later calls leave nothing by which to tell rounding from a fault."""

    number: int


class WeightBytes(Notice, frozen=True):
    quantised_layers: int
    base: int
    comparison: int


class KeepPrecise(Notice, frozen=True):
    modules: tuple[str, ...]  # by falling effect
    share: float  # of all modules' effect
    among: int
    added_bytes: int
    kl: float | None  # predicted, once they are kept
