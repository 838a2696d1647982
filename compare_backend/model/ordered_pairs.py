"""Pairs the items of two sequences by a table of scores."""

import numpy as np


def best_ordered_pairs(score: np.ndarray) -> list[tuple[int, int]]:
    """The rows and columns of highest total score that do not cross, in order. A score of 0 never pairs."""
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
