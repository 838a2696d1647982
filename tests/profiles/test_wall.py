"""Every instant of a step belongs to exactly one row. Times are microseconds."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import DeviceWork, Kind
from compare_backend.profiles.building.wall import wall_times

WORK = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 25), st.integers(1, 3), st.sampled_from(list(Kind))), max_size=12
)
WINDOWS = Intervals(np.array([5, 30, 50]), np.array([30, 45, 70]))


def table(items):
    start, duration, stream, kind = np.array(items, np.int64).reshape(-1, 4).T
    return DeviceWork.of(len(items), start=start, end=start + duration, duration=duration, stream=stream, kind=kind)


def instant_by_instant(items):
    shares = Counter()
    for step, (opens, closes) in enumerate(zip(WINDOWS.start, WINDOWS.end, strict=True)):
        for now in range(opens, closes):
            running = [row for row, (start, duration, *_) in enumerate(items) if start <= now < start + duration]
            earliest = {items[row][2]: row for row in reversed(running) if items[row][3] != Kind.COMMUNICATION}
            for row in (owners := list(earliest.values()) or running):
                shares[row, step] += 1 / len(owners)
    return shares


@given(WORK)
def test_wall_time_is_what_counting_every_instant_gives(items):
    items = sorted(items)
    walls, found = wall_times(table(items), WINDOWS, nested=False), Counter()
    for row, step, wall in zip(walls.work, walls.step, walls.wall, strict=True):
        found[row, step] += wall
    assert {key: wall for key, wall in found.items() if wall > 1e-9} == pytest.approx(instant_by_instant(items))


def test_a_kernel_that_starts_early_is_busy_only_once_its_predecessor_ends():
    work = table([(10, 10, 1, Kind.COMPUTE), (14, 12, 1, Kind.COMPUTE), (15, 4, 2, Kind.COMPUTE)])
    assert wall_times(work, WINDOWS, nested=False).busy.tolist() == [10, 6, 4]


def test_on_a_cpu_the_innermost_operator_runs():
    walls = wall_times(
        table([(6, 20, 1, Kind.COMPUTE), (8, 5, 1, Kind.COMPUTE), (9, 1, 1, Kind.COMPUTE)]), WINDOWS, True
    )
    assert np.bincount(walls.work, walls.wall).tolist() == [15, 4, 1]
