"""Makes text from an input file safe and short enough to show."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line, with anything that a terminal would act on spelt out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_middle(path: str, limit: int = 1000) -> str:
    """Shorten a path of nested calls to its two ends. Whole paths take room by the square of their depth."""
    return path if len(path) <= limit else f"{path[: limit // 4]} ... {path[limit // 4 + 5 - limit :]}"
