"""The subjects and reasons of findings, as values. Times are nanoseconds a step."""

from typing import Literal

from compare_backend.model.notice import Notice
from compare_backend.model.problems import WorkKind
from compare_backend.model.shapes import Dims

How = Literal["adds", "drops", "more_calls", "fewer_calls", "other_shapes", "other_kernel", "slower", "faster"]


class Cause(Notice, frozen=True, kw_only=True):
    """A difference between the runs that has a name."""

    diff: float = 0  # the time that it adds to a step, where that is known

    def words(self) -> str:
        """A clause without a capital or a full stop."""
        raise NotImplementedError

    def brief(self) -> str:
        """The same among a finding's reasons, where there is less room."""
        return self.words()


class Because(Notice, frozen=True):
    """A cause of the whole run, as the reason of one finding."""

    cause: Cause


class ModuleGroup(Notice, frozen=True):
    """Instances of one class that are called by modules of another."""

    name: str
    parent: str
    count: int
    of: int


class CalledBy(Notice, frozen=True):
    """Places a module that has only the profiler's name, such as Linear_23."""

    parent: str


class ModuleNames(Notice, frozen=True):
    groups: tuple[ModuleGroup | str, ...]


class Swap(Notice, frozen=True):
    """Operators or kernels that took the place of others."""

    noun: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    either_way: bool = False  # without saying which side has which


class AllCopies(Notice, frozen=True):
    pass


class WorkChange(Notice, frozen=True):
    """What happened to one operator or kernel."""

    name: str
    how: How
    diff: float
    calls: tuple[float, float] = (0, 0)


class ByOperators(Notice, frozen=True):
    changes: tuple[WorkChange, ...]


class Itself(Notice, frozen=True):
    """The finding's subject is the work that changed."""

    change: WorkChange


class Replacements(Notice, frozen=True):
    noun: str
    added: tuple[WorkChange, ...]
    dropped: tuple[WorkChange, ...]


class Instances(Notice, frozen=True):
    count: int
    of: int
    names: ModuleNames


class OneSided(Notice, frozen=True):
    side: int


class NewClass(Notice, frozen=True):
    name: str


class Absorbs(Notice, frozen=True):
    """Submodules that only one run calls count as their parent's own."""

    count: int
    gone: tuple[str, ...]
    new: tuple[str, ...]


class Recomputed(Notice, frozen=True):
    side: int


class Routed(Notice, frozen=True):
    pass


class WrongTensor(Notice, frozen=True):
    reason: str  # as in AccuracyCompare
    name: str = ""


class IncludesWaiting(Notice, frozen=True):
    pass


class CopiesWithoutOperators(Notice, frozen=True):
    pass


class UnevenAcrossRanks(Notice, frozen=True):
    most_on: int
    least: float


class Workload(Notice, frozen=True):
    """One operator, under each name that the runs have for it, on one shape or several."""

    operators: tuple[str, ...]
    shapes: int
    kind: int  # with the next two, of its only shape
    size: Dims
    inputs: Dims


class InModules(Notice, frozen=True):
    count: int
    names: ModuleNames  # the largest change first


class Remainder(Notice, frozen=True):
    """Some of the module's work is in a finding by cause."""


class TypicalCall(Notice, frozen=True):
    """One call of a workload, on one side. Zero and empty stand for what is not known."""

    operator: str
    kind: int
    size: Dims
    inputs: Dims
    dtype: str
    layouts: tuple[str, ...]
    is_kernel: bool
    kernel: str
    flops: float
    bytes: float
    time: float


class CallChange(Notice, frozen=True):
    calls: tuple[TypicalCall, TypicalCall]
    named: bool = True  # False if it is the finding's subject


class AgainstTheTrend(Notice, frozen=True):
    """Ratios of the comparison's time to the base's."""

    trend: float
    outliers: tuple[tuple[Workload, float], ...]


class ByKindOfWork(Notice, frozen=True):
    times: tuple[tuple[WorkKind, float, float], ...]
