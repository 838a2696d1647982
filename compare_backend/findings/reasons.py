"""The reasons that a finding can give for its change.

Each reason is a small value, which `report/words/` turns into one clause under the finding. Times are nanoseconds in
the mean step. A `side` is 0 for the base and 1 for the comparison.
"""

from typing import Literal, NamedTuple

from compare_backend.model.notice import Notice
from compare_backend.model.shapes import Dims
from compare_backend.profiles.profile import IdleCause

How = Literal["adds", "drops", "more_calls", "fewer_calls", "other_shapes", "other_kernel", "slower", "faster"]


# Causes: differences between the runs that have a name. `explain/causes/` finds them.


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


# Which modules a finding covers


class ModuleGroup(Notice, frozen=True):
    """Instances of one class that are called by modules of another."""

    name: str
    parent: str
    count: int
    of: int


class ModuleNames(Notice, frozen=True):
    groups: tuple[ModuleGroup | str, ...]


class Instances(Notice, frozen=True):
    count: int
    of: int
    names: ModuleNames


class InModules(Notice, frozen=True):
    count: int
    names: ModuleNames  # the largest change first


class CalledBy(Notice, frozen=True):
    """Places a module that has only the profiler's name, such as Linear_23."""

    parent: str


class Beside(Notice, frozen=True):
    modules: ModuleNames


class Remainder(Notice, frozen=True):
    """Some of the module's work is in a finding by cause."""


# What happened to a module


class OneSided(Notice, frozen=True):
    side: int


class NewClass(Notice, frozen=True):
    name: str


class Absorbs(Notice, frozen=True):
    """Submodules that only one run calls count as their parent's own."""

    count: int
    gone: tuple[str, ...]
    new: tuple[str, ...]


class Fused(Notice, frozen=True):
    """One run does some of these submodules' work in their parent's kernels, so they count as its own in both."""

    count: int
    classes: tuple[str, ...]


class Recomputed(Notice, frozen=True):
    side: int


class Routed(Notice, frozen=True):
    pass


class WrongTensor(Notice, frozen=True):
    reason: str  # as in AccuracyCompare
    name: str = ""


# Which operators, kernels and calls changed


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


class CopiesWithoutOperators(Notice, frozen=True):
    pass


# Collectives and ranks


class IncludesWaiting(Notice, frozen=True):
    pass


class UnevenAcrossRanks(Notice, frozen=True):
    most_on: int
    least: float


# What the host did while the device waited


class CallCount(NamedTuple):
    name: str
    base: float  # calls a step
    comparison: float


class HostDelay(Notice, frozen=True):
    """What the host did while the device waited. Empty text is for what the trace does not show."""

    side: int  # the run that waits
    cause: IdleCause
    steps: int  # how many of that run's steps show it
    of: int
    on_cpu: bool
    host_times: tuple[float, float]  # nanoseconds a step
    caller: str = ""  # a Python frame or a range
    outer: str = ""  # what calls a caller whose number of calls changed
    call: str = ""  # the operator, runtime call or inner frame that takes most of the time
    after_sync: str = ""  # the operator whose synchronisation had emptied the device's queue
    counts: tuple[CallCount, ...] = ()
    is_new: bool = False  # the other run never calls the caller
    lacks_frames: bool = False  # the trace has no Python frames, which would name it


class StrayPauses(Notice, frozen=True):
    """The host stands still now and then, in another call each time, and the trace does not say why."""

    side: int
    steps: int
    of: int
    places: int


class OtherCalls(Notice, frozen=True):
    """The host's calls differ in many places at once."""

    totals: tuple[float, float]  # calls a step
    counts: tuple[CallCount, ...]


class LaunchingItCosts(Notice, frozen=True):
    """What the host's launching of changed work adds to the idle time."""

    cost: float
