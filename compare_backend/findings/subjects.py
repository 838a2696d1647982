"""The subjects of findings that have no single name in the trace.

Most findings are about one module, operator or kernel, and their subject is simply its name. The values here stand for
everything else, and `report/words/` gives each a name.
"""

from typing import Literal

from compare_backend.model.notice import Notice
from compare_backend.model.shapes import Dims
from compare_backend.profiles.profile import IdleCause

# A change on the host that has no one place: calls that differ all over, or pauses that hit any call.
Spread = Literal["calls", "pauses"]


class Swap(Notice, frozen=True):
    """Operators or kernels that took the place of others."""

    noun: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    either_way: bool = False  # without saying which side has which


class AllCopies(Notice, frozen=True):
    """All copies to, from and on the device, taken together."""


class Workload(Notice, frozen=True):
    """One operator on one shape or several, under each name that the runs have for it."""

    operators: tuple[str, ...]
    shapes: int
    kind: int  # with the next two, of its only shape
    size: Dims
    inputs: Dims


class IdlePlace(Notice, frozen=True):
    """Time in which the device waits for the host, named for what the host was doing and where."""

    cause: IdleCause
    place: str = ""  # a module, a range, a Python function or an operator
    before: str = ""  # where there is no place, the call that the device waited for
    spread: Spread | None = None


class UnplacedWork(Notice, frozen=True):
    """Kernels of a compiled or replayed run that could not be placed in any module."""


class WholeDevice(Notice, frozen=True):
    """All kernels together, when they slowed down by about the same factor."""
