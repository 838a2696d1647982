"""Finds the intervals in which the device computed, and those in which it only communicated."""

import numpy as np

from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import DeviceWork, Kind


class Busy(Frozen):
    computing: Intervals
    exposed: Intervals  # communication that no computing hides


def intervals_of(work: DeviceWork, chosen: np.ndarray) -> Intervals:
    chosen = chosen & ~work.mistimed
    return Intervals.union(work.start[chosen], work.end[chosen])


def busy_times(work: DeviceWork) -> Busy:
    computing = intervals_of(work, work.kind == Kind.COMPUTE)
    return Busy(computing, intervals_of(work, work.kind == Kind.COMMUNICATION) - computing)
