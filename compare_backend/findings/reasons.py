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
    """A difference between the runs that a user would name. Unlike other reasons, it words itself."""

    diff: float = 0  # the time that it adds to a step, where that is known

    def words(self) -> str:
        """Describe the cause in one clause, without a capital or a full stop."""
        raise NotImplementedError

    def brief(self) -> str:
        """Describe it among a finding's other reasons, where there is less room."""
        return self.words()


class Because(Notice, frozen=True):
    """Cites a cause that is stated under the verdict as a reason of one finding."""

    cause: Cause


# Which modules a finding covers


class ModuleGroup(Notice, frozen=True):
    """`count` of the `of` instances of class `name` that modules of class `parent` call."""

    name: str
    parent: str
    count: int
    of: int


class ModuleNames(Notice, frozen=True):
    """Many modules, named in a few groups."""

    groups: tuple[ModuleGroup | str, ...]


class Instances(Notice, frozen=True):
    """The finding covers `count` of the `of` instances of a class."""

    count: int
    of: int
    names: ModuleNames


class InModules(Notice, frozen=True):
    """The modules in which an operator's change lies."""

    count: int
    names: ModuleNames  # the largest change first


class CalledBy(Notice, frozen=True):
    """Names the parent of a module that has only the profiler's name, such as Linear_23."""

    parent: str


class Beside(Notice, frozen=True):
    """The modules next to which unplaced kernels run."""

    modules: ModuleNames


class Remainder(Notice, frozen=True):
    """Part of this module's work is left out, because a finding on an operator covers it."""


# What happened to a module


class OneSided(Notice, frozen=True):
    """Only this side has the module."""

    side: int


class NewClass(Notice, frozen=True):
    """The comparison has a module of another class in this place."""

    name: str


class Absorbs(Notice, frozen=True):
    """The module's time includes submodules that only one run calls. `gone` and `new` are their classes."""

    count: int
    gone: tuple[str, ...]
    new: tuple[str, ...]


class Fused(Notice, frozen=True):
    """One run does some of these submodules' work in their parent's kernels, so they count as its own in both."""

    count: int
    classes: tuple[str, ...]


class Recomputed(Notice, frozen=True):
    """Only this side runs the module again in the backward pass."""

    side: int


class Routed(Notice, frozen=True):
    """The finding covers siblings that are called by routing, such as the experts of a mixture."""


class WrongTensor(Notice, frozen=True):
    """A tensor fails its accuracy check."""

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
    """The operators or kernels that changed most within the finding."""

    changes: tuple[WorkChange, ...]


class Itself(Notice, frozen=True):
    """What happened to the operator or kernel that is itself the finding's subject."""

    change: WorkChange


class Replacements(Notice, frozen=True):
    """The operators or kernels that came and went in a swap."""

    noun: str
    added: tuple[WorkChange, ...]
    dropped: tuple[WorkChange, ...]


class TypicalCall(Notice, frozen=True):
    """One call of an operator on one shape, in one run. Zero and empty text stand for what is not known."""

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
    """The same call in both runs, so that its rate, types and kernel can be compared."""

    calls: tuple[TypicalCall, TypicalCall]
    named: bool = True  # False if it is the finding's subject


class CopiesWithoutOperators(Notice, frozen=True):
    """Copies are judged together, because a capture does not say which operator asked for them."""


# Collectives and ranks


class IncludesWaiting(Notice, frozen=True):
    """A collective's time includes waiting for other ranks."""


class UnevenAcrossRanks(Notice, frozen=True):
    """Every rank has this finding, but it is largest on rank `most_on` and only `least` on another."""

    most_on: int
    least: float


# What the host did while the device waited


class CallCount(NamedTuple):
    """How often a step makes one call in each run."""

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
    """Launching the changed work also changes the device's idle time, by `cost`."""

    cost: float
