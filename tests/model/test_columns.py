"""The column helpers against plain Python."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model import columns
from compare_backend.model.trace import Allocations, Frames

KEYS = st.lists(st.integers(-1, 5))
PAIRS = st.lists(st.tuples(st.integers(-1, 3), st.integers(-2, 2)))


def array(values):
    return np.array(values, np.int64)


def split(pairs):
    return tuple(array(pairs).reshape(-1, 2).T)


def first_rows(keys, wanted):
    return [keys.index(key) if key in keys else -1 for key in wanted]


@given(KEYS, KEYS)
def test_find_and_pick(keys, wanted):
    rows = columns.find(array(keys), array(wanted))
    assert rows.tolist() == first_rows(keys, wanted)
    assert columns.pick(array(keys), rows, 99).tolist() == [key if key in keys else 99 for key in wanted]


@given(PAIRS, PAIRS)
def test_find_rows(keys, wanted):
    assert columns.find_rows(split(keys), split(wanted)).tolist() == first_rows(keys, wanted)


@given(PAIRS)
def test_group_and_interner(keys):
    distinct = list(dict.fromkeys(keys))
    groups, first = columns.group(*split(keys))
    assert groups.tolist() == columns.Interner().ids(keys).tolist() == first_rows(distinct, keys)
    assert first.tolist() == first_rows(keys, distinct)


WIDE = st.sampled_from([-(2**63), -(2**40), -1, 0, 1, 2**31, 2**40, 2**62, 2**63 - 1])


@given(st.lists(st.tuples(WIDE, WIDE, st.integers(0, 2), WIDE, WIDE), min_size=1, max_size=40))
def test_keys_too_wide_for_one_number_are_still_told_apart_and_ordered(rows):
    rows += rows[::2]
    keys = array(rows).T
    assert columns.group(*keys)[0].tolist() == first_rows(list(dict.fromkeys(rows)), rows)
    assert columns.order_by(*keys).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(PAIRS)
def test_order_by_and_used_ids(rows):
    first, second = split(rows)
    assert columns.order_by(first, second).tolist() == sorted(range(len(rows)), key=rows.__getitem__)
    assert columns.used_ids(first + 1, second + 2).tolist() == sorted(
        {a + 1 for a, _ in rows} | {b + 2 for _, b in rows}
    )


@given(st.lists(st.integers(-1, 5), unique=True))
def test_inverse(order):
    assert columns.inverse(array(order), 6).tolist() == first_rows(order, range(6))


@given(KEYS)
def test_occurrence_and_members(keys):
    assert columns.occurrence(array(keys)).tolist() == [keys[:row].count(key) for row, key in enumerate(keys)]
    assert [(key, rows.tolist()) for key, rows in columns.members(array(keys))] == [
        (key, [row for row, other in enumerate(keys) if other == key]) for key in sorted(set(keys))
    ]


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-(10**14), 10**14)), max_size=30))
def test_aggregates(rows):
    groups, values = split(rows)
    each = [[value for group, value in rows if group == number] for number in range(4)]
    assert columns.sum_by(groups, values, 4).tolist() == [sum(own) for own in each]
    assert columns.count_by(groups, 4).tolist() == [len(own) for own in each]
    assert columns.extreme_by(np.minimum, groups, values, 4, 7).tolist() == [min(own, default=7) for own in each]
    assert columns.extreme_by(np.maximum, groups, values, 4, 7).tolist() == [max(own, default=7) for own in each]


def test_a_table_has_all_its_columns_in_order_and_keeps_them():
    frames = Frames(array([1]), array([2]), track=array([4]), name=array([3]))
    assert [column.tolist() for column in vars(replace(frames, end=array([9]))).values()] == [[1], [9], [3], [4]]
    with pytest.raises(FrozenInstanceError):
        frames.end = array([9])
    with pytest.raises(TypeError, match="Frames needs a value for end"):
        Frames(array([1]))
    with pytest.raises(TypeError, match=r"Frames takes .* not 5"):
        Frames(*[array([1])] * 5)
    with pytest.raises(TypeError, match=r"Frames takes .*colour"):
        Frames.of(1, colour=1)


def test_a_table_fills_joins_and_translates_only_its_text():
    table = Allocations.concat([Allocations.of(2, size=[1, 2], name=1), Allocations.of(1, size=0), Allocations.of()])
    table = table.take(array([2, 1])).translated(array([5, 6, 7]))
    assert (table.size.tolist(), table.name.tolist(), table.thread.tolist()) == ([0, 2], [5, 6], [-1, -1])
