"""The algorithm that pairs the modules of two runs, for timing and for tensors alike.

It aligns two lists of modules in their order of calls, so that the pairs are as alike as they can be. It then aligns
what is left over, again and again, to find the modules that moved. Order no longer vouches for those, so they need
stronger evidence.

The callers choose the lists and supply the evidence. A trace shows classes and shapes
(`profiles/pairing/module_alignment.py`), and a dump of tensors also shows values (`accuracy/pairing/structure.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

MOST_CELLS = 16_000_000  # in a table of the one list's modules by the other's; longer lists stay unpaired

Pairs = list[tuple[int, int]]  # a module is a number, and a module that is called later has a higher one
Evidence = Callable[[list[int], list[int]], np.ndarray]  # a table with a row for each left module, a column each right


def pair_in_order(
    left: list[int], right: list[int], likeness: Evidence, may_move: Evidence | None = None, known: Pairs | None = None
) -> Pairs:
    """Pair the modules of two lists, and return the new pairs. Two modules whose `likeness` is 0 never pair.

    Two modules have moved if unequal numbers of paired modules come before them, counting the `known` pairs. They then
    pair only where `may_move` is true. Without `may_move`, any module may move.
    """
    found: Pairs = []
    while 0 < len(left) * len(right) <= MOST_CELLS:
        score, earlier = likeness(left, right), [*(known or ()), *found]
        if may_move and earlier:
            paired = np.sort(earlier, axis=0)
            in_place = np.equal.outer(np.searchsorted(paired[:, 0], left), np.searchsorted(paired[:, 1], right))
            score = score * (in_place | may_move(left, right))
        if not score.any():
            break
        found += [(left[row], right[column]) for row, column in _best_alignment(score)]
        left, right = unpaired(left, right, found)
    return found


def unpaired(left: Sequence[int], right: Sequence[int], pairs: Pairs) -> tuple[list[int], list[int]]:
    """The modules of each list that are in none of the pairs."""
    firsts, seconds = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    return [module for module in left if module not in firsts], [module for module in right if module not in seconds]


def only_matches(matches: np.ndarray) -> np.ndarray:
    """Keep the true cells of a table that are alone in both their row and their column."""
    return matches & (matches.sum(axis=0) == 1) & (matches.sum(axis=1, keepdims=True) == 1)


def _best_alignment(score: np.ndarray) -> Pairs:
    """The cells of highest total score whose rows and columns both rise (Needleman-Wunsch, with free gaps)."""
    row, column = score.shape
    best = np.zeros((row + 1, column + 1))
    for above, scores in enumerate(score):
        best[above + 1, 1:] = np.maximum.accumulate(np.maximum(best[above, 1:], best[above, :-1] + scores))
    pairs = []
    while row and column:  # skipping first leaves the later of two equal candidates unpaired
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            pairs.append((row, column))
    return pairs[::-1]
