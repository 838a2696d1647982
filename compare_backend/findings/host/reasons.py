"""What a change on the host is about and why it happened, as values that `report/words/host.py` puts into words."""

from __future__ import annotations

from typing import Literal, NamedTuple

from compare_backend.model.notice import Notice
from compare_backend.profiles.profile import IdleCause

# What has no one place: calls that differ all over, or pauses that hit any call.
Spread = Literal["calls", "pauses"]


class IdlePlace(Notice, frozen=True):
    cause: IdleCause
    place: str = ""  # a module, a range, a Python function or an operator
    before: str = ""  # where there is no place, the call that the device waited for
    spread: Spread | None = None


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


class WorkDiffers(Notice, frozen=True):
    """The runs do other work, although no finding shows that it took another time."""

    totals: tuple[float, float]  # kernels a step; on a CPU, operators
    on_cpu: bool
    counts: tuple[CallCount, ...]
    source: str | None
