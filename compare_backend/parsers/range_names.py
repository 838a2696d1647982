"""What the name of a range says: that it is an iteration, a part of the model, or a framework's own label."""

import re

_STEP_WORD = r"(?<![a-z])(?<!micro[ _-])(?<!grad[ _-])(?:iter(?:ation)?|(?:train|time)?step|(?:mini)?batch)"
_COUNTED = re.compile(rf"{_STEP_WORD}(?:[ _]?(?:idx|id|num))?[ _:=#/(\[-]{{0,3}}(\d{{1,15}})", re.IGNORECASE)
_UNCOUNTED = re.compile(rf"(?:[a-z]+[ _])?{_STEP_WORD}", re.IGNORECASE)


def iteration_family(name: str) -> str:
    """What the ranges of one loop have in common, as `iteration #`; empty if the name does not say iteration."""
    return re.sub(r"\d+", "#", name) if _COUNTED.search(name) or _UNCOUNTED.fullmatch(name) else ""


def iteration_number(name: str) -> int:
    found = _COUNTED.search(name)
    return int(found[1]) if found else -1


def waits_for_device(name: str) -> bool:
    return "Synchronize" in name
