"""Decides when two commands have run often enough.

Each round gives one sample for each side, since every process has a speed of its own. The test is the one that the
verdict will use, so the report never disagrees with the reason for stopping. Each look at the samples is another chance
of a false alarm, so looks grow rarer. `benchmarks/commands.py stopping` measures the false alarms of all looks
together.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.sides import Both
from compare_backend.statistics.estimate import estimate
from compare_backend.statistics.thresholds import ERROR_RATE_OF_SAME, LEAST_DRIFT, SAME_IN_TURNS
from compare_backend.statistics.totals import change_in_turns

LOOKS = (2, 3, 4, 5, 6, 8, 10, 13, 17, 23, 32)  # after these rounds
# Each look may also rule a real change out by chance. By Pocock's boundary for eleven looks, a quarter of the
# verdict's rate at each look keeps the chance over all looks near that rate.
_ERROR_RATE_OF_RULING_OUT = ERROR_RATE_OF_SAME / 4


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
        interval = estimate(base, comparison, 0, paired=True, error_rate=_ERROR_RATE_OF_RULING_OUT)
    else:
        interval = estimate(base, comparison, floor * step, drift=LEAST_DRIFT)
        answer = interval.answer()
    is_ruled_out = answer == "same" and max(-interval.low[0], interval.high[0]) <= max(floor, smallest) * step
    return answer in ("slower", "faster") or bool(is_ruled_out)
