"""Nesting against plain Python, on spans that may cross."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model import nesting

SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 25), st.integers(0, 1)), max_size=25).map(
    lambda spans: [
        (start, start + length, thread) for start, length, thread in sorted(spans, key=lambda s: (s[0], -s[1]))
    ]
)


def arrays(spans):
    return tuple(np.array(spans, np.int64).reshape(-1, 3).T)


def plain_parents(spans):
    return [
        max((up for up in range(row) if spans[up][2] == thread and 2 * spans[up][1] >= start + end), default=-1)
        for row, (start, end, thread) in enumerate(spans)
    ]


def line_of(parents, row):
    """The row and its ancestors, innermost first."""
    return [] if row < 0 else [row, *line_of(parents, parents[row])]


def without_crossings(spans):
    kept = []
    for start, end, thread in spans:
        if not any(other == thread and start <= until < end for _, until, other in kept):
            kept.append((start, end, thread))
    return kept


@settings(max_examples=200)
@given(SPANS)
def test_nest(spans):
    assert nesting.nest(*arrays(spans)).tolist() == plain_parents(spans)


def test_a_long_row_of_siblings_is_not_deep():
    start = np.append(0, np.arange(50_000) * 2)
    parent = nesting.nest(start, np.append(10**6, start[1:] + 1), np.zeros(len(start), int))
    assert parent.tolist() == [-1] + [0] * 50_000


@given(SPANS, st.sets(st.integers(0, 24)))
def test_walks_along_the_tree(spans, marks):
    parents, rows = plain_parents(spans), range(len(spans))
    parent, marked = np.array(parents, np.int64), np.array([row in marks for row in rows], bool)
    lines = [line_of(parents, row) for row in rows]
    marked_lines = [[row for row in line if row in marks] or [-1] for line in lines]
    assert nesting.depths(parent).tolist() == [len(line) - 1 for line in lines]
    assert nesting.nearest(parent, marked).tolist() == [line[0] for line in marked_lines]
    assert nesting.outermost(parent, marked).tolist() == [line[-1] for line in marked_lines]
    assert nesting.subtree_sums(parent, np.arange(len(spans))).tolist() == [
        sum(line[0] for line in lines if row in line) for row in rows
    ]


@settings(max_examples=200)
@given(SPANS.map(without_crossings), st.lists(st.tuples(st.integers(-1, 66), st.integers(-1, 2))))
def test_covering(spans, questions):
    times, threads = np.array(questions, np.int64).reshape(-1, 2).T
    found = nesting.covering(*arrays(spans), np.array(plain_parents(spans), np.int64), times, threads)
    assert found.tolist() == [
        max(
            (row for row, (start, end, own) in enumerate(spans) if start <= time <= end and thread in (own, -1)),
            default=-1,
        )
        for time, thread in questions
    ]


@given(SPANS.map(without_crossings))
def test_self_durations(spans):
    parents, cells = plain_parents(spans), [set(range(start, end)) for start, end, _ in spans]
    expected = [
        len(own.difference(*(cells[child] for child, parent in enumerate(parents) if parent == row)))
        for row, own in enumerate(cells)
    ]
    assert nesting.self_durations(*arrays(spans)[:2], np.array(parents, np.int64)).tolist() == expected
