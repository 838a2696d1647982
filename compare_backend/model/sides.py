"""The two runs of a comparison: side 0 is the base, and side 1 the comparison."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Both = tuple[T, T]
SIDES = (0, 1)


def both(make: Callable[[int], T]) -> Both[T]:
    return make(0), make(1)
