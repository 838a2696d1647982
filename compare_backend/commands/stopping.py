"""Says when two commands have run often enough. Each round gives one sample a side, since a process has its own speed.

Stopping at the first look that shows a change would add up the errors of all looks. So there is a fixed number of
looks, and they share the error rate that one comparison is allowed.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.sides import Both
from compare_backend.statistics.estimate import estimate
from compare_backend.statistics.thresholds import ERROR_RATE, PAIR_SCATTER

LOOKS = (3, 4, 5, 6, 8, 10, 13, 17, 23, 32)  # after these rounds
SMALLEST_CHANGE = 0.05  # of the step; rounds go on until a change of this size is shown or ruled out
_MISS_RATE = 0.01  # for each look that rules such a change out


def can_tell(step_ns: Both[list[list[int]]], took_turns: bool, floor: float, smallest: float = SMALLEST_CHANGE) -> bool:
    """`step_ns` holds each side's steps, round by round. `floor` and `smallest` are shares of the base's step."""
    if len(step_ns[0]) not in LOOKS:
        return False
    base, comparison = ([np.array(steps, float) for steps in side] for side in step_ns)
    step = np.mean([steps.mean() for steps in base])
    changed, same = (
        estimate(base, comparison, floor * step, error_rate=rate, paired=took_turns, drift=PAIR_SCATTER)
        for rate in (ERROR_RATE / len(LOOKS), _MISS_RATE)
    )
    if changed.answer() in ("slower", "faster"):
        return True
    return same.answer() == "same" and max(-same.low[0], same.high[0]) < max(floor, smallest) * step
