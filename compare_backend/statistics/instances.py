"""Decides whether the instances of one module class changed alike, so that one finding can stand for them all."""

import numpy as np

from compare_backend.statistics.parts import Changes
from compare_backend.statistics.thresholds import CLEARLY_MOVED, INSTANCES_FOR_CLASS, STANDS_OUT


def is_most(count: int, of: int) -> bool:
    """Tell whether `count` instances out of `of` are enough to speak of the whole class."""
    return count >= INSTANCES_FOR_CLASS and count > of / 2


def changed_alike(changes: Changes, rows: np.ndarray) -> list[int]:
    """Pick those of a class's `rows` that changed in the same way, however little each of them changed.

    An instance that changed far more than the rest is left out, so that it gets a finding of its own.
    """
    lighter = np.maximum(np.minimum(*changes.means), 1)
    for sign in (1, -1):
        moved = rows[changes.moved[rows] & (np.sign(changes.diff[rows]) == sign)]
        if len(moved) > max(len(rows) / 2, 1):
            diff = np.abs(changes.diff[moved])
            growth = diff / lighter[moved]
            usual_growth, usual_diff = np.sort([growth, diff])[:, (len(moved) - 1) // 2]
            unusual = (growth > STANDS_OUT * usual_growth) & (diff > STANDS_OUT * usual_diff)
            return moved[~(unusual & changes.matters[moved])].tolist()
    # A minority, such as every down projection, counts if it moved clearly and the rest do not cancel it out.
    small = rows[~changes.matters[rows]]
    net = changes.diff[small].sum()
    clear = np.abs(changes.diff[small]) > CLEARLY_MOVED * lighter[small]
    moved = small[changes.moved[small] & clear & (changes.diff[small] * net > 0)]
    if len(moved) >= INSTANCES_FOR_CLASS and abs(net) > abs(changes.diff[moved].sum()) / 2:
        return moved.tolist()
    # Instances that are too noisy to show a change one by one may show it together.
    measured = changes.exceeds_own_floor[small] & (changes.diff[small] * net > 0)
    return small.tolist() if is_most(int(measured.sum()), len(rows)) else []
