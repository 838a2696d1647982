"""What is wrong with a module in which an error begins. `report/words/faults.py` words these."""

from compare_backend.accuracy.diagnosis.notices import SideName
from compare_backend.model.notice import Notice


class Place(Notice, frozen=True):
    """A tensor, as seen from the module that answers for it."""

    owner: str
    role: str  # a value of `Role`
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
    place: Place
    off: Off


class Jump(Differs, frozen=True):
    """The error is far larger than any that the module had to hand."""

    inherited: float
    inputs_known: bool = True
    by_statistics: bool = False


class LateJump(Differs, frozen=True):
    """In a call of which only a sketch is stored."""


class WrongInIsolation(Differs, frozen=True):
    pass


class Miscompiled(Differs, frozen=True):
    pass


class BeyondFormat(Differs, frozen=True):
    expected: float  # the relative error that its quantisation should cost


class WrongUpdates(Notice, frozen=True):
    count: int
    worst: str  # a parameter
    error: float  # 0 if the gradients' error hides it
    explained: bool  # by a cause


class WrongAppliedGradients(Notice, frozen=True):
    """Backward's gradients agree, and those that the optimizer is given do not."""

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
    name: str  # empty for the optimizer's class
    base: str
    comparison: str


class NotInOptimizer(Notice, frozen=True):
    side: SideName


class Story(Notice, frozen=True):
    """All that is known about one origin."""

    fault: Notice
    causes: tuple[Notice, ...] = ()
    also: tuple[Notice, ...] = ()  # its further faults, in later phases
