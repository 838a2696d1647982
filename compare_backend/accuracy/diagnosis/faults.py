"""The typed reasons for which a module is an origin. `report/words/faults.py` turns them into sentences."""

from compare_backend.accuracy.diagnosis.notices import SideName
from compare_backend.model.notice import Notice


class Place(Notice, frozen=True):
    """Which tensor is wrong. `owner` is the module whose code made it, and `module` the one that it is named after."""

    owner: str
    role: str  # a value of `TensorRole`
    module: str
    name: str  # the tensor's own
    operator: str = ""
    number: int = 0  # of the call


class Off(Notice, frozen=True):
    """How wrong a tensor is."""

    error: float | None  # relative; None if it has no size
    problem: str = ""  # then, what the check found
    row: str = ""  # the error is this row's alone
    beside_huge: bool = False  # the error is that of the elements that huge ones drown
    factor: float | None = None  # if it is the base's times this, and otherwise right


class Differs(Notice, frozen=True):
    """A tensor that is wrong, and by how much. The subclasses say how that was found."""

    place: Place
    off: Off


class Jump(Differs, frozen=True):
    """The tensor's error is far larger than the largest one that went into the module, which is `inherited`."""

    inherited: float
    inputs_known: bool = True
    by_statistics: bool = False


class LateJump(Differs, frozen=True):
    """The error jumps in a late call of generation, of which only a sketch (16 numbers) is stored."""


class WrongInIsolation(Differs, frozen=True):
    """The module is wrong even when it is given the base's own inputs."""


class Miscompiled(Differs, frozen=True):
    """The module's compiled code does not give what it gives eagerly."""


class BeyondFormat(Differs, frozen=True):
    """A quantised layer is worse than its format explains."""

    expected: float  # the relative error that its quantisation should cost


class WrongUpdates(Notice, frozen=True):
    """The optimizer moved some of the module's weights otherwise than in the base."""

    count: int
    worst: str  # a parameter
    error: float  # 0 if the gradients' error hides it
    explained: bool  # by a cause


class WrongAppliedGradients(Notice, frozen=True):
    """The gradients agree after the backward pass, but no longer when the optimizer is given them."""

    off: Off


# What is known to differ about the module, besides its code.


class WeightDiffers(Notice, frozen=True):
    name: str
    off: Off


class InTrainingMode(Notice, frozen=True):
    side: SideName


class DrawsRandomNumbers(Notice, frozen=True):
    side: SideName


class SettingDiffers(Notice, frozen=True):
    """A setting of the optimizer differs."""

    name: str  # empty for the optimizer's class
    base: str
    comparison: str


class NotInOptimizer(Notice, frozen=True):
    """On this side, the optimizer was not given the parameter."""

    side: SideName


class Story(Notice, frozen=True):
    """All that is known about one origin."""

    fault: Notice
    causes: tuple[Notice, ...] = ()
    also: tuple[Notice, ...] = ()  # its further faults, in later phases
