"""How long work reports its progress, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a task's label and the share of it that is done, from 0 to 1."""


def unwatched(label: str, share: float) -> None:
    """The `Progress` that shows nothing."""
