from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.trees import sequences
from compare_backend.trees.sequences import align, interleave

quick = settings(max_examples=80, derandomize=True, deadline=None)
short = st.lists(st.integers(0, 3), max_size=30).map(lambda items: np.array(items, np.int64))


def longest_common(first, second):
    best = [0] * (len(second) + 1)
    for item in first:
        above = list(best)
        for place, other in enumerate(second):
            best[place + 1] = above[place] + 1 if item == other else max(above[place + 1], best[place])
    return best[-1]


def pairs_of(partner, first, second):
    """Their number, once they are known to be equal items that never cross."""
    paired = np.flatnonzero(partner >= 0)
    assert len(partner) == len(first)
    assert np.array_equal(first[paired], second[partner[paired]])
    assert (np.diff(partner[paired]) > 0).all()
    return len(paired)


@quick
@given(short, short)
def test_one_level_is_a_longest_common_subsequence(first, second):
    assert pairs_of(align([(first, second)]), first, second) == longest_common(first, second)


@quick
@given(short, short)
def test_stricter_levels_leave_nothing_that_could_still_pair(first, second):
    loose = first // 2, second // 2
    partner = align([(first, second), loose])
    pairs_of(partner, *loose)
    bounds = [(-1, -1), *((a, b) for a, b in enumerate(partner) if b >= 0), (len(first), len(second))]
    for (left, right), (next_left, next_right) in pairwise(bounds):
        assert not set(loose[0][left + 1 : next_left]) & set(loose[1][right + 1 : next_right])


@quick
@given(short, short)
def test_tiny_windows_still_give_a_valid_alignment(first, second):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequences, "_WINDOW", 8)
        patch.setattr(sequences, "_MOST_LANDMARKS", 6)
        assert pairs_of(align([(first, second)]), first, second) <= longest_common(first, second)


@quick
@given(short, short)
def test_interleave_lists_each_item_once_in_order_with_the_base_first_in_a_gap(first, second):
    partner = align([(first, second)])
    left, right = interleave(partner, len(second))
    assert left[left >= 0].tolist() == list(range(len(first)))
    assert right[right >= 0].tolist() == list(range(len(second)))
    assert right[left >= 0].tolist() == partner.tolist()
    assert len(left) == len(first) + len(second) - longest_common(first, second)
    assert not ((left[:-1] < 0) & (right[1:] < 0)).any()


def test_a_strict_key_that_matches_only_by_chance_shifts_nothing():
    """As in a wider model, whose first shape happens to be the other's fifth."""
    shapes, names = (np.arange(6), np.array([4, 7, 8, 9, 10])), (np.array([0, 0, 0, 0, 0, 1]), np.zeros(5, int))
    assert align([shapes, names]).tolist() == [0, 1, 2, 3, 4, -1]


def iterations(layers, backward_runs):
    """Iterations of a model whose layers are all alike."""
    forward, backward = np.tile([0, 1, 0, 2, 3], layers), np.tile([4, 5, 4, 6, 7, 7, 8], layers)
    return np.concatenate([part for count in backward_runs for part in [forward, *[backward] * count]])


@pytest.mark.parametrize("layers", [3, 400, 1500, 6000])
def test_an_extra_backward_run_shifts_nothing(layers):
    """A changed operator at either end keeps the common prefix and suffix from settling it."""
    first, second = iterations(layers, [1, 1, 1]), iterations(layers, [2, 1, 1])
    second[[0, -1]] = 99
    partner = align([(first, second)])
    assert pairs_of(partner, first, second) == len(first) - 2
    later = np.arange(12 * layers, len(first) - 1)
    assert np.array_equal(partner[later], later + 7 * layers)
    assert pairs_of(align([(second, first)]), second, first) == len(first) - 2


def test_scattered_extra_operators_shift_nothing():
    first = iterations(50, [1] * 100)
    places = np.sort(np.random.default_rng(0).choice(len(first), 300, replace=False))
    second = np.insert(first, places, 99)
    assert np.array_equal(align([(first, second)]), np.flatnonzero(second != 99))


def test_the_same_oddity_at_distant_places_misleads_no_landmark():
    plain = np.tile([0, 1, 2, 3, 4], 8000)
    first, second = np.insert(plain, 100, 99), np.insert(plain, 39_000, 99)
    assert pairs_of(align([(first, second)]), first, second) == len(plain)


@pytest.mark.parametrize("alike", [True, False])
def test_the_work_grows_linearly(monkeypatch, alike):
    """Counted in cells of the exact alignments' tables, which is where the time goes."""
    cells, exactly = [], sequences._exactly
    monkeypatch.setattr(sequences, "_exactly", lambda a, b: cells.append(len(a) * len(b)) or exactly(a, b))

    def cost(count):
        first = iterations(50, [1] * count)
        second = np.where(np.arange(len(first)) % 97 == 0, 99, first) if alike else first + 100
        cells.clear()
        align([(first, second)])
        return sum(cells)

    assert cost(400) < 5 * cost(100)
