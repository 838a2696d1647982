"""Intervals against sets of unit cells."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model.intervals import Intervals

TIME = st.integers(-10, 30)
SPANS = st.lists(st.tuples(TIME, st.integers(0, 8)), max_size=8)


def intervals(spans):
    start, length = np.array(spans, np.int64).reshape(-1, 2).T
    return Intervals.union(start, start + length)


def cells(spans):
    return {cell for start, length in spans for cell in range(start, start + length)}


def assert_holds(result, expected):
    assert cells(zip(result.start, result.end - result.start, strict=True)) == expected
    assert result.length == len(expected)
    assert (result.start[1:] >= result.end[:-1]).all()


@given(SPANS, SPANS)
def test_set_operations(one, other):
    assert_holds(intervals(one), cells(one))
    assert_holds(intervals(one) | intervals(other), cells(one) | cells(other))
    assert_holds(intervals(one) - intervals(other), cells(one) - cells(other))
    assert_holds(intervals(one) & intervals(other), cells(one) & cells(other))


@given(SPANS, TIME, TIME)
def test_gaps(spans, start, end):
    assert_holds(intervals(spans).gaps(start, end), set(range(start, end)) - cells(spans))


@given(SPANS, st.lists(TIME))
def test_length_before(spans, times):
    expected = [sum(cell < time for cell in cells(spans)) for time in times]
    assert intervals(spans).length_before(np.array(times, np.int64)).tolist() == expected
