"""Each module is a letter, and two modules are alike if their letters are equal."""

import numpy as np

from compare_backend.model.module_pairing import only_matches, pair_in_order


def paired(first, second, movable="", known=None):
    def likeness(left, right):
        return np.array([[first[row] == second[column] for column in right] for row in left])

    def may_move(left, right):
        return np.array([[first[row] in movable] * len(right) for row in left])

    sides = ([place for place, letter in enumerate(side) if letter != "-"] for side in (first, second))
    return sorted(pair_in_order(*sides, likeness, may_move, known))


def test_an_inserted_module_stays_unpaired_and_of_equal_ones_the_last():
    assert paired("abc", "axbc") == [(0, 0), (1, 2), (2, 3)]
    assert paired("aa", "aaa") == [(0, 0), (1, 1)]
    assert paired("", "a") == paired("a", "b") == []


def test_a_module_that_moved_pairs_only_if_it_may():
    assert paired("abc", "bca") == [(1, 0), (2, 1)]
    assert paired("abc", "bca", movable="a") == [(0, 2), (1, 0), (2, 1)]


def test_a_move_that_is_not_allowed_does_not_crowd_out_one_that_is():
    assert paired("abc--", "--bca", movable="a", known=[(3, 0), (4, 1)]) == [(0, 4)]


def test_a_match_with_a_rival_in_its_row_or_column_is_dropped():
    matches = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1]], bool)
    assert np.argwhere(only_matches(matches)).tolist() == [[1, 2]]
