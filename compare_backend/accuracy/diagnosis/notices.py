"""What was noticed while finding where an error begins. `report/words/diagnosis.py` words these."""

from typing import Literal

from compare_backend.model.notice import Notice

SideName = Literal["base", "comparison"]


class DifferentInputs(Notice, frozen=True):
    """The runs were given different inputs, so their tensors cannot be expected to agree."""

    tensor: str


class DifferentDraws(Notice, frozen=True):
    """Both runs drew random numbers, but not the same ones."""

    module: str


class OrderUnknown(Notice, frozen=True):
    """A dump does not record the order of every call, so an error's origin may be missed."""

    folder: str


class ModesDiffer(Notice, frozen=True):
    """Some modules ran in training mode on one side only."""

    training: SideName
    count: int
    example: str


class HarmlessWeights(Notice, frozen=True):
    """Some weights differ, yet their modules' outputs agree."""

    count: int
    example: str


class OptimizerSettingsDiffer(Notice, frozen=True):
    """Optimizer settings that differ without changing the recorded update."""

    difference: Notice


class UpdateOnOneSide(Notice, frozen=True):
    side: SideName


class UpdatesOfOtherSteps(Notice, frozen=True):
    """The runs first moved their weights in different steps, so the stored updates are not compared."""

    base: int
    comparison: int


class ShardedDifferently(Notice, frozen=True):
    """This many weights or updates are not compared, since the runs shard them differently."""

    count: int


class ScalerOverflowed(Notice, frozen=True):
    """One side's GradScaler skipped the step because its gradients overflowed, so they are not compared."""

    side: SideName


class RoundingBuiltUp(Notice, frozen=True):
    """An error is far beyond the usual limit, although no module adds more than rounding."""

    tensor: str
    error: float
    isolated: bool


class RoundingOrFault(Notice, frozen=True):
    """An error in half precision is past its limit, but within what rounding can do."""

    tensor: str
    error: float


class RoutingFlipped(Notice, frozen=True):
    """Rounding flipped a near tie in these routers, so some tokens went to another expert. That is no fault."""

    routers: tuple[str, ...]


class IsolatedAgainstAnother(Notice, frozen=True):
    """The comparison's modules were run on the inputs of some other base, so its own errors are not used."""


class CompiledUnchecked(Notice, frozen=True):
    """One side's compiled code could not be checked against its eager code."""

    side: SideName
    why: str  # one of `step_facts.Unchecked`


class BaseMiscompiled(Notice, frozen=True):
    """In the base, this module gives another result when compiled than when run eagerly."""

    module: str


class TokenDiffers(Notice, frozen=True):
    """The first generated token that differs. `likeliest` holds each run's token id."""

    number: int  # from 1, among the generated ones
    total: int  # the base's
    likeliest: tuple[int, int] | None  # each side's id, unless the likeliest token is the same
    by_rounding: bool


class TokensAgree(Notice, frozen=True):
    total: int


class TokensPartLate(Notice, frozen=True):
    """A token differs too late to tell rounding from a fault, because only one run has a key-value cache."""

    number: int


class WeightBytes(Notice, frozen=True):
    """How many bytes each run's weights take, where some layers are quantised."""

    quantised_layers: int
    base: int
    comparison: int


class KeepPrecise(Notice, frozen=True):
    """The advice on which layers to keep in higher precision."""

    modules: tuple[str, ...]  # by falling effect
    share: float  # of all modules' effect
    among: int
    added_bytes: int
    kl: float | None  # predicted, once they are kept
