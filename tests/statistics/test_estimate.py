"""The estimator, on plain numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.planting import NOISES, noisy
from compare_backend.statistics.distributions import binomial_quantile, rank_sum_quantile, student_quantile
from compare_backend.statistics.estimate import estimate
from compare_backend.statistics.sampling import Sampling, median
from compare_backend.statistics.totals import change_in_turns

STEADY = [100, 100.2, 99.9, 100.1, 99.8]


def answer(base, comparison, **options):
    """Each side is a list of recordings, and each recording a list of steps."""
    return estimate(*([np.array(one, float) for one in side] for side in (base, comparison)), 2, **options).answer()


@pytest.mark.parametrize(("freedom", "tail"), [(1, 0.05), (2, 0.0025), (9, 0.009), (40, 1e-4)])
def test_students_quantiles_are_scipys(freedom, tail):
    assert student_quantile(freedom, tail) == pytest.approx(stats.t.isf(tail, freedom), rel=1e-6)


@pytest.mark.parametrize("trials", [1, 4, 8, 100, 20_000])
def test_the_binomial_quantiles_are_scipys(trials):
    assert binomial_quantile(trials, 0.1, 0.006) == stats.binom.isf(0.006, trials, 0.1)


def test_the_rank_sums_are_those_of_the_printed_tables():
    assert [rank_sum_quantile(*sizes, 0.025) for sizes in ((3, 3), (5, 5), (10, 10), (8, 12))] == [-1, 2, 23, 22]


def test_the_median_is_numpys():
    table = np.random.default_rng(0).random((6, 3))
    assert median(table) == pytest.approx(np.median(table, axis=0))


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ([101, 101.2, 100.9, 101, 101], "same"),
        ([104, 104.2, 103.9, 104, 104], "slower"),
        ([96, 96.2, 95.9, 96, 96], "faster"),
        ([120, 165, 210, 255, 300], "slower"),
        ([100, 115, 130, 145, 160], "slower"),
        ([120, 150, 200], "slower"),
        ([100, 300, 100, 300, 100], "slower"),
        ([100, 100, 100, 100, 600], "unknown"),
        ([60, 140, 100, 150, 70], "unknown"),
    ],
)
def test_the_four_answers(comparison, expected):
    assert answer([STEADY], [comparison]) == expected


def test_a_lone_slow_step_decides_when_every_recording_has_one():
    spiked = [[*STEADY[:place], 600, *STEADY[place + 1 :]] for place in (1, 2, 4)]
    assert answer([STEADY], spiked) == "slower"
    assert answer([STEADY], [spiked[0], STEADY, STEADY]) == "unknown"


def test_steps_that_vary_alike_in_both_runs_are_judged():
    assert answer([[100, 300, 200, 400]], [[110, 330, 220, 440]]) == "slower"
    assert answer([[100, 300, 200, 400]], [[440, 220, 330, 110]]) == "unknown"


def test_a_spike_in_the_base_is_not_taken_for_work_that_varies_from_step_to_step():
    """Both runs' usual steps take 95 to 105 ms. Paired step by step, they would all happen to be a little shorter."""
    base = [95, 97, 99, 101, 103, 105, 96, 100, 104, 300]
    assert answer([base], [[time - 2.5 for time in base[:-1]] + [100]]) == "unknown"


def test_three_recordings_of_the_base_tell_the_drift_for_both():
    base, new = [[100] * 5, [102] * 5, [99] * 5], [[125] * 5]
    assert answer(base, new, drift=0.02) == "slower"
    assert answer(base[:2], new, drift=0.02) == "unknown"
    assert answer([[80] * 5, [102] * 5, [119] * 5], new, drift=0.02) == "unknown"


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("steps", [3, 5, 10, 30])
def test_noise_alone_is_shown_as_a_change_in_under_two_percent_of_pairs(noise, steps):
    base, comparison = noisy(np.random.default_rng(500 + steps), noise, (2, steps, 4000), 0.05)
    assert np.mean(estimate([base], [comparison], 0.02).signs != 0) < 0.02


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 14), st.integers(1, 14), st.sampled_from(NOISES), st.booleans())
def test_lengthening_a_step_never_lowers_the_sign(seed, base_steps, steps, noise, repeats):
    random = np.random.default_rng(seed)
    base = list(noisy(random, noise, (3 if repeats else 1, base_steps, 40), 0.05))
    comparison = noisy(random, noise, (steps, 40), 0.05) * random.uniform(0.6, 1.6, 40)
    longer = comparison + random.exponential(1, comparison.shape) * (random.random(comparison.shape) < 0.3)
    before, after = (estimate(base, [one], 0.02).signs for one in (comparison, longer))
    assert (after >= before).all()


def test_strata_are_weighted_by_the_base_and_lone_ones_left_out():
    values = np.array([10, 10, 10, 50, 999]), np.array([11, 70, 70, 70, 5])
    sampling = Sampling((np.array([0, 0, 0, 1, 2]), np.array([0, 1, 1, 1, 3])), (np.zeros(5, int),) * 2)
    found = sampling.estimate(tuple(one[steps] for one, steps in zip(values, sampling.steps, strict=True)), 1)
    assert (found.base[0], found.comparison[0]) == pytest.approx((20, 0.75 * 11 + 0.25 * 70))
    assert found.answer() == "slower"


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([2], "slower"),
        ([1.1], "unknown"),
        ([1.05, 1.4], "unknown"),  # one process alone is far off
        ([0.95, 0.7], "unknown"),
        ([1.3, 1.4], "slower"),
        ([1.08, 1.11, 1.09, 1.12, 1.1, 1.07], "slower"),
        ([1.1, 0.95, 1.12, 1.02], "unknown"),
        ([1.03, 1.01, 1.04, 1.0, 1.02, 1.03], "same"),
    ],
)
def test_processes_that_take_turns_count_as_one_sample_a_pair(ratios, expected):
    base = [np.array(STEADY * 4) * (1 + place % 3) for place in range(len(ratios))]  # the machine's load varies
    assert change_in_turns(base, [one * ratio for one, ratio in zip(base, ratios, strict=True)]).answer == expected


@given(st.floats(0.05, 20), st.integers(4, 12))
def test_the_interval_of_processes_in_turns_holds_a_change_of_any_size(ratio, rounds):
    base = [np.array(STEADY) * (1 + place % 3) for place in range(rounds)]
    level = np.mean(base)
    found = estimate(base, [one * ratio for one in base], 0, paired=True)
    assert found.low[0] < (ratio - 1) * level < found.high[0]


@pytest.mark.parametrize(("ratio", "least", "most"), [(3, 180, 220), (1 / 3, -70, -63)])
def test_a_large_change_between_processes_in_turns_has_a_narrow_interval(ratio, least, most):
    found = estimate([np.array(STEADY)] * 6, [np.array(STEADY) * ratio] * 6, 0, paired=True)
    assert least < found.low[0] < found.high[0] < most


@pytest.mark.parametrize("ratio", [3, 1 / 3])
def test_steps_whose_work_varies_alike_are_not_shown_to_change_by_more_than_they_did(ratio):
    base = np.array([100.0, 300, 150, 700, 200, 500, 120, 400])
    found = estimate([base], [base * ratio * np.resize([0.98, 1.02], 8)], 0)
    assert found.signs[0] == np.sign(ratio - 1)
    assert found.low[0] < (ratio - 1) * base.mean() < found.high[0]


@given(st.lists(st.tuples(st.floats(1, 1000), st.floats(1, 1000)), min_size=2, max_size=6))
def test_wild_rounds_give_a_finite_interval_that_swapping_the_sides_mirrors(rounds):
    base, comparison = ([np.full(5, time) for time in side] for side in zip(*rounds, strict=True))
    there, back = estimate(base, comparison, 0, paired=True), estimate(comparison, base, 0, paired=True)
    assert np.isfinite([there.low, there.high]).all()
    assert (there.low[0], there.high[0]) == pytest.approx((-back.high[0], -back.low[0]))
