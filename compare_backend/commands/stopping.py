"""Decides when two commands have run often enough.

Each round gives one sample for each side, since every process has a speed of its own. The rounds end only on an
answer that the verdict will give too. Each look at the samples is another chance of a wrong answer, so looks grow
rarer. `benchmarks/commands.py stopping` measures the errors of all looks together.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.sides import Both
from compare_backend.statistics.estimate import estimate
from compare_backend.statistics.thresholds import ERROR_RATE_OF_SAME, LEAST_DRIFT, SAME_IN_TURNS
from compare_backend.statistics.totals import change_in_turns

LOOKS = (2, 3, 4, 5, 6, 8, 10, 13, 17, 23, 32)  # after these rounds
# By Pocock's boundary for eleven looks, a quarter of the verdict's rate at each keeps their total near that rate.
_ERROR_RATE_OF_A_LOOK = ERROR_RATE_OF_SAME / 4


def can_tell(step_ns: Both[list[list[int]]], took_turns: bool, floor: float, smallest: float = SAME_IN_TURNS) -> bool:
    """Whether a change is shown, or one of the size `smallest` is ruled out.

    `step_ns` holds each side's steps, round by round. `floor` and `smallest` are shares of the step.
    """
    if len(step_ns[0]) not in LOOKS:
        return False
    base, comparison = ([np.array(steps, float) for steps in side] for side in step_ns)
    step = min(np.mean([steps.mean() for steps in side]) for side in (base, comparison))
    if took_turns:
        answer = change_in_turns(base, comparison, floor).answer
        interval = estimate(base, comparison, 0, paired=True, error_rate=_ERROR_RATE_OF_A_LOOK)
    else:
        interval = estimate(base, comparison, floor * step, drift=LEAST_DRIFT)
        answer = interval.answer()
    low, high = float(interval.low[0]), float(interval.high[0])
    if answer == "same":
        return bool(max(-low, high) <= max(floor, smallest) * step)
    # The verdict believes a large change from the steps alone, but processes on a busy machine can differ that much.
    # So the rounds must bear it out as well.
    return (answer == "slower" and low > 0) or (answer == "faster" and high < 0)
