import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.statistics.parts import Changes
from compare_backend.statistics.sampling import Sampling, median, odd_steps
from compare_backend.statistics.thresholds import FloorChoice
from compare_backend.statistics.totals import far_more_calls, mean_change, stalls

TIMES = st.lists(st.integers(1, 10**9), min_size=1, max_size=12)


def sampling(base, comparison, strata=None):
    """Each side is a list of recordings, and each recording a list of steps."""
    recordings = tuple(np.repeat(np.arange(len(side)), list(map(len, side))) for side in (base, comparison))
    return Sampling(tuple(map(np.array, strata)) if strata else tuple(map(np.zeros_like, recordings)), recordings)


def change(base, comparison, strata=None):
    return mean_change((np.concatenate(base), np.concatenate(comparison)), sampling(base, comparison, strata))


@given(TIMES, TIMES)
def test_swapping_the_sides_negates_the_difference_and_keeps_the_noise(base, comparison):
    there, back = change([base], [comparison]), change([comparison], [base])
    assert (back.diff, back.noise) == pytest.approx((-there.diff, there.noise), abs=1e-3)
    tables = np.array(base, float)[:, None], np.array(comparison, float)[:, None]
    parts = [Changes(tables[::way], sampling(*([base], [comparison])[::way]), FloorChoice(), 1e6) for way in (1, -1)]
    assert parts[0].signs == -parts[1].signs


@given(TIMES)
def test_the_median_is_numpys(times):
    assert median(np.array(times)) == np.median(times)


def test_the_error_of_a_mean_is_three_standard_errors():
    """The median absolute deviation is 10, so three standard deviations are 44.478, and nine steps are few."""
    assert change([[90, 90, 90, 100, 100, 100, 110, 110, 110]], [[200] * 4]).scatter == pytest.approx(
        44.478 / 3 * (1 + 5 / 8**1.5)
    )


def test_a_recording_may_catch_one_more_of_what_recurs():
    assert change([[10] * 8], [[10, 10, 10, 26] * 3]).scatter == pytest.approx(16 / (12 - 2))


def test_steps_that_vary_alike_on_both_sides_are_no_noise():
    assert change([[100, 300, 200, 400]], [[110, 310, 210, 410]]).direction == "slower"
    assert change([[100, 300, 200, 400]], [[410, 210, 310, 110]]).direction == "same"


@pytest.mark.parametrize(("lowest", "direction"), [(121, "slower"), (119, "same")])
def test_repeats_differ_exactly_when_their_ranges_do_not_meet(lowest, direction):
    assert change([[100] * 3, [110] * 3, [120] * 3], [[lowest] * 3, [160] * 3, [200] * 3]).direction == direction


def test_repeats_override_the_scatter_of_single_steps():
    assert change([[50, 150], [51, 151], [52, 152]], [[160, 60], [161, 61], [162, 62]]).direction == "slower"


def test_strata_are_weighted_by_the_base_and_lone_ones_left_out():
    found = change([[10, 10, 10, 50, 999]], [[11, 70, 70, 70, 5]], strata=([0, 0, 0, 1, 2], [0, 1, 1, 1, 3]))
    assert (found.base, found.comparison) == pytest.approx((20, 0.75 * 11 + 0.25 * 70))


@pytest.mark.parametrize(
    ("durations", "odd"),
    [
        ([12, 12, 28, 12], [2]),
        ([70, 30, 12, 12, 12], [0, 1]),
        ([10, 11, 14], []),
        ([12, 3, 12], [1]),
        ([12, 28], []),
        ([12, 12, 14, 12], []),
        ([12, 28, 12, 12, 12, 28], []),
        ([10, 14, 18, 22, 26], []),
    ],
)
def test_only_warm_up_or_a_step_that_stands_alone_is_odd(durations, odd):
    assert odd_steps(np.array(durations, float)) == odd


@pytest.mark.parametrize(
    ("calls", "sign"), [((100, 199), 0), ((100, 200), 1), ((338, 1), -1), ((1, 4), 0), ((1, 5), 1)]
)
def test_far_more_calls_are_twice_as_many_and_more_than_a_few(calls, sign):
    assert far_more_calls(calls) == sign


@pytest.mark.parametrize(
    ("gaps", "others", "found"),
    [
        ([[40]] * 2, [[10]] * 2, True),
        ([[40], [0]], [[10]] * 2, False),
        ([[40]] * 3, [[14]] * 3, False),
        ([[24]] * 3, [[0]] * 3, False),
        ([[40], [0]] * 3, [[0]] * 6, True),
        ([[40], [0], [0]] * 2, [[0]] * 6, False),
        ([[40], [0], [0]] * 3, [[0], [0], [40]] * 2 + [[0]] * 2, False),
        ([[40, 0]] * 3, [[0, 40]] * 3, False),
        ([[40, 30]] * 3, [[0, 30]] * 3, True),
    ],
)
def test_a_stall_is_long_recurs_and_has_not_merely_moved(gaps, others, found):
    assert stalls(np.array(gaps), np.array(others), margin=25).any() == found


@pytest.mark.parametrize("steps", [3, 4, 5, 10])
def test_steps_of_random_size_seldom_pass_for_a_change(steps):
    def usual(durations):
        return [np.delete(durations, odd_steps(durations))]

    draws = np.random.default_rng(1).uniform(600, 1400, (400, 2, steps))
    assert sum(change(usual(base), usual(comparison)).direction != "same" for base, comparison in draws) < 0.07 * 400
