"""Defines `say`. It has a file of its own so that the files which register sentences with it can import it."""

from functools import singledispatch


@singledispatch
def say(value: object) -> str:
    """Put a notice, a reason or a subject into words, as a clause without a capital or a full stop."""
    raise TypeError(f"no words for {type(value).__name__}")
