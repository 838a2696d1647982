"""The function with which each notice registers its sentence."""

from functools import singledispatch


@singledispatch
def say(value: object) -> str:
    """A clause without a capital or a full stop."""
    raise TypeError(f"no words for {type(value).__name__}")
